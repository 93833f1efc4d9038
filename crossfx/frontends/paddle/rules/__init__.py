"""Paddle's ops in terms of canonical ones, by family. Importing a module fills the tables."""

from crossfx.frontends.paddle.rules import (  # noqa: F401
    activation,
    attention,
    complex_numbers,
    conv_pool,
    creation,
    detection,
    elementwise,
    indexing,
    linalg,
    loss,
    norm,
    operators,
    recurrent,
    reduction,
    resize,
    selection,
    shape,
    signal,
    solvers,
    suppression,
)
from crossfx.frontends.paddle.rules.table import FUNCTIONS, KERNELS, METHODS

__all__ = ["FUNCTIONS", "KERNELS", "METHODS"]
