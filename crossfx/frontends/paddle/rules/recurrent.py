"""Recurrent layers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from crossfx.errors import EVAL_REMEDY, Unsupported
from crossfx.frontends.paddle.rules.table import KERNELS
from crossfx.ir import ops
from crossfx.ir.canonical.builder import Value

_CELLS: dict[str, Callable[..., tuple[Value, ...]]] = {
    "LSTM": ops.lstm,
    "GRU": ops.gru,
    "RNN_TANH": functools.partial(ops.rnn, activation="tanh"),
    "RNN_RELU": functools.partial(ops.rnn, activation="relu"),
}


@KERNELS.rule()
def rnn(
    x: Value,
    pre_state: Sequence[Value],
    weight_list: Sequence[Value],
    sequence_length: Value | None,
    _dropout_state_in: object,
    dropout_prob: float,
    is_bidirec: bool,
    _input_size: int,
    _hidden_size: int,
    num_layers: int,
    mode: str,
    _seed: int,
    is_test: bool,
) -> tuple[Value, Value, list[Value]]:
    """`weight_list` has each cell's two matrices, and after all of those each cell's two biases."""
    if dropout_prob and not is_test and num_layers > 1:
        raise Unsupported("its dropout is random in training mode", EVAL_REMEDY)
    matrices, biases = weight_list[: len(weight_list) // 2], weight_list[len(weight_list) // 2 :]
    weights = [
        [*matrices[first : first + 2], *biases[first : first + 2], sequence_length]
        for first in range(0, len(matrices), 2)
    ]
    output, *states = ops.stack_layers(
        _CELLS[mode], x, pre_state, weights, 1 + is_bidirec, dropout_prob
    )
    # The second result is the mask of the last dropout, which is empty in eval mode.
    return output, ops.full(shape=(0,) if is_test else output.shape, value=1, dtype="uint8"), states
