"""Complex tensors inside a model, as pairs of real ones, and their Fourier transforms."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence

import attrs

from crossfx.errors import Unsupported
from crossfx.ir.canonical.builder import Value
from crossfx.ir.dims import Dim, SymDim
from crossfx.ir.ops import elementwise as el, shape as sh
from crossfx.ir.ops.creation import arange, full, full_like, positions, scalar
from crossfx.ir.ops.indexing import scatter, take
from crossfx.ir.ops.special import hypot

_LONGEST_TRANSFORM = 4096


@attrs.frozen(eq=False)
class Complex:
    """A complex tensor. No canonical op takes one, so each spells itself out on the two parts."""

    real: Value
    imag: Value
    _pairs: Value | None = None

    @staticmethod
    def of(z: Complex | Value | complex | SymDim, dtype: str | None = None) -> Complex:
        """Any tensor or number, with parts of `dtype` if that is given."""
        if isinstance(z, Complex):
            is_right = dtype is None or dtype == z.real.dtype
            return z if is_right else z.map(lambda part: el.cast(part, dtype=dtype or part.dtype))
        if isinstance(z, complex):
            return Complex.of(Complex(scalar(z.real, "float64"), scalar(z.imag, "float64")), dtype)
        real = z if isinstance(z, Value) else scalar(z, "float64")
        return Complex.of(Complex(real, full_like(real, 0)), dtype)

    @staticmethod
    def from_pairs(pairs: Value) -> Complex:
        return Complex(sh.select(pairs, -1, 0), sh.select(pairs, -1, 1), pairs)

    @staticmethod
    def polar(size: Value, angle: Value) -> Complex:
        return Complex(size * el.cos(angle), size * el.sin(angle))

    def pairs(self) -> Value:
        """A real tensor with a last axis for the two parts, which broadcast against each other."""
        if self._pairs is not None:
            return self._pairs
        shape = el.broadcast_shapes(self.real.shape, self.imag.shape)
        return sh.stack([sh.broadcast_to(part, shape=shape) for part in (self.real, self.imag)], -1)

    def map(self, function: Callable[[Value], Value]) -> Complex:
        return Complex(function(self.real), function(self.imag))

    def product(self, other: Complex, multiply: Callable[[Value, Value], Value]) -> Complex:
        """The complex form of a `multiply` that is linear in each operand."""
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return Complex(multiply(a, c) - multiply(b, d), multiply(a, d) + multiply(b, c))

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Complex) -> Complex:
        return self.product(other, operator.mul)

    def __matmul__(self, other: Complex) -> Complex:
        return self.product(other, operator.matmul)

    def __truediv__(self, other: Complex) -> Complex:
        size = other.real * other.real + other.imag * other.imag
        return (self * other.conjugate()).map(lambda part: part / size)

    def __abs__(self) -> Value:
        return hypot(self.real, self.imag)

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def angle(self) -> Value:
        return el.atan2(self.imag, self.real)

    def exp(self) -> Complex:
        return Complex.polar(el.exp(self.real), self.imag)

    def as_real(self, dtype: str) -> Value:
        """What a cast keeps: the real part, or whether either part is not 0."""
        if dtype == "bool":
            return (self.real != 0) | (self.imag != 0)
        return el.cast(self.real, dtype=dtype)


def fft(z: Complex, axes: Sequence[int], forward: bool, power: float) -> Complex:
    """The transform along each of `axes`, divided by its length to this `power`."""
    for axis in axes:
        length = z.real.shape[axis]
        z = _transform(z, axis, length, length, forward, power)
    return z


def rfft(x: Value, axes: Sequence[int], forward: bool, power: float, onesided: bool) -> Complex:
    """`fft` of a real tensor. If `onesided`, the last of `axes` loses its redundant half."""
    length = x.shape[axes[-1]]
    z = _transform(x, axes[-1], length, length // 2 + 1 if onesided else length, forward, power)
    return fft(z, axes[:-1], forward, power)


def irfft(z: Complex, axes: Sequence[int], forward: bool, power: float, length: Dim) -> Value:
    """`fft` of one side of a spectrum, to a real tensor with `length` along the last of `axes`."""
    z, axis = fft(z, axes[:-1], forward, power), axes[-1]
    z = z.map(lambda part: sh.slice_(part, axis=axis, start=0, size=length // 2 + 1))
    bins = positions(z.real.shape, axis)
    has_mirror_image = (bins != 0) & (bins * 2 != length)
    z = z.map(lambda part: el.where(has_mirror_image, part * 2, part))
    return _transform(z, axis, length, length, forward, power).real


def overlap_add(frames: Value, hop: int) -> Value:
    """The sum of `frames`, which is [count, length, ...], with each `hop` after the one before."""
    count, length, *rest = frames.shape
    places = positions((count, length), 0) * hop + positions((count, length), 1)
    zeros = full(shape=((count - 1) * hop + length, *rest), value=0, dtype=frames.dtype)
    return scatter(zeros, sh.flatten(places), sh.flatten(frames, 0, 1), combine="add")


def _transform(
    z: Complex | Value, axis: int, length: Dim, count: Dim, forward: bool, power: float
) -> Complex:
    """A product with `count` columns of the DFT matrix of order `length`."""
    if length > _LONGEST_TRANSFORM:
        raise Unsupported(f"only transforms of up to {_LONGEST_TRANSFORM} points are supported")
    like = z if isinstance(z, Value) else z.real
    angles = arange(0, 1, length, "float64") / length * (-2 * math.pi if forward else 2 * math.pi)
    roots = Complex.of(Complex.polar(scalar(length, "float64") ** -power, angles), like.dtype)
    plane = (like.shape[axis], count)
    turns = el.fmod(positions(plane, 0) * positions(plane, 1), length)
    matrix = roots.map(lambda part: take(part, turns, axis=0))
    if isinstance(z, Value):
        product = matrix.map(sh.move_axis(z, axis, -1).__matmul__)
    else:
        product = z.map(lambda part: sh.move_axis(part, axis, -1)) @ matrix
    return product.map(lambda part: sh.move_axis(part, -1, axis))
