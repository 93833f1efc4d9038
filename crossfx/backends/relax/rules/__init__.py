"""The Relax rule of each canonical op, by family.

A rule uses Relax's own operator where that is right, and otherwise writes a kernel. A composite
with no rule, or whose rule declines, is expanded.
"""

from crossfx.backends.relax.rules import (
    activation,
    control,
    conv_pool,
    creation,
    elementwise,
    indexing,
    linalg,
    loops,
    reduction,
    shape,
    suppression,
)
from crossfx.backends.relax.table import RULES

__all__ = [
    "RULES",
    "activation",
    "control",
    "conv_pool",
    "creation",
    "elementwise",
    "indexing",
    "linalg",
    "loops",
    "reduction",
    "shape",
    "suppression",
]
