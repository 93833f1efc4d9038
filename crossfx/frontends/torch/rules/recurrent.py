"""RNN, GRU and LSTM layers, and packed sequences. Torch spells single steps out in simpler ops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from crossfx.frontends.torch.rules.activation import refuse_training
from crossfx.frontends.torch.rules.operands import as_operand
from crossfx.frontends.torch.rules.table import rule
from crossfx.ir import dims, nest, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import require
from crossfx.ir.dims import Dim

States = Value | Sequence[Value]


def _recurrence(name: str, op: Callable[..., tuple[Value, ...]]) -> None:
    def layers(
        x: Value,
        hx: States,
        params: Sequence[Value],
        has_biases: bool,
        count: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        lengths: Value | None = None,
    ) -> tuple[Value, ...]:
        refuse_training(train and dropout > 0 and count > 1)
        directions = 1 + bidirectional
        each = len(params) // (count * directions)
        weights = [
            _operands(params[first : first + each], has_biases, lengths)
            for first in range(0, len(params), each)
        ]
        states = nest.leaves(hx, Value)
        return ops.stack_layers(op, x, states, weights, directions, dropout)

    @rule(f"{name}.input")
    def padded(
        input_: Value,
        hx: States,
        params: Sequence[Value],
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> tuple[Value, ...]:
        x = ops.swap_axes(input_, 0, int(batch_first))
        output, *final = layers(
            x, hx, params, has_biases, num_layers, dropout, train, bidirectional
        )
        return ops.swap_axes(output, 0, int(batch_first)), *final

    @rule(f"{name}.data")
    def packed(
        data: Value,
        batch_sizes: Value,
        hx: States,
        params: Sequence[Value],
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
    ) -> tuple[Value, ...]:
        x, is_present = _unpacked(data, batch_sizes, nest.leaves(hx, Value)[0].shape[1])
        settings = has_biases, num_layers, dropout, train, bidirectional
        output, *final = layers(x, hx, params, *settings, _count(is_present, 0))
        present = ops.take(
            ops.compact(ops.flatten(is_present))[0], ops.iota(size=data.shape[0]), axis=0
        )
        return ops.take(ops.flatten(output, 0, 1), present, axis=0), *final


@rule("_pack_padded_sequence")
def pack(input_: Value, lengths: Value, batch_first: bool) -> tuple[Value, Value]:
    """The steps that are within their sequence's length, time first, and how many each time has."""
    x = ops.swap_axes(input_, 0, int(batch_first))
    require(dims.equal(lengths.size, x.shape[1]), "each sequence needs one length")
    before = ops.take(lengths, ops.iota(size=lengths.size) - 1, axis=0)
    message = (
        "the lengths to pack must be sorted, longest first, and lie from 1 to the padded length. "
        "Check them, or pass enforce_sorted=False."
    )
    is_valid = (lengths > 0) & (lengths <= before) & (lengths <= x.shape[0])
    lengths = ops.check(lengths, is_valid, message=message)
    is_present = ops.positions(x.shape[:2], 0) < lengths
    data = ops.take(ops.flatten(x, 0, 1), ops.true_positions(is_present), axis=0)
    # The bound lets pad_packed_sequence see that its total_length is enough.
    longest = dims.minimum(ops.size_from(ops.max(lengths)), x.shape[0])
    return data, ops.take(_count(is_present, 1), ops.iota(size=longest), axis=0)


@rule("_pad_packed_sequence")
def unpack(
    data: Value, batch_sizes: Value, batch_first: bool, padding_value: float, total_length: int
) -> tuple[Value, Value]:
    batch = ops.size_from(ops.select(batch_sizes, 0, 0))
    if total_length > 0:
        batch_sizes = ops.pad(batch_sizes, widths=[(0, total_length - batch_sizes.size)])
    x, is_present = _unpacked(data, batch_sizes, batch)
    mask = ops.reshape(is_present, shape=(*is_present.shape, *[1] * (x.ndim - 2)))
    x = ops.where(mask, x, as_operand(padding_value, x.dtype))
    return ops.swap_axes(x, 0, int(batch_first)), _count(is_present, 0)


def _unpacked(data: Value, batch_sizes: Value, batch: Dim) -> tuple[Value, Value]:
    """[time, batch, ...] with anything for padding, and which steps are no padding."""
    counts, members = ops.unsqueeze(batch_sizes, 1), ops.iota(size=batch)
    return ops.take(data, ops.cumsum(counts, axis=0) - counts + members, axis=0), members < counts


def _count(mask: Value, axis: int) -> Value:
    return ops.sum(ops.cast(mask, dtype="int64"), axes=[axis])


def _operands(
    params: Sequence[Value], has_biases: bool, lengths: Value | None
) -> list[Value | None]:
    """One direction of one layer: two weights, perhaps two biases, and perhaps a projection."""
    biases = params[2:4] if has_biases else [None, None]
    projection = [params[-1]] if len(params) % 2 else []
    return [*params[:2], *biases, lengths, *projection]


_recurrence("lstm", ops.lstm)
_recurrence("gru", ops.gru)
_recurrence("rnn_tanh", functools.partial(ops.rnn, activation="tanh"))
_recurrence("rnn_relu", functools.partial(ops.rnn, activation="relu"))
