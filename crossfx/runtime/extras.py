"""Imports the parts of crossfx that need an optional dependency."""

from __future__ import annotations

import importlib
from types import ModuleType

from crossfx.errors import MissingExtraError

_PARTS = {
    "torch": ("crossfx.frontends.torch", "PyTorch"),
    "paddle": ("crossfx.frontends.paddle", "PaddlePaddle"),
    "tvm": ("crossfx.backends.relax", "TVM"),
}


def load_part(extra: str) -> ModuleType:
    """The frontend or backend that the extra of that name serves."""
    module, product = _PARTS[extra]
    try:
        importlib.import_module(extra)
    except ImportError as error:
        raise missing_extra(extra, f"{product} cannot be imported ({error})") from error
    return importlib.import_module(module)


def missing_extra(extra: str, cause: str) -> MissingExtraError:
    return MissingExtraError(
        f'{cause}. Install the extra crossfx[{extra}]: pip install ".[{extra}]" in a checkout.'
    )
