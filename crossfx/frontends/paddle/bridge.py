"""Paddle's dtypes and tensors, in NumPy's terms."""

from __future__ import annotations

from typing import Any

import numpy as np
import paddle
from paddle.base import core
from paddle.base.data_feeder import convert_dtype

from crossfx.errors import InputError
from crossfx.frontends.paddle import routing
from crossfx.ir import dtypes
from crossfx.ir.specs import TensorSpec

# Asking one of these for its name takes as long as a small model's kernels.
_NAMES = {int(dtype): name.lower() for name, dtype in core.DataType.__members__.items()}


def dtype_name(dtype: object) -> str:
    """The name of anything that Paddle takes as a dtype. It spells bfloat16 as uint16, too."""
    if isinstance(dtype, core.DataType):
        return _NAMES[int(dtype)]
    name = convert_dtype(paddle.base.framework.convert_np_dtype_to_dtype_(dtype))
    return "bfloat16" if name == "uint16" else name


def paddle_dtype(name: str) -> Any:
    return getattr(paddle, name)


def is_real(value: object) -> bool:
    """Whether `value` is a tensor, and not one of the stand-ins that pass for one."""
    return issubclass(type(value), paddle.Tensor)


def has_data(tensor: paddle.Tensor) -> bool:
    return tensor._is_initialized() or 0 in tensor.shape


def spec_of(tensor: paddle.Tensor) -> TensorSpec:
    if is_real(tensor) and (not tensor.is_dense() or tensor.is_dist()):
        raise InputError("sparse and distributed tensors are not supported. Pass a dense tensor.")
    return TensorSpec([int(size) for size in tensor.shape], dtype_name(tensor.dtype))


def to_numpy(tensor: paddle.Tensor) -> np.ndarray:
    spec = spec_of(tensor)
    if spec.size == 0:
        return np.empty(spec.shape, dtypes.to_numpy(spec.dtype))
    if not has_data(tensor):
        raise InputError("a tensor has no data, as under LazyGuard. Initialise or load it first.")
    with routing.handled_by(None):
        if tensor.place.is_cpu_place() and tensor.is_contiguous():
            array = np.asarray(_Memory(tensor.detach(), spec))
        else:
            array = tensor.numpy()
    return array.view(dtypes.to_numpy(spec.dtype))


class _Memory:
    """Lends NumPy a tensor's buffer, which `Tensor.numpy` would copy."""

    def __init__(self, tensor: paddle.Tensor, spec: TensorSpec) -> None:
        self.tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "shape": spec.shape,
            "typestr": f"|V{dtypes.to_numpy(spec.dtype).itemsize}",
            "data": (tensor.data_ptr(), False),
        }


def from_numpy(array: np.ndarray) -> Any:
    with routing.handled_by(None):
        if array.dtype.kind == "V" and array.dtype.name == "bfloat16":
            array = array.view(np.uint16)
        return paddle.to_tensor(np.asarray(array, order="C"))


def assign(tensor: paddle.Tensor, array: np.ndarray) -> None:
    with routing.handled_by(None), paddle.no_grad():
        if has_data(tensor):
            paddle.assign(from_numpy(array), tensor.detach())
        else:
            tensor.set_value(from_numpy(array))
