"""Recurrent layers."""

from __future__ import annotations

from collections.abc import Sequence

from crossfx.porting.syntax.terms import Defaulted, Var, call, term
from crossfx.porting.targets.base import Layer, LayerWeight, Target
from crossfx.porting.targets.rules.operands import stored
from crossfx.porting.targets.rules.table import SHARED

_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


@SHARED.layer()
def recurrent(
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
    """`cells` has the two matrices and the two biases of each direction of each level."""
    weights, twice = dict[str, LayerWeight](), dict[str, LayerWeight]()
    for position, cell in enumerate(cells):
        level, direction = divmod(position, directions)
        own = stored(**dict(zip(_WEIGHTS, cell, strict=True)))
        if target.name == "paddle":
            # Without biases its kernel crashes, so it gets zeros that are never trained.
            matrix = own["weight_hh"].var
            zeros = LayerWeight(matrix, shape=matrix.shape[:1], is_zero=True)
            own = {name: own.get(name, zeros) for name in _WEIGHTS}
            # Its checkpoint has each weight twice: under the layer, and under its cell.
            holder = "cell" if directions == 1 else ("cell_fw", "cell_bw")[direction]
            twice |= {f"{level}.{holder}.{name}": it for name, it in own.items()}
        weights |= {f"{name}_l{level}{'_reverse' * direction}": it for name, it in own.items()}
    if target.name == "torch":
        settings = target.has_bias(cells[0][2]) | {
            "batch_first": Defaulted(batch_first, False),
            "bidirectional": Defaulted(directions == 2, False),
        }
    else:
        settings = {
            "direction": Defaulted("bidirect" if directions == 2 else "forward", "forward"),
            "time_major": Defaulted(not batch_first, False),
        }
    constructor = call(
        f"nn.{kind.upper()}" if kind in ("lstm", "gru") else target.word("nn.RNN"),
        term(x.shape[-1], "input_size"),
        term(weights["weight_hh_l0"].var.shape[1], "hidden_size"),
        num_layers=Defaulted(len(cells) // directions, 1),
        **({target.word("nonlinearity"): "relu"} if kind == "relu" else {}),
        **settings,
        dropout=Defaulted(dropout, 0.0),
    )
    initial = [term(tuple(states))] if len(states) == 2 else states
    pattern = "{}, ({}, {})" if kind == "lstm" else ""
    return Layer(constructor, (x, *initial), weights | twice, is_required=True, pattern=pattern)
