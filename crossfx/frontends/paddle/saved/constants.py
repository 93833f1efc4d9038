"""What a trace knows of a tensor's elements. Outside a trace they are all known."""

from __future__ import annotations

from crossfx.frontends.paddle.fake import const_eval
from crossfx.frontends.paddle.trace.proxies import TensorProxy


def is_literal(tensor: object) -> bool:
    return not isinstance(tensor, TensorProxy) or const_eval.is_literal(tensor.symbolic.read())


def follows_from_sizes(tensor: object) -> bool:
    try:
        if isinstance(tensor, TensorProxy):
            const_eval.elements(tensor.symbolic.read(), "a saved program")
    except const_eval.NeedsData:
        return False
    return True
