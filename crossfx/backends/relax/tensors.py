"""NumPy arrays to TVM tensors and back. DLPack is much the quickest way, where it can be used."""

import numpy as np
import tvm
import tvm_ffi
from tvm.runtime import Device, Tensor

# It is compared by identity, since comparing devices takes as long as a tiny model does.
CPU = tvm.cpu()
# Kernels assume this alignment of every buffer, and TVM crashes if asked to require it of an array
# that lacks it.
_ALIGNMENT = 64
# Copying this much takes about as long as finding out whether an array can be borrowed.
_SMALL_BYTES = 2**15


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
    flags = array.flags
    # DLPack has no way to hand over a read-only array.
    if _suits_dlpack(array, device) and flags.c_contiguous and flags.writeable:
        tensor = tvm_ffi.from_dlpack(array) if array.dtype.isnative and flags.aligned else None
        if tensor is not None and tensor.data_ptr() % _ALIGNMENT == 0:
            return tensor
    return copy(array, device)


def to_array(tensor: Tensor, device: Device = CPU) -> np.ndarray:
    """It shares the tensor's memory if it can."""
    try:
        return np.from_dlpack(tensor) if device is CPU else tensor.numpy()
    except (BufferError, RuntimeError):  # NumPy takes no bfloat16 that way.
        return tensor.numpy()


class InputSlot:
    """Passes one input, call after call. A small one goes through a tensor that is used again."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._tensor: Tensor | None = None
        self._memory = np.empty(0, "V1")

    def tensor_for(self, array: np.ndarray) -> Tensor:
        memory = self._memory
        if array.shape == memory.shape and array.dtype == memory.dtype:
            memory[...] = array
        elif array.nbytes <= _SMALL_BYTES and _suits_dlpack(array, self._device):
            self._tensor = copy(array)
            self._memory = to_array(self._tensor)
        else:
            return borrow(array, self._device)
        return self._tensor


def _suits_dlpack(array: np.ndarray, device: Device) -> bool:
    return device is CPU and array.dtype.kind in "fiu" and array.ndim > 0 and array.size > 0
