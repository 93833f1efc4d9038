"""RNN, GRU and LSTM layers. Torch spells their single-step cells out in simpler ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from crossfx.frontends.torch.rules.activation import refuse_training
from crossfx.frontends.torch.rules.table import rule
from crossfx.ir import ops
from crossfx.ir.canonical.builder import Value


def _recurrence(name: str, op: Callable[..., Any], **attributes: Any) -> None:
    @rule(f"{name}.input")
    def apply(
        input_: Value,
        hx: Value | Sequence[Value],
        params: Sequence[Value],
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> tuple[Value, ...]:
        refuse_training(train and dropout > 0 and num_layers > 1)
        directions = 1 + bidirectional
        each = len(params) // (num_layers * directions)
        weights = [
            _operands(params[first : first + each], has_biases)
            for first in range(0, len(params), each)
        ]
        states = [hx] if isinstance(hx, Value) else hx
        x = ops.swap_axes(input_, 0, int(batch_first))
        output, *final = ops.stack_layers(op, x, states, weights, directions, **attributes)
        return ops.swap_axes(output, 0, int(batch_first)), *final


def _operands(params: Sequence[Value], has_biases: bool) -> list[Value | None]:
    """One direction of one layer: two weights, perhaps two biases, and perhaps a projection."""
    biases = params[2:4] if has_biases else [None, None]
    projection = [None, params[-1]] if len(params) % 2 else []
    return [*params[:2], *biases, *projection]


_recurrence("lstm", ops.lstm)
_recurrence("gru", ops.gru)
_recurrence("rnn_tanh", ops.rnn, activation="tanh")
_recurrence("rnn_relu", ops.rnn, activation="relu")
