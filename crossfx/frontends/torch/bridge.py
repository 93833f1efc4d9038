"""Between Torch's tensors and NumPy's arrays."""

from __future__ import annotations

import numpy as np
import torch

from crossfx.errors import InputError
from crossfx.ir import dtypes
from crossfx.ir.specs import TensorSpec


def is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested and not tensor.is_quantized


def spec_of(tensor: torch.Tensor) -> TensorSpec:
    if not is_dense(tensor):
        raise InputError("got a sparse, nested or quantized tensor. Pass a dense one.")
    return TensorSpec(tensor.shape, dtypes.name_of(tensor.dtype))


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    if tensor.is_meta:
        raise InputError("got a tensor on the meta device, which has no data. Pass a real one.")
    if tensor.dtype == torch.bfloat16:
        bits = tensor.detach().resolve_neg().view(torch.int16)
        return bits.numpy(force=True).view(dtypes.to_numpy("bfloat16"))
    return tensor.numpy(force=True)


def from_numpy(array: np.ndarray) -> torch.Tensor:
    is_shareable = (
        array.flags.writeable
        and array.dtype.isnative
        and all(step >= 0 and step % array.itemsize == 0 for step in array.strides)
    )
    if not is_shareable:
        array = np.array(array, array.dtype.newbyteorder("="), order="C")
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
