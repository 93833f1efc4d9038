"""Shapes, strides, dtypes and aliasing of an ATen call's results, from Torch's meta kernels.

A network repeats a few dozen signatures many times and a meta kernel costs up to milliseconds,
so answers are remembered by signature.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import attrs
import torch

from crossfx.frontends.torch import internals
from crossfx.frontends.torch.internals import (
    OpOverload,
    make_contiguous_strides_for,
    suggest_memory_format,
)
from crossfx.ir.dims import ShapeEnv
from crossfx.ir.specs import TensorSpec

aten = torch.ops.aten

_META = torch.device("meta")


@attrs.frozen(cache_hash=True)
class Layout:
    """How a tensor lies in its storage, at the example's sizes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Layout:
        return cls(tuple(tensor.shape), tensor.stride(), tensor.storage_offset(), tensor.dtype)

    @classmethod
    def contiguous(cls, shape: tuple[int, ...], dtype: torch.dtype) -> Layout:
        return cls(shape, make_contiguous_strides_for(shape), 0, dtype)

    @classmethod
    def dense(cls, spec: TensorSpec) -> Layout:
        """A size that depends on data can be negative at its stand-in value, which no tensor is."""
        shape = tuple(max(ShapeEnv.current().example(size), 0) for size in spec.shape)
        return cls.contiguous(shape, getattr(torch, spec.dtype))

    def meta_tensor(self) -> torch.Tensor:
        # The real storage may be larger than this view of it, and as_strided may reach there.
        storage = torch.empty(2**56, dtype=self.dtype, device=_META)
        return storage.as_strided(self.shape, self.strides, self.offset)


@attrs.frozen
class Result:
    """One tensor that a call returns."""

    layout: Layout
    aliases_first_argument: bool = False
    is_first_argument: bool = False


@attrs.frozen(cache_hash=True)
class _Scalar:
    """Keeps 1, 1.0 and True apart in the cache, since they promote differently."""

    kind: type
    value: Any


def infer(op: OpOverload, args: tuple, kwargs: dict, example_of: Callable[[Any], Any]) -> Any:
    """What `op` returns, with a `Result` for each tensor.

    `example_of` turns a tensor into its `Layout` and a symbolic number into a plain one.
    """

    def freeze(value: object) -> Any:
        if isinstance(value, list | tuple):
            return tuple(freeze(item) for item in value)
        value = example_of(value)
        return _Scalar(type(value), value) if isinstance(value, bool | float | complex) else value

    keywords = tuple((name, freeze(value)) for name, value in kwargs.items())
    return _infer(op, freeze(args), keywords, torch.get_default_dtype())


@functools.lru_cache(maxsize=8192)
def _infer(
    op: OpOverload, frozen_args: tuple, frozen_kwargs: tuple, default_dtype: torch.dtype
) -> Any:
    args = _thaw(frozen_args)
    kwargs = {name: _thaw(value) for name, value in frozen_kwargs}
    if any(a.name == "device" and a.kwarg_only for a in op._schema.arguments):
        kwargs |= {"device": _META} | ({"pin_memory": None} if "pin_memory" in kwargs else {})
    first = args[0] if args and isinstance(args[0], torch.Tensor) else None

    def describe(value: object) -> Any:
        if isinstance(value, list | tuple):
            return tuple(describe(item) for item in value)
        if not isinstance(value, torch.Tensor):
            return value
        if value.layout != torch.strided or value.is_quantized:
            raise NotImplementedError(f"{op} returns a tensor that is not dense")
        aliases = first is not None and internals.is_alias_of(value, first)
        return Result(Layout.of(value), aliases, value is first)

    return describe(_CPU_BEHAVIOUR.get(op.overloadpacket, _call)(op, *args, **kwargs))


def _thaw(value: object) -> Any:
    match value:
        case tuple():
            return [_thaw(item) for item in value]
        case Layout():
            return value.meta_tensor()
        case _Scalar():
            return value.value
        case torch.device():
            return _META
    return value


def _call(op: OpOverload, *args: object, **kwargs: object) -> Any:
    return op(*args, **kwargs)


def _view(op: OpOverload, tensor: torch.Tensor, size: object) -> torch.Tensor:
    """Meta and CPU kernels may order strides differently, so none rules a view out here."""
    try:
        return op(tensor, size)
    except (RuntimeError, ValueError):
        if isinstance(size, torch.dtype):
            raise
        copy = tensor.reshape(size)
        return tensor.as_strided(copy.shape, copy.stride())


def _view_as_complex(op: OpOverload, pairs: torch.Tensor) -> torch.Tensor:
    """As for `_view`."""
    try:
        return op(pairs)
    except RuntimeError:
        return op(pairs.as_strided(pairs.shape, pairs.contiguous().stride(), 0))


def _convolution(op: OpOverload, *args: object, **kwargs: object) -> torch.Tensor:
    """The CPU keeps channels last, which decides whether a later reshape copies."""
    result = op(*args, **kwargs)
    if torch.channels_last in map(suggest_memory_format, args[:2]):
        return result.contiguous(memory_format=torch.channels_last)
    return result


def _recurrence(op: OpOverload, sequence: torch.Tensor, *args: object) -> tuple[torch.Tensor, ...]:
    """Meta kernels take every step of a sequence, where one shows all but the length."""
    time_axis = 1 if args[-1] else 0
    output, *state = op(sequence.narrow(time_axis, 0, 1), *args)
    steps = output.new_empty(sequence.shape[time_axis], *output.squeeze(time_axis).shape)
    return steps.transpose(0, time_axis), *state


_CPU_BEHAVIOUR: dict[Any, Callable[..., Any]] = {
    aten.view: _view,
    aten._unsafe_view: _view,
    aten.view_as_complex: _view_as_complex,
    aten.convolution: _convolution,
    **dict.fromkeys([aten.lstm, aten.gru, aten.rnn_tanh, aten.rnn_relu], _recurrence),
}
