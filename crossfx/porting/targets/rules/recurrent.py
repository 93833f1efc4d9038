"""Recurrent layers."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from crossfx.porting.syntax.terms import (
    Defaulted,
    Term,
    Var,
    call,
    term,
)
from crossfx.porting.targets.base import Layer, LayerWeight, Target
from crossfx.porting.targets.rules.operands import (
    paddle_attr,
    stored,
)
from crossfx.porting.targets.rules.table import PADDLE, TORCH


@attrs.frozen
class Recurrence:
    """What the recurrent layers of both frameworks have in common."""

    sizes: tuple[Term, Term]
    inputs: tuple[Term, ...]
    weights: dict[str, LayerWeight]
    pattern: str


def recurrence(
    x: Var, states: Sequence[Var], cells: Sequence[Sequence[Var | None]], kind: str, directions: int
) -> Recurrence:
    weights: dict[str, LayerWeight] = {}
    for position, cell in enumerate(cells):
        suffix = f"l{position // directions}{'_reverse' * (position % directions)}"
        names = (f"{name}_{suffix}" for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"))
        weights |= stored(**dict(zip(names, cell, strict=True)))
    hidden_size = weights["weight_hh_l0"].var.shape[1]
    initial = [term(tuple(states))] if len(states) == 2 else states
    return Recurrence(
        (term(x.shape[-1], "input_size"), term(hidden_size, "hidden_size")),
        (x, *initial),
        weights,
        "{}, ({}, {})" if kind == "lstm" else "",
    )


@TORCH.layer()
def torch_recurrent(
    target: Target,
    x: Var,
    states: Sequence[Var],
    cells: Sequence[Sequence[Var | None]],
    *,
    kind: str,
    directions: int,
    batch_first: bool,
    dropout: float,
) -> Layer:
    found = recurrence(x, states, cells, kind, directions)
    constructor = call(
        f"nn.{kind.upper()}" if kind in ("lstm", "gru") else "nn.RNN",
        *found.sizes,
        num_layers=Defaulted(len(cells) // directions, 1),
        **({"nonlinearity": "relu"} if kind == "relu" else {}),
        **target.has_bias(cells[0][2]),
        batch_first=Defaulted(batch_first, False),
        dropout=Defaulted(dropout, 0.0),
        bidirectional=Defaulted(directions == 2, False),
    )
    return Layer(constructor, found.inputs, found.weights, is_required=True, pattern=found.pattern)


@PADDLE.layer()
def paddle_recurrent(
    target: Target,
    x: Var,
    states: Sequence[Var],
    cells: Sequence[Sequence[Var | None]],
    *,
    kind: str,
    directions: int,
    batch_first: bool,
    dropout: float,
) -> Layer:
    found = recurrence(x, states, cells, kind, directions)
    constructor = call(
        f"nn.{kind.upper()}" if kind in ("lstm", "gru") else "nn.SimpleRNN",
        *found.sizes,
        num_layers=Defaulted(len(cells) // directions, 1),
        direction=Defaulted("bidirect" if directions == 2 else "forward", "forward"),
        time_major=Defaulted(not batch_first, False),
        dropout=Defaulted(dropout, 0.0),
        **({"activation": "relu"} if kind == "relu" else {}),
        bias_ih_attr=paddle_attr(cells[0][2]),
        bias_hh_attr=paddle_attr(cells[0][3]),
    )
    # A checkpoint has each weight twice: under the layer, and under its cell.
    weights = dict(found.weights)
    for name, weight in found.weights.items():
        stem, _, place = name.partition("_l")
        depth, _, reverse = place.partition("_")
        cell = "cell" if directions == 1 else "cell_bw" if reverse else "cell_fw"
        weights[f"{depth}.{cell}.{stem}"] = weight
    return Layer(constructor, found.inputs, weights, is_required=True, pattern=found.pattern)
