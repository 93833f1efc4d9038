"""Calls that run the user's code: `paddle.static.nn.cond` and a PyLayer's forward."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import paddle

from crossfx.frontends.paddle.fake import values
from crossfx.frontends.paddle.fake.tensor import SymbolicTensor
from crossfx.ir import nest, ops
from crossfx.ir.canonical.builder import Builder
from crossfx.ir.canonical.mutation import Cell

if TYPE_CHECKING:
    from crossfx.frontends.paddle.fake.evaluator import SymbolicEvaluator

COND = paddle.static.nn.cond
Arm = Callable[[], Any] | None


def cond(
    evaluator: SymbolicEvaluator,
    pred: Any,
    true_fn: Arm = None,
    false_fn: Arm = None,
    name: str | None = None,
    return_names: Any = None,
) -> Any:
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

    def save_for_backward(self, *tensors: Any) -> None:
        self._saved = tensors

    def saved_tensor(self) -> tuple[Any, ...]:
        return self._saved

    def _note_for_autograd(self, *arguments: Any) -> None:
        """None of these changes a value."""

    mark_not_inplace = mark_non_differentiable = _note_for_autograd
    set_materialize_grads = set_grad_in_dtype_consistent = _note_for_autograd
