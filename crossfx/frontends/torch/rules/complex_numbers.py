"""Complex tensors inside a model, as in rotary embeddings and Fourier layers.

The canonical value of a complex tensor is real, with a last axis for its two parts. A rule sees it
as a `Complex`, and its `result_dtype` is that of the parts.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from crossfx.errors import Unsupported
from crossfx.frontends.common.rules import Function, Rule, RuleTable
from crossfx.frontends.torch import internals
from crossfx.frontends.torch.rules.operands import Operand
from crossfx.frontends.torch.rules.shape import pad
from crossfx.frontends.torch.rules.table import RULES, decomposition, rule
from crossfx.ir import ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.dims import Dim, Shape
from crossfx.ir.ops import Complex

Number: TypeAlias = Complex | complex | Operand

_ON_COMPLEX: RuleTable[str] = RuleTable(RULES.ignores, RULES.synonyms)
_LINEAR = {
    *("alias", "detach", "clone", "view", "_unsafe_view", "_reshape_alias", "expand", "permute"),
    *("transpose", "t", "squeeze", "unsqueeze", "slice", "select", "cat", "stack", "flip", "roll"),
    *("repeat", "index", "index_select", "gather", "neg", "sum", "mean"),
    *("zeros", "new_zeros", "zeros_like", "empty", "new_empty", "empty_like"),
}


def complex_rule(name: str, real: Rule) -> Rule:
    """What takes the place of the op's `real` rule when an operand or the result is complex."""
    if name in _LINEAR:
        return real.part_by_part()
    if name not in _ON_COMPLEX:
        raise Unsupported("complex numbers are not supported")
    return _ON_COMPLEX[name]


def _only_complex(name: str) -> Callable[[Function], Function]:
    return lambda function: rule(name)(_ON_COMPLEX.rule(name)(function))


_only_complex("view_as_real")(Complex.pairs)
_only_complex("view_as_complex")(lambda self: Complex.from_pairs(self))
_only_complex("complex")(lambda real, imag: Complex(real, imag))
_only_complex("polar")(lambda abs_, angle: Complex.polar(abs_, angle))
_only_complex("_conj_physical")(Complex.conjugate)
decomposition("_conj")(lambda z: torch.ops.aten._conj_physical(z))
_ON_COMPLEX.rule("abs")(Complex.__abs__)
_ON_COMPLEX.rule("angle")(Complex.angle)
_ON_COMPLEX.rule("exp")(Complex.exp)
_ON_COMPLEX.rule("reciprocal")(lambda self: Complex.of(1, self.real.dtype) / self)
_ON_COMPLEX.rule("mm", "bmm", "mv", "dot")(Complex.__matmul__)


def _arithmetic(name: str, function: Callable[[Complex, Complex], Complex]) -> None:
    @_ON_COMPLEX.rule(name)
    def apply(self: Number, other: Number, result_dtype: str, alpha: Number = 1) -> Complex:
        x, y, factor = (Complex.of(z, result_dtype) for z in (self, other, alpha))
        return function(x, y if isinstance(alpha, int) and alpha == 1 else y * factor)


_arithmetic("add", operator.add)
_arithmetic("sub", operator.sub)
_arithmetic("mul", operator.mul)
_arithmetic("div", operator.truediv)


@_ON_COMPLEX.rule("_to_copy", ignores=("dtype",))
def cast(self: Complex | Value, result_dtype: str) -> Complex:
    return Complex.of(self, result_dtype)


@_ON_COMPLEX.rule()
def copy(self: Complex | Value, src: Number, result_dtype: str) -> Complex:
    shape = Complex.of(self).real.shape
    return Complex.of(src, result_dtype).map(lambda part: ops.broadcast_to(part, shape=shape))


@_ON_COMPLEX.rule()
def constant_pad_nd(self: Complex, pad_: Shape, value: complex) -> Complex:
    return Complex(pad(self.real, pad_, value.real), pad(self.imag, pad_, value.imag))


@_only_complex("_fft_c2c")
def fft(self: Complex, dim: Sequence[int], normalization: int, forward: bool) -> Complex:
    return ops.fft(self, dim, forward, normalization / 2)


@_only_complex("_fft_r2c")
def rfft(self: Value, dim: Sequence[int], normalization: int, onesided: bool) -> Complex:
    return ops.rfft(self, dim, True, normalization / 2, onesided)


@_only_complex("_fft_c2r")
def irfft(self: Complex, dim: Sequence[int], normalization: int, last_dim_size: Dim) -> Value:
    return ops.irfft(self, dim, False, normalization / 2, last_dim_size)


@decomposition("stft.default")
def stft(
    x: Tensor,
    n_fft: int,
    hop: int | None = None,
    width: int | None = None,
    window: Tensor | None = None,
    *options: bool | None,
) -> Tensor:
    """Torch's definition in C++ would fix the length. That in Python keeps it symbolic."""
    return internals.stft(x, n_fft, hop, width, window, False, "constant", *options)


decomposition("stft.center")(internals.stft)
