"""Runs the blocks of a saved program as eager Paddle code, which is what a trace records."""

from __future__ import annotations

import contextlib
import math
import warnings
from collections.abc import Callable, Iterator, Sequence

import attrs
import paddle

from crossfx.errors import CrossfxError, CrossfxWarning, Refusal, UnsupportedOpError
from crossfx.frontends.common.location import TraceLocation
from crossfx.frontends.paddle.saved import kernels
from crossfx.frontends.paddle.saved.program import Operation, ProgramBlock, Variable
from crossfx.frontends.paddle.saved.scopes import LAYER
from crossfx.frontends.paddle.trace.constants import follows_from_sizes, is_literal
from crossfx.frontends.paddle.trace.proxies import TensorProxy
from crossfx.ir import dims, nest
from crossfx.ir.source import Source
from crossfx.ir.specs import TensorSpec

_NO_KERNEL_REMEDY = "Export the model without that op, or trace the model's own code."
_HAVE_BLOCKS = ("if", "while", "pylayer", LAYER)
Values = dict[Variable, object]


@attrs.define(eq=False)
class ProgramRunner:
    """What the layers of one program share.

    `specialised` are the `if` and `while` ops that Python is to decide, under a guard, because
    their arms or steps differ in shape. An op joins them when it fails to trace otherwise, and
    the trace is then made again. Where that cannot be done, `specialises_all` that sizes decide.

    `mismatch` describes the first result that is not as the file states it. Paddle's executor
    ignores those statements, and some are false, so that is no error.
    """

    file: str
    layers: dict[Operation, Callable[..., object]] = attrs.Factory(dict)
    specialised: set[Operation] = attrs.Factory(set)
    specialises_all: bool = False
    mismatch: str = ""

    def check_kernels(self, program: ProgramBlock) -> None:
        missing = [
            Refusal(op.saved_as, "", ".".join(op.scope), self.source_of(op), _NO_KERNEL_REMEDY)
            for block in program.walk()
            for op in block.operations
            if op.name not in _HAVE_BLOCKS and not kernels.can_run(op.name)
        ]
        if missing:
            raise UnsupportedOpError(missing)

    def source_of(self, operation: Operation) -> Source:
        """The op's position in the file stands for its line."""
        return Source(self.file, operation.position, operation.saved_as)

    def run(
        self, block: ProgramBlock, inputs: Sequence[object], outer: Values | None = None
    ) -> list[object]:
        values = {**(outer or {}), **dict(zip(block.parameters, inputs, strict=True))}
        for operation in block.operations:
            arguments = {name: _look_up(x, values) for name, x in operation.arguments.items()}
            with self._at(operation):
                results = self._run_operation(operation, arguments, values)
                # An eager kernel leaves out the last results, if they serve only the gradient.
                for declared, result in zip(operation.results, results, strict=False):
                    self._define(declared, result, values)
        return [_look_up(variable, values) for variable in block.results]

    def warn_about_mismatch(self) -> None:
        if self.mismatch:
            warnings.warn(
                f"{self.mismatch}\nThe program may not have been saved for inputs of these sizes. "
                "If it was, the file is at fault, and the trace does what Paddle does.",
                CrossfxWarning,
                stacklevel=2,
            )

    def _define(
        self, declared: Variable | list[Variable] | None, result: object, values: Values
    ) -> None:
        if isinstance(declared, list) and isinstance(result, list | tuple):
            for variable, item in zip(declared, result, strict=True):
                self._define(variable, item, values)
        elif isinstance(declared, Variable):
            values[declared] = result
            spec = result.node.tensor_spec if isinstance(result, TensorProxy) else None
            if spec and not self.mismatch and not _fits(spec, declared):
                place = TraceLocation.current()
                self.mismatch = f"a result is {spec}, where the file states {declared}\n  {place}"

    def _run_operation(
        self, operation: Operation, arguments: dict[str, object], values: Values
    ) -> Sequence[object]:
        if not operation.blocks:
            return kernels.run(operation.name, arguments)
        operands = [_look_up(v, values) for v in nest.leaves(operation.arguments, Variable)]
        if operation.name == LAYER:
            result = self.layers[operation](*operands)
            return result if isinstance(result, list) and len(operation.results) != 1 else [result]
        if operation.name == "pylayer":
            return self.run(operation.blocks[0], [], values)
        run = self._branch if operation.name == "if" else self._loop
        return run(operation, operands, values)

    def _branch(self, operation: Operation, operands: list[object], values: Values) -> list[object]:
        (predicate,), (then, otherwise) = operands, operation.blocks
        if self._is_specialised(operation, predicate) or is_literal(predicate):
            return self.run(then if predicate else otherwise, [], values)
        with self._specialising(operation, predicate):
            results = paddle.static.nn.cond(
                predicate,
                lambda: self.run(then, [], values),
                lambda: self.run(otherwise, [], values),
            )
        return list(results)

    def _loop(self, operation: Operation, operands: list[object], values: Values) -> list[object]:
        """The body takes what is carried, and returns the next condition ahead of it."""
        (body,) = operation.blocks
        has_arrays = any(variable.shape is None for variable in body.parameters)
        if self._is_specialised(operation, operands[0]) or has_arrays:
            while operands[0]:
                operands = self.run(body, operands[1:], values)
            return operands[1:]
        # A value that the loop is the first to assign starts as a stand-in of some other shape.
        read = ProgramBlock([], body.operations, body.results).free_variables
        if set(body.parameters) - set(read) and follows_from_sizes(operands[0]) and operands[0]:
            operands = self.run(body, operands[1:], values)
        with self._specialising(operation, operands[0]):
            results = paddle.static.nn.while_loop(
                lambda condition, *_: condition,
                lambda _, *carried: _copies(self.run(body, carried, values)),
                _copies(operands),
            )
        return list(results[1:])

    def _is_specialised(self, operation: Operation, condition: object) -> bool:
        if self.specialises_all:
            return follows_from_sizes(condition)
        return operation in self.specialised

    @contextlib.contextmanager
    def _specialising(self, operation: Operation, condition: object) -> Iterator[None]:
        try:
            yield
        except CrossfxError:
            if follows_from_sizes(condition):
                self.specialised.add(operation)
            raise

    @contextlib.contextmanager
    def _at(self, operation: Operation) -> Iterator[None]:
        """Have the trace cite the file, and not the line that asked for the trace."""
        place = TraceLocation.current()
        if place is None:
            yield
            return
        outer, place.replayed = place.replayed, self.source_of(operation)
        # After an error the place is left as it is, for the message.
        yield
        place.replayed = outer


def _copies(tensors: list[object]) -> list[object]:
    """An eager `while_loop` overwrites its variables in place, one after the other."""
    return [paddle.clone(tensor) for tensor in tensors]


def _look_up(argument: object, values: Values) -> object:
    def value_of(variable: Variable) -> object:
        return values[variable] if variable.weight is None else variable.weight

    return nest.map_leaves(value_of, argument, Variable)


def _fits(spec: TensorSpec, stated: Variable) -> bool:
    if stated.shape is None:
        return True
    shapes = dims.ShapeEnv.current()
    shape = [-1 if dims.is_data_dependent(size) else shapes.example(size) for size in spec.shape]
    # Paddle 2 has no tensors without dimensions, and states those as [1].
    is_single = abs(math.prod(shape)) == abs(math.prod(stated.shape)) == 1
    fits = len(shape) == len(stated.shape) and all(
        ours == theirs or -1 in (ours, theirs)
        for ours, theirs in zip(shape, stated.shape, strict=True)
    )
    # For `all` and `any` a file states the dtype of the operand.
    return spec.dtype in (stated.dtype, "bool") and (fits or is_single)
