"""Calls that run the user's code: branches, loops, a recurrent cell and a PyLayer's forward."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import paddle

from crossfx.errors import Unsupported
from crossfx.frontends.paddle.fake import values
from crossfx.frontends.paddle.fake.tensor import SymbolicTensor
from crossfx.ir import nest, ops
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.canonical.mutation import Cell
from crossfx.ir.nest import Nest
from crossfx.ir.written.regions import Loop

if TYPE_CHECKING:
    from crossfx.frontends.paddle.fake.evaluator import SymbolicEvaluator

COND = paddle.static.nn.cond
Arm = Callable[[], Any] | None
WHILE_LOOP = paddle.static.nn.while_loop
RUN_CELL = paddle.nn.layer.rnn._rnn_dynamic_graph
Body = Callable[..., Any]


def cond(
    evaluator: SymbolicEvaluator,
    pred: object,
    true_fn: Arm = None,
    false_fn: Arm = None,
    name: str | None = None,
    return_names: object = None,
) -> Nest:
    outer_tensors: list[SymbolicTensor] = []

    def run(arm: Arm) -> Any:
        result = evaluator.lift(values.pack(arm() if arm else None))
        for tensor in nest.leaves(result, SymbolicTensor):
            if _is_from_outside(tensor.cell):
                outer_tensors.append(tensor)
        return evaluator.read(result)

    result = ops.branch(evaluator.read(pred), lambda: run(true_fn), lambda: run(false_fn))
    result = evaluator.fresh(result)
    if outer_tensors:
        evaluator.mark_may_alias(*outer_tensors, *nest.leaves(result, SymbolicTensor))
    return nest.unpack(result)


def _is_from_outside(cell: Cell) -> bool:
    return cell.base.initial.node.graph is not Builder.current().graph


class PyLayerContext:
    """Takes what a forward keeps for its backward, which a canonical graph does not have."""

    def save_for_backward(self, *tensors: object) -> None:
        self._saved = tensors

    def saved_tensor(self) -> tuple[Any, ...]:
        return self._saved

    def _note_for_autograd(self, *arguments: object) -> None:
        """None of these changes a value."""

    mark_not_inplace = mark_non_differentiable = _note_for_autograd
    set_materialize_grads = set_grad_in_dtype_consistent = _note_for_autograd


def while_target(carried: int) -> Loop:
    return Loop("while_loop", WHILE_LOOP, ("condition", "body"), (carried,))


def while_loop(
    evaluator: SymbolicEvaluator,
    cond: Body,
    body: Body,
    loop_vars: Sequence[Nest],
    is_test: bool = False,
    name: str | None = None,
) -> Nest:
    """Eager Paddle tests what a step returns, and then copies that into the variables in turn.

    So it is their memory that is carried, and other names for it see every step.
    """
    variables = evaluator.lift(loop_vars)
    targets = nest.leaves(variables)
    if not all(type(target) is SymbolicTensor for target in targets):
        raise Unsupported("a loop variable is not a tensor", "Pass paddle.to_tensor() of it.")
    bases = list(dict.fromkeys(target.cell.base for target in targets))

    @contextlib.contextmanager
    def holding(values: Sequence[Value]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for base, value in zip(bases, values, strict=True):
                stack.enter_context(base.carried(value))
            yield

    def step(_: Value, *values: Value) -> list[Value]:
        with holding(values):
            outputs = evaluator.lift(body(*variables))
            outputs = outputs if isinstance(outputs, list | tuple) else [outputs]
            found = nest.map_leaves(lambda x: x.spec, nest.leaves(outputs), SymbolicTensor)
            evaluator.place.check_carries([target.spec for target in targets], found)
            goes_on = evaluator.read(cond(*outputs))
            for target, output in zip(targets, nest.leaves(outputs), strict=True):
                evaluator.write("while_loop", target, output.read())
            return [goes_on, *(base.read() for base in bases)]

    initial = [evaluator.read(cond(*variables)), *(base.read() for base in bases)]
    _, *finals = ops.loop_while(lambda goes_on, *_: goes_on, step, initial)
    for base, value in zip(bases, finals, strict=True):
        evaluator.write("while_loop", SymbolicTensor(base), value)
    return variables


def run_cell(
    evaluator: SymbolicEvaluator,
    cell: paddle.nn.RNNCellBase,
    inputs: SymbolicTensor,
    initial_states: Nest = None,
    sequence_length: SymbolicTensor | None = None,
    time_major: bool = False,
    is_reverse: bool = False,
    **options: object,
) -> Nest:
    """A scan, where Paddle's own code would fix the number of steps; otherwise NotImplemented.

    Past a sequence's length its states stand still, and its outputs are not masked.
    """
    time = int(not time_major)
    if type(inputs) is not SymbolicTensor or isinstance(inputs.spec.shape[time], int):
        return NotImplemented
    if initial_states is None:
        initial_states = cell.get_initial_states(batch_ref=inputs, batch_dim_idx=1 - time)
    first, results = evaluator.read(initial_states), []
    xs = [ops.swap_axes(inputs.read(), 0, time)]
    if sequence_length is not None:
        lengths = ops.cast(evaluator.read(sequence_length), dtype="int64")
        xs.append(ops.positions(xs[0].shape[:2], 0) < lengths)

    def step(old: Sequence[Value], rows: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        operands = evaluator.fresh((rows[0], nest.fill(first, old, Value)))
        results.extend(evaluator.read(cell(*operands, **options)))
        outputs, new = (nest.leaves(part, Value) for part in results)
        for is_active in rows[1:]:
            pairs = zip(new, old, strict=True)
            new = [ops.where(ops.along(is_active, 0, a.ndim), a, b) for a, b in pairs]
        return new, outputs

    last, stacked = ops.scan_over(step, nest.leaves(first, Value), xs, is_reverse)
    outputs = nest.fill(results[0], (ops.swap_axes(y, 0, time) for y in stacked), Value)
    return evaluator.fresh((outputs, nest.fill(results[1], last, Value)), inputs)
