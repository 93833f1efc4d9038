"""Special functions."""

from __future__ import annotations

import functools

from crossfx.frontends.torch.rules.elementwise import on_tensors, unary
from crossfx.ir import ops

on_tensors("hypot", ops.hypot)
unary("erfc", ops.erfc)
unary("special_erfcx", ops.erfcx)
unary("erfinv", ops.erfinv)
unary("special_ndtri", ops.ndtri)
unary("lgamma", ops.lgamma)
unary("digamma", ops.digamma)
unary("i0", functools.partial(ops.bessel_i, order=0, scaled=False))
unary("special_i0e", functools.partial(ops.bessel_i, order=0, scaled=True))
unary("special_i1", functools.partial(ops.bessel_i, order=1, scaled=False))
unary("special_i1e", functools.partial(ops.bessel_i, order=1, scaled=True))
