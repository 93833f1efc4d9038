"""What a trace knows of a tensor's elements. Outside a trace they are all known."""

from __future__ import annotations

from crossfx.frontends.paddle.fake import const_eval
from crossfx.frontends.paddle.trace.proxies import TensorProxy
from crossfx.ir.dims import ShapeEnv


def is_literal(tensor: object) -> bool:
    return not isinstance(tensor, TensorProxy) or const_eval.is_literal(tensor.symbolic.read())


def follows_from_sizes(tensor: object) -> bool:
    return _guards_to_read(tensor) is not None


def is_known_at_any_size(tensor: object) -> bool:
    return _guards_to_read(tensor) == 0


def _guards_to_read(tensor: object) -> int | None:
    """How many guards it would take to read the elements, or None if they depend on data."""
    if not isinstance(tensor, TensorProxy):
        return 0
    shapes = ShapeEnv.current()
    try:
        with shapes.copy().activate() as trial:
            const_eval.elements(tensor.symbolic.read(), "a saved program")
    except const_eval.NeedsData:
        return None
    return len(trial.guards) - len(shapes.guards)
