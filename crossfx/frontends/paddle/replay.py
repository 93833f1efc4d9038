"""Runs a written graph on symbolic tensors, to canonicalize it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import paddle

from crossfx.frontends.common.inputs import Inputs
from crossfx.frontends.common.location import TraceLocation
from crossfx.frontends.common.replay import REPLAY_REMEDY, Canonicalizer
from crossfx.frontends.paddle.fake import values
from crossfx.frontends.paddle.fake.evaluator import SymbolicEvaluator
from crossfx.frontends.paddle.fake.tensor import SymbolicTensor
from crossfx.frontends.paddle.model import PaddleModel
from crossfx.frontends.paddle.module import GraphRunner
from crossfx.frontends.paddle.trace.calls import OpaqueCalls, callee_of
from crossfx.frontends.paddle.trace.session import declare, session
from crossfx.ir import nest
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.nest import Arguments, Keywords, Nest
from crossfx.ir.node import Node
from crossfx.ir.specs import Spec


class PaddleCanonicalizer(Canonicalizer, GraphRunner):
    """`default_dtype` is the one under which the model was traced."""

    def __init__(
        self, model: PaddleModel, opaque_calls: OpaqueCalls, default_dtype: str, inputs: Inputs
    ) -> None:
        super().__init__(model, TraceLocation(model.is_framework_file), inputs)
        self._evaluator = SymbolicEvaluator(model, self.place)
        self._opaque_calls, self._default_dtype = opaque_calls, default_dtype
        self.fetch = lambda path: self._evaluator.lift(model.fetch(path))

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            if paddle.get_default_dtype() != self._default_dtype:
                undo.callback(paddle.set_default_dtype, paddle.get_default_dtype())
                paddle.set_default_dtype(self._default_dtype)
            builder = Builder(self.inputs.shapes, framework="paddle")
            with session(self._evaluator, builder, REPLAY_REMEDY), self._evaluator.running():
                yield

    def declare(self) -> dict[str, Nest]:
        return declare(self._evaluator, self.inputs)

    def run_node(self, node: Node, args: Arguments, kwargs: Keywords) -> object:
        # The evaluator turns a rule's error into a refusal, at the place that is running then.
        with self.place.replaying(node), self._evaluator.running():
            return super().run_node(node, args, kwargs)

    def call_opaque(self, node: Node, args: Arguments, kwargs: Keywords) -> object:
        callee = callee_of(node.op, node.target, self.fetch)
        return self._opaque_calls.add(self._evaluator, callee, args, kwargs)

    def spec_of(self, value: object) -> Spec:
        return values.spec_of(values.pack(value))

    def tensors_of(self, value: object) -> Nest:
        return nest.map_leaves(SymbolicTensor.read, values.pack(value), SymbolicTensor)

    def result_of(self, value: object) -> Nest:
        return values.canonical(self._evaluator.lift(values.pack(value)))

    def writes(self) -> list[tuple[Value, Value]]:
        return self._evaluator.external_writes()

    def layouts(self) -> dict[str, tuple[int, ...]]:
        return self._evaluator.input_layouts()
