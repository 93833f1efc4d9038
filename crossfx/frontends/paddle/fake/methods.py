"""The methods of a tensor that read its data or deal in its memory, and so can have no rule."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from crossfx.errors import Unsupported
from crossfx.frontends.paddle import const_eval
from crossfx.frontends.paddle.fake import indexing
from crossfx.frontends.paddle.fake.tensor import SymbolicTensor
from crossfx.ir import dims, dtypes, ops
from crossfx.ir.proxy import BRANCH_REMEDY

if TYPE_CHECKING:
    from crossfx.frontends.paddle.fake.evaluator import SymbolicEvaluator


def _numpy(evaluator: SymbolicEvaluator, x: SymbolicTensor, *flags: object) -> np.ndarray:
    return np.array(const_eval.elements(x.read(), ".numpy()"))


def _array(
    evaluator: SymbolicEvaluator, x: SymbolicTensor, dtype: Any = None, copy: object = None
) -> np.ndarray:
    return np.array(const_eval.elements(x.read(), "conversion to NumPy"), dtype)


def _item(evaluator: SymbolicEvaluator, x: SymbolicTensor, *position: int) -> Any:
    value = x.read()
    if not position and dims.is_data_dependent(value.size):
        dims.expect(dims.Condition(value.size, "==", 1))
        value = ops.reshape(value, shape=())
    return const_eval.items(value, ".item()").item(*position)


def _tolist(evaluator: SymbolicEvaluator, x: SymbolicTensor) -> Any:
    return const_eval.items(x.read(), ".tolist()").tolist()


def _bool(evaluator: SymbolicEvaluator, x: SymbolicTensor) -> bool:
    # Paddle counts a negative number as false.
    value = x.read()
    truth = value if value.dtype == "bool" else value > 0
    return bool(const_eval.elements(truth, "a Python branch", BRANCH_REMEDY).item())


def _int(evaluator: SymbolicEvaluator, x: SymbolicTensor) -> int:
    return int(const_eval.elements(x.read(), "use as a Python integer").item())


def _float(evaluator: SymbolicEvaluator, x: SymbolicTensor) -> float:
    return float(const_eval.elements(x.read(), "float()").item())


def _detach(evaluator: SymbolicEvaluator, x: SymbolicTensor) -> SymbolicTensor:
    alias = evaluator.view(x, ops.detach)
    alias.aliases = x.aliases
    x.aliases.append(alias)
    return _detach_in_place(evaluator, alias)


def _detach_in_place(evaluator: SymbolicEvaluator, x: SymbolicTensor) -> SymbolicTensor:
    x.stop_gradient = True
    return x


def _is_contiguous(evaluator: SymbolicEvaluator, x: SymbolicTensor) -> bool:
    evaluator.assume_contiguous(x)
    if x.is_always_contiguous:
        return True
    is_certain = x.strided is not None and x.cell.base.initial.spec.is_static
    # Paddle also minds the strides of axes of size 1, which a layout does not keep.
    if not is_certain or (1 in x.spec.shape and not x.is_known_to_be_strided):
        raise Unsupported("whether this view is contiguous is not known", "Call .contiguous().")
    return not x.is_known_to_be_strided


def _contiguous(evaluator: SymbolicEvaluator, x: SymbolicTensor) -> SymbolicTensor:
    """Paddle moves the tensor itself into new memory, and returns it."""
    copy = evaluator.fresh(x.read(), x)
    try:
        if _is_contiguous(evaluator, x):
            return x
    except Unsupported:
        evaluator.mark_may_alias(x, copy)
    x.rebind(copy)
    return x


def _copy_in_place(
    evaluator: SymbolicEvaluator,
    x: SymbolicTensor,
    other: object,
    *flags: object,
    **keywords: object,
) -> SymbolicTensor:
    if isinstance(other, np.ndarray):
        other = evaluator.fresh(ops.constant(other))
    return evaluator.store("copy_", x, evaluator.lift(other), ())


def _set_value(evaluator: SymbolicEvaluator, x: SymbolicTensor, value: object) -> None:
    _copy_in_place(evaluator, x, value)


SPECIAL: dict[str, Callable[..., Any]] = {
    "numpy": _numpy,
    "__array__": _array,
    "item": _item,
    "tolist": _tolist,
    "__bool__": _bool,
    "__nonzero__": _bool,
    "__int__": _int,
    "__index__": _int,
    "__float__": _float,
    "__getitem__": indexing.get_item,
    "__setitem__": indexing.set_item,
    "detach": _detach,
    "detach_": _detach_in_place,
    "is_contiguous": _is_contiguous,
    "contiguous": _contiguous,
    "copy_": _copy_in_place,
    "set_value": _set_value,
    "element_size": lambda evaluator, x: dtypes.to_numpy(x.spec.dtype).itemsize,
    "_use_gpudnn": lambda evaluator, x, use_gpudnn=True: x,
    **dict.fromkeys(("is_dense", "_is_initialized"), lambda evaluator, x: True),
    **dict.fromkeys(
        ("is_dist", "is_sparse", "is_sparse_coo", "is_sparse_csr"), lambda evaluator, x: False
    ),
}
