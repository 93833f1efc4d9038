"""Recurrent layers, each a scan over time.

Each op is one layer in one direction, time first: `x` is [steps, batch, in] and a state is
[batch, hidden]. Weights are [gates * hidden, in]. Past a sequence's entry in `lengths` its outputs
are zero and its state stands still. Each returns the outputs, and then the last states.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.op import composite, in_float32
from crossfx.ir.ops import elementwise as el, shape as sh
from crossfx.ir.ops.activation import relu, sigmoid
from crossfx.ir.ops.control import Values, scan_over
from crossfx.ir.ops.creation import positions
from crossfx.ir.ops.linalg import linear
from crossfx.ir.ops.training import maybe_dropout


@composite
@in_float32
def rnn(
    x: Value,
    hidden: Value,
    input_weight: Value,
    hidden_weight: Value,
    input_bias: Value | None = None,
    hidden_bias: Value | None = None,
    lengths: Value | None = None,
    *,
    activation: Literal["tanh", "relu"] = "tanh",
    reverse: bool = False,
) -> tuple[Value, ...]:
    def step(inputs: Value, hidden: Value) -> list[Value]:
        total = inputs + linear(hidden, hidden_weight, hidden_bias)
        return [el.tanh(total) if activation == "tanh" else relu(total)]

    return _recur(step, linear(x, input_weight, input_bias), [hidden], lengths, reverse)


@composite
@in_float32
def gru(
    x: Value,
    hidden: Value,
    input_weight: Value,
    hidden_weight: Value,
    input_bias: Value | None = None,
    hidden_bias: Value | None = None,
    lengths: Value | None = None,
    *,
    reverse: bool = False,
) -> tuple[Value, ...]:
    """The gates are reset, update and candidate."""

    def step(inputs: Value, hidden: Value) -> list[Value]:
        fresh, kept = _gates(inputs, 3), _gates(linear(hidden, hidden_weight, hidden_bias), 3)
        reset, update = sigmoid(fresh[0] + kept[0]), sigmoid(fresh[1] + kept[1])
        candidate = el.tanh(fresh[2] + reset * kept[2])
        return [(hidden - candidate) * update + candidate]

    return _recur(step, linear(x, input_weight, input_bias), [hidden], lengths, reverse)


@composite
@in_float32
def lstm(
    x: Value,
    hidden: Value,
    cell: Value,
    input_weight: Value,
    hidden_weight: Value,
    input_bias: Value | None = None,
    hidden_bias: Value | None = None,
    lengths: Value | None = None,
    projection: Value | None = None,
    *,
    reverse: bool = False,
) -> tuple[Value, ...]:
    """The gates are input, forget, candidate and output."""

    def step(inputs: Value, hidden: Value, cell: Value) -> list[Value]:
        admit, forget, candidate, emit = _gates(
            inputs + linear(hidden, hidden_weight, hidden_bias), 4
        )
        cell = sigmoid(forget) * cell + sigmoid(admit) * el.tanh(candidate)
        hidden = sigmoid(emit) * el.tanh(cell)
        return [hidden if projection is None else linear(hidden, projection), cell]

    return _recur(step, linear(x, input_weight, input_bias), [hidden, cell], lengths, reverse)


def stack_layers(
    op: Callable[..., tuple[Value, ...]],
    x: Value,
    states: Sequence[Value],
    weights: Sequence[Sequence[Value | None]],
    directions: int,
    dropout: float = 0,
) -> tuple[Value, ...]:
    """Stacked, and perhaps bidirectional, layers of `op`.

    Each state is [layers * directions, batch, hidden]. `weights` holds, in that same order, the
    operands of `op` that follow its states. `dropout` is the rate between layers in training.
    """
    finals = []
    for first in range(0, len(weights), directions):
        outputs = []
        x = maybe_dropout(x, dropout) if first else x
        for index in range(first, first + directions):
            initial = [sh.select(state, 0, index) for state in states]
            output, *final = op(x, *initial, *weights[index], reverse=index > first)
            outputs.append(output)
            finals.append(final)
        x = sh.concat(outputs, axis=-1)
    return x, *(sh.stack(state) for state in zip(*finals, strict=True))


def _gates(x: Value, count: int) -> list[Value]:
    return sh.split(x, [x.shape[-1] // count] * count, -1)


def _recur(
    step: Callable[..., list[Value]],
    inputs: Value,
    states: list[Value],
    lengths: Value | None,
    reverse: bool,
) -> tuple[Value, ...]:
    """`inputs` has been projected for all steps at once. The first state is also the output."""

    def advance(old: Values, row: Values) -> tuple[list[Value], list[Value]]:
        new = step(row[0], *old)
        if lengths is None:
            return new, new[:1]
        kept = [el.where(row[1], after, before) for after, before in zip(new, old, strict=True)]
        return kept, [el.where(row[1], new[0], 0)]

    rows = [inputs]
    if lengths is not None:
        limits = sh.unsqueeze(el.cast(lengths, dtype="int64"), 1)
        rows.append(positions(inputs.shape, 0) < limits)
    last, outputs = scan_over(advance, states, rows, reverse)
    return *outputs, *last
