"""A saved program as a tree of layers."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable

import paddle
from paddle.jit import pir_translated_layer
from paddle.jit.pir_translated_layer import PirTranslatedLayer

from crossfx.errors import Refusal, UnsupportedOpError
from crossfx.frontends.paddle.saved import kernels, scopes
from crossfx.frontends.paddle.saved.program import Block, Operation, Variable
from crossfx.frontends.paddle.saved.reader import read_program
from crossfx.frontends.paddle.saved.running import CONTROL_OPS, ProgramRunner
from crossfx.frontends.paddle.saved.simplify import simplify
from crossfx.frontends.paddle.trace import patches
from crossfx.ir import nest
from crossfx.ir.graph import Namespace

_NO_KERNEL_REMEDY = "Export the model without that op, or trace the model's own code."


class SavedLayer(paddle.nn.Layer):
    """One layer of the model that was saved. It holds the weights that it is the first to use."""

    def __init__(self, block: Block, runner: ProgramRunner, placed: set[Variable]) -> None:
        super().__init__()
        self.training = False
        self._run = functools.partial(runner.run, block)
        self._adopt(block, runner, placed, Namespace(set(dir(self))))

    def forward(self, *inputs: object) -> object:
        results = self._run(inputs)
        return results[0] if len(results) == 1 else results

    def _adopt(
        self, block: Block, runner: ProgramRunner, placed: set[Variable], names: Namespace
    ) -> None:
        for operation in block.operations:
            if operation.name == scopes.LAYER:
                kind = _layer_class(scopes.class_name(operation.scope[-1]))
                runner.layers[operation] = layer = kind(operation.blocks[0], runner, placed)
                self.add_sublayer(names.claim(operation.scope[-1]), layer)
                continue
            for variable in nest.leaves(operation.arguments, Variable):
                if variable.weight is not None and variable not in placed:
                    placed.add(variable)
                    name = names.claim(scopes.attribute_name(variable, operation))
                    is_buffer = scopes.is_buffer(variable, operation)
                    (self._buffers if is_buffer else self._parameters)[name] = variable.weight
            for inner in operation.blocks:
                self._adopt(inner, runner, placed, names)


@functools.cache
def _layer_class(name: str) -> type[SavedLayer]:
    """A class of the original's name, by which tables, ports and `intercept` know the layer."""
    return type(name, (SavedLayer,), {})


class SavedModel(SavedLayer):
    """A whole saved program. Only under a trace do its layers run; otherwise Paddle's executor."""

    def __init__(
        self, loaded: PirTranslatedLayer, method: str = "forward", file: str = "program"
    ) -> None:
        program = read_program(loaded, method)
        simplify(program)
        runner = ProgramRunner(file)
        scopes.outline_layers(program)
        # Each new layer takes a number, which would otherwise shift the names of the user's.
        with paddle.utils.unique_name.guard():
            super().__init__(program, runner, set())
        names = Namespace()
        self.inputs = {names.claim(variable.name): variable for variable in program.parameters}
        self.runner = runner
        self._refusals = _missing_kernels(program, runner)
        self._execute: Callable[[list[object]], object] = functools.partial(
            pir_translated_layer._run_dygraph,
            loaded,
            program_holder=loaded._get_program_holder(method),
            method_name=method,
        )

    def call_signature(self) -> inspect.Signature:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        return inspect.Signature([inspect.Parameter(name, kind) for name in self.inputs])

    def forward(self, *args: object, **kwargs: object) -> object:
        inputs = self.call_signature().bind(*args, **kwargs).args
        if patches.current() is None:
            return self._execute(list(inputs))
        if self._refusals:
            raise UnsupportedOpError(self._refusals)
        return super().forward(*inputs)


def as_saved_model(model: object) -> SavedModel | None:
    """What stands for a layer from `paddle.jit.load` or one of its methods, and else None."""
    owner = getattr(model, "__self__", model)
    if isinstance(owner, PirTranslatedLayer):
        return SavedModel(owner, getattr(model, "__name__", "forward"))
    return model if isinstance(model, SavedModel) else None


def _missing_kernels(program: Block, runner: ProgramRunner) -> list[Refusal]:
    def refusal(operation: Operation) -> Refusal:
        path, source = ".".join(operation.scope), runner.source_of(operation)
        return Refusal(source.text, "", path, source, _NO_KERNEL_REMEDY)

    return [
        refusal(operation)
        for block in program.walk()
        for operation in block.operations
        if operation.name not in CONTROL_OPS and not kernels.can_run(operation.name)
    ]
