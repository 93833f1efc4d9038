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
    try:
        if tensor.dtype is torch.bfloat16:
            bits = tensor.detach().resolve_neg().view(torch.int16)
            return bits.numpy(force=True).view(dtypes.to_numpy("bfloat16"))
        return tensor.numpy(force=True)
    except (TypeError, RuntimeError) as error:
        if tensor.is_meta:
            raise InputError(
                "got a tensor on the meta device, which has no data. Pass a real one."
            ) from None
        raise InputError(
            f"got a {spec_of(tensor)} tensor whose data cannot be read: {error}\n"
            "Pass a plain tensor."
        ) from error


def from_numpy(array: np.ndarray) -> torch.Tensor:
    flags, dtype = array.flags, array.dtype
    if not (flags.writeable and flags.aligned and dtype.isnative) or min((0, *array.strides)) < 0:
        array = np.array(array, dtype.newbyteorder("="), order="C")
    if dtype.kind == "V" and dtype.name == "bfloat16":  # The name is slow to get.
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
