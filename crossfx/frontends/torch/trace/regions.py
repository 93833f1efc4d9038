"""The blocks of Torch code that become regions."""

from __future__ import annotations

import torch

from crossfx.ir.written.regions import Region

CONTEXTS = (
    torch.no_grad,
    torch.enable_grad,
    torch.set_grad_enabled,
    torch.inference_mode,
    torch.autocast,
)


def grad_mode(enabled: bool) -> Region:
    return Region("enable_grad", torch.enable_grad) if enabled else Region("no_grad", torch.no_grad)


def autocast(device_type: str, dtype: torch.dtype | None, enabled: bool) -> Region:
    settings = {"device_type": device_type, "dtype": dtype, "enabled": enabled}
    return Region("autocast", torch.autocast, settings)


def region_of(context: object) -> Region:
    """The region for an instance of one of `CONTEXTS`."""
    if isinstance(context, torch.autocast):
        return autocast(context.device, context.fast_dtype, context._enabled)
    if isinstance(context, torch.inference_mode):
        return Region("inference_mode", torch.inference_mode, {"mode": context.mode})
    if isinstance(context, torch.set_grad_enabled):
        return grad_mode(context.mode)
    return grad_mode(isinstance(context, torch.enable_grad))
