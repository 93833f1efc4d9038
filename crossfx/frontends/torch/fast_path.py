"""Torch's fused attention layers, which hide their steps from a trace and from hooks.

They are turned off, for this thread only. Their one effect on a result is spelled out instead.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from crossfx.frontends.common.patching import Patches, Router
from crossfx.frontends.torch import internals
from crossfx.ir.nest import Function

# The handler says whether gradients are on, as far as the model's caller is concerned.
_ROUTER: Router[Callable[[], bool]] = Router("crossfx_torch_fast_path")


@contextlib.contextmanager
def without_fast_path(is_grad_enabled: Callable[[], bool]) -> Iterator[None]:
    with Patches(_PATCHES), _ROUTER.handled_by(is_grad_enabled):
        yield


def _encode(
    is_grad_enabled: Callable[[], bool],
    original: Function,
    encoder: nn.TransformerEncoder,
    src: Tensor,
    mask: Tensor | None = None,
    src_key_padding_mask: Tensor | None = None,
    is_causal: bool | None = None,
) -> Tensor:
    """Where no gradient is needed, an encoder gives zeros for padding that only ends each row."""
    first, padding = encoder.layers[0], src_key_padding_mask
    needs_gradient = is_grad_enabled() and any(p.requires_grad for p in first.parameters())
    is_fast = internals.is_fast_path_on() and not (first.training or needs_gradient)
    is_nested = getattr(encoder, "use_nested_tensor", False) and src.dim() == 3 and mask is None
    if padding is None or not (is_fast and is_nested):
        return original(encoder, src, mask, padding, is_causal)
    for layer in encoder.layers:
        src = layer(src, src_key_padding_mask=padding, is_causal=is_causal is True)
    is_padding = padding != 0
    only_ends_rows = (is_padding[:, 1:] | ~is_padding[:, :-1]).all()
    src = src.masked_fill((is_padding & only_ends_rows)[..., None], 0)
    return src if encoder.norm is None else encoder.norm(src)


_PATCHES = [
    _ROUTER.patch(torch.backends.mha, "get_fastpath_enabled", lambda handler, original: False),
    _ROUTER.patch(nn.TransformerEncoder, "forward", _encode),
]
