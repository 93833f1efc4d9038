"""NumPy arrays to TVM tensors and back. DLPack is much the quickest way, where it can be used."""

import numpy as np
import tvm
from tvm.runtime import Device, Tensor

CPU = tvm.cpu()
# Kernels assume this alignment of every buffer, and TVM crashes on a DLPack import without it.
_ALIGNMENT = 64


def copy(array: np.ndarray, device: Device = CPU) -> Tensor:
    """A tensor that owns a snapshot of `array`, whatever its strides, alignment and byte order."""
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    if _suits_dlpack(array, device):
        memory = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
        aligned = np.ndarray(array.shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT)
        aligned[...] = array
        return tvm.runtime.from_dlpack(aligned)
    tensor = tvm.runtime.empty(array.shape, dtype.name, device)
    return tensor.copyfrom(np.asarray(array, dtype)) if array.size else tensor


def borrow(array: np.ndarray, device: Device = CPU) -> Tensor:
    """A tensor for kernels to read. It shares `array`'s memory if it can."""
    is_shareable = (
        _suits_dlpack(array, device)
        and array.flags.c_contiguous
        and array.flags.writeable  # DLPack has no way to hand over the others.
        and array.dtype.isnative
        and array.ctypes.data % _ALIGNMENT == 0
    )
    return tvm.runtime.from_dlpack(array) if is_shareable else copy(array, device)


def to_array(tensor: Tensor) -> np.ndarray:
    """A copy."""
    if tensor.device != CPU or tensor.dtype == "bfloat16" or 0 in tensor.shape:
        return tensor.numpy()
    return np.array(np.from_dlpack(tensor))


def _suits_dlpack(array: np.ndarray, device: Device) -> bool:
    return device == CPU and array.dtype.kind in "fiu" and array.ndim > 0 and array.size > 0
