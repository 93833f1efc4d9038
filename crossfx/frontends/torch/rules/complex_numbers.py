"""Complex tensors inside a model, as in rotary embeddings and Fourier layers.

The canonical value of a complex tensor is real, with a last axis for its two parts. Each function
here spells an op on complex tensors in ops on those parts, and takes the schema's arguments.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from crossfx.errors import Unsupported
from crossfx.frontends.torch.rules.table import decomposition, rule
from crossfx.ir.canonical.builder import Value

aten = torch.ops.aten
pairs, from_pairs = torch.view_as_real, torch.view_as_complex

_LONGEST_TRANSFORM = 4096


@rule("view_as_real", "view_as_complex")
def reinterpret(self: Value) -> Value:
    return self


@decomposition("complex")
def from_parts(real: Tensor, imaginary: Tensor) -> Tensor:
    return from_pairs(torch.stack(torch.broadcast_tensors(real, imaginary), -1))


@decomposition("polar")
def polar(size: Tensor, angle: Tensor) -> Tensor:
    return from_parts(size * angle.cos(), size * angle.sin())


def _parts(z: Any) -> tuple[Any, Any]:
    if not isinstance(z, Tensor):
        return (z.real, z.imag) if isinstance(z, complex) else (z, 0.0)
    return pairs(z).unbind(-1) if z.is_complex() else (z, torch.zeros_like(z))


def _arithmetic(formula: Callable[..., tuple[Tensor, Tensor]]) -> Callable[..., Tensor]:
    def apply(x: Any, y: Any, alpha: Any = 1) -> Tensor:
        real = torch.result_type(x, y).to_real()
        parts = [*_parts(x), *_parts(y if alpha == 1 else y * alpha)]
        return from_parts(*formula(*(p.to(real) if isinstance(p, Tensor) else p for p in parts)))

    return apply


def _product(multiply: Callable[[Any, Any], Any]) -> Callable[..., Tensor]:
    return _arithmetic(
        lambda a, b, c, d: (multiply(a, c) - multiply(b, d), multiply(a, d) + multiply(b, c))
    )


def _quotient(a: Any, b: Any, c: Any, d: Any) -> tuple[Tensor, Tensor]:
    size = c * c + d * d
    return (a * c + b * d) / size, (b * c - a * d) / size


def _along(op: Any) -> Callable[..., Tensor]:
    """For an op whose argument after the tensor is an axis."""

    def apply(z: Tensor, dim: int = 0, *rest: Any) -> Tensor:
        return from_pairs(op(pairs(z), dim % (z.ndim + (op is aten.unsqueeze)), *rest))

    return apply


def _to_shape(op: Any) -> Callable[..., Tensor]:
    return lambda z, size, **options: from_pairs(op(pairs(z), [*size, 2]))


def _part_by_part(op: Any) -> Callable[..., Tensor]:
    """For a linear op that returns a new tensor."""
    return lambda z, *args, **kwargs: from_parts(*(op(p, *args, **kwargs) for p in _parts(z)))


def _joined(op: Any) -> Callable[..., Tensor]:
    def apply(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
        return from_parts(*(op(parts, dim) for parts in zip(*map(_parts, tensors), strict=True)))

    return apply


def _made(op: Any) -> Callable[..., Tensor]:
    def apply(*args: Any, dtype: Any = None, **options: Any) -> Tensor:
        dtype = dtype or args[0].dtype
        shape = args[0].shape if op.__name__.endswith("like") else args[op.__name__[:3] == "new"]
        zeros = torch.zeros(shape, dtype=dtype.to_real())
        return from_parts(zeros, zeros) if dtype.is_complex else zeros

    return apply


def _cast(z: Tensor, dtype: Any = None, **options: Any) -> Tensor:
    real, imaginary = _parts(z)
    dtype = dtype or z.dtype
    if dtype == torch.bool:
        return (real != 0) | (imaginary != 0)
    if not dtype.is_complex:
        return real.to(dtype, copy=True)
    return from_parts(real.to(dtype.to_real()), imaginary.to(dtype.to_real()))


def _transform(z: Tensor, dims: Sequence[int], normalization: int, forward: bool) -> Tensor:
    """A product with the DFT matrix along each axis."""
    for dim in dims:
        length = int(z.shape[dim])
        if length > _LONGEST_TRANSFORM:
            raise Unsupported(f"only transforms of up to {_LONGEST_TRANSFORM} points are supported")
        steps = torch.arange(length)
        turns = (steps[:, None] * steps % length).double() / length
        angles = turns * (-2 * math.pi if forward else 2 * math.pi)
        scale, dtype = length ** (-normalization / 2), z.dtype.to_real()
        cosines, sines = (angles.cos() * scale).to(dtype), (angles.sin() * scale).to(dtype)
        moved = z.movedim(dim, -1)
        if moved.is_complex():
            moved = moved @ from_parts(cosines, sines)
        else:
            moved = from_parts(moved @ cosines, moved @ sines)
        z = moved.movedim(-1, dim)
    return z.clone()


def _from_real(x: Tensor, dims: Sequence[int], normalization: int, onesided: bool) -> Tensor:
    last = _transform(x, dims[-1:], normalization, forward=True)
    kept = last.narrow(dims[-1], 0, x.shape[dims[-1]] // 2 + 1) if onesided else last
    return _transform(kept, dims[:-1], normalization, forward=True)


def _to_real(z: Tensor, dims: Sequence[int], normalization: int, length: int) -> Tensor:
    z, last = _transform(z, dims[:-1], normalization, forward=False), dims[-1]
    mirrored = z.narrow(last, 1, (length - 1) // 2).flip(last).conj()
    whole = torch.cat([z.narrow(last, 0, length // 2 + 1), mirrored], last)
    return _transform(whole, [last], normalization, forward=False).real.clone()


def _copy(target: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    return _cast(source, target.dtype).expand(target.shape).clone()


def _permute(z: Tensor, dims: Sequence[int]) -> Tensor:
    return from_pairs(pairs(z).permute(*(dim % z.ndim for dim in dims), z.ndim))


def _transpose(z: Tensor, first: int = 0, second: int = -1) -> Tensor:
    return from_pairs(pairs(z).transpose(first % z.ndim, second % z.ndim)) if z.ndim else z[...]


def _squeeze(z: Tensor, dims: Any = None) -> Tensor:
    listed = range(z.ndim) if dims is None else [dims] if isinstance(dims, int) else dims
    return from_pairs(pairs(z).squeeze([dim % z.ndim for dim in listed if z.ndim]))


def _pad(z: Tensor, widths: Sequence[int], value: Any = 0) -> Tensor:
    padded = map(aten.constant_pad_nd, _parts(z), [widths] * 2, _parts(value))
    return from_parts(*padded)


_ON_COMPLEX: dict[Any, Callable[..., Any]] = {
    aten.add: _arithmetic(lambda a, b, c, d: (a + c, b + d)),
    aten.sub: _arithmetic(lambda a, b, c, d: (a - c, b - d)),
    aten.mul: _product(lambda x, y: x * y),
    aten.div: _arithmetic(_quotient),
    **dict.fromkeys((aten.mm, aten.bmm, aten.mv, aten.dot), _product(torch.matmul)),
    aten.abs: lambda z: torch.hypot(*_parts(z)),
    aten.angle: lambda z: torch.atan2(*_parts(z)[::-1]),
    aten.exp: lambda z: polar(z.real.exp(), z.imag),
    **dict.fromkeys((aten._conj, aten._conj_physical), lambda z: from_parts(z.real, -z.imag)),
    **dict.fromkeys((aten.alias, aten.detach), lambda z: from_pairs(pairs(z))),
    aten.permute: _permute,
    aten.transpose: _transpose,
    aten.t: _transpose,
    aten.squeeze: _squeeze,
    aten._to_copy: _cast,
    aten.copy: _copy,
    aten.constant_pad_nd: _pad,
    aten._fft_c2c: _transform,
    aten._fft_r2c: _from_real,
    aten._fft_c2r: _to_real,
    **{op: _along(op) for op in (aten.slice, aten.select, aten.unsqueeze)},
    **{op: _to_shape(op) for op in (aten.view, aten._unsafe_view, aten.expand)},
    aten._reshape_alias: lambda z, size, stride: z.view(size),
    **{op: _joined(op) for op in (aten.cat, aten.stack)},
    **{op: _made(op) for op in (aten.zeros, aten.new_zeros, aten.zeros_like)},
    **{op: _made(op) for op in (aten.empty, aten.new_empty, aten.empty_like)},
    **{
        op: _part_by_part(op)
        for op in (
            *(aten.clone, aten.neg, aten.sum, aten.mean, aten.flip, aten.roll, aten.repeat),
            *(aten.index, aten.index_select, aten.gather),
        )
    },
}


def on_complex(op: Any) -> Callable[..., Any] | None:
    return _ON_COMPLEX.get(op.overloadpacket)
