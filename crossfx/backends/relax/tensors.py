"""NumPy arrays to TVM tensors."""

import numpy as np
import tvm

# Kernels assume this alignment of every buffer, and TVM crashes on a DLPack import without it.
ALIGNMENT = 64


def copy(array: np.ndarray, device: tvm.runtime.Device) -> tvm.runtime.Tensor:
    """A tensor that owns a snapshot of `array`, whatever its strides and alignment."""
    native = np.asarray(array, dtype=array.dtype.newbyteorder("=") if _is_swapped(array) else None)
    tensor = tvm.runtime.empty(native.shape, native.dtype.name, device)
    return tensor.copyfrom(native) if native.size else tensor


def borrow(array: np.ndarray, device: tvm.runtime.Device) -> tvm.runtime.Tensor:
    """A tensor for kernels to read during one call. It shares `array`'s memory if it can."""
    shareable = (
        device == tvm.cpu()
        and array.dtype.kind in "fiu"
        and array.ndim > 0
        and array.size > 0
        and array.flags.c_contiguous
        and array.flags.writeable  # DLPack has no way to hand over the others.
        and not _is_swapped(array)
        and array.ctypes.data % ALIGNMENT == 0
    )
    return tvm.runtime.from_dlpack(array) if shareable else copy(array, device)


def _is_swapped(array: np.ndarray) -> bool:
    return not array.dtype.isnative
