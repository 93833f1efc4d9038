"""Special functions."""

from __future__ import annotations

import functools
import math

from crossfx.frontends.paddle.rules.elementwise import unary
from crossfx.frontends.paddle.rules.table import KERNELS, as_float
from crossfx.ir import ops
from crossfx.ir.canonical.builder import Value

unary("lgamma", ops.lgamma, as_float)
unary("gammaln", ops.lgamma, as_float)
unary("digamma", ops.digamma, as_float)
unary("erfinv", lambda x: ops.where(abs(x) >= 1, x * math.inf, ops.erfinv(x)), as_float)
for _order in (0, 1):
    unary(f"i{_order}", functools.partial(ops.bessel_i, order=_order, scaled=False), as_float)
    unary(f"i{_order}e", functools.partial(ops.bessel_i, order=_order, scaled=True), as_float)


@KERNELS.rule(family="elementwise")
def polygamma(x: Value, n: int) -> Value:
    return ops.where(x == math.inf, math.nan, ops.polygamma(as_float(x), n))
