"""Recurrent layers."""

from __future__ import annotations

from collections.abc import Sequence

from crossfx.porting.syntax.terms import Defaulted, Term, Var, call, expr, term
from crossfx.porting.targets.base import Layer, LayerWeight, Target
from crossfx.porting.targets.rules.operands import stored
from crossfx.porting.targets.rules.table import SHARED

CELL_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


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
    for position, parts in enumerate(cells):
        level, direction = divmod(position, directions)
        own = stored(**dict(zip(CELL_WEIGHTS, parts, strict=True)))
        if target.name == "paddle":
            # Without biases its kernel crashes, so it gets zeros that are never trained.
            matrix = own["weight_hh"].var
            zeros = LayerWeight(matrix, shape=matrix.shape[:1], is_zero=True)
            own = {name: own.get(name, zeros) for name in CELL_WEIGHTS}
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
        _class(target, kind),
        term(x.shape[-1], "input_size"),
        term(weights["weight_hh_l0"].var.shape[1], "hidden_size"),
        num_layers=Defaulted(len(cells) // directions, 1),
        **_activation(target, kind),
        **settings,
        dropout=Defaulted(dropout, 0.0),
    )
    pattern = "{}, ({}, {})" if kind == "lstm" else ""
    return Layer(
        constructor, _inputs(x, states), weights | twice, is_required=True, pattern=pattern
    )


@SHARED.layer()
def cell(
    target: Target, x: Var, states: Sequence[Var], weights: Sequence[Var], *, kind: str
) -> Layer:
    """Torch's give the new states, and Paddle's the output and then those."""
    sizes = term(x.shape[-1], "input_size"), term(weights[1].shape[1], "hidden_size")
    return Layer(
        call(f"{_class(target, kind)}Cell", *sizes, **_activation(target, kind)),
        _inputs(x, states),
        stored(**dict(zip(CELL_WEIGHTS, weights, strict=True))),
        lambda value: value if target.name == "torch" else expr("{}[1]", value),
        is_required=True,
    )


def _class(target: Target, kind: str) -> str:
    return f"nn.{kind.upper()}" if kind in ("lstm", "gru") else target.word("nn.RNN")


def _activation(target: Target, kind: str) -> dict[str, object]:
    return {target.word("nonlinearity"): "relu"} if kind == "relu" else {}


def _inputs(x: Var, states: Sequence[Var]) -> tuple[Term, ...]:
    return (x, term(tuple(states))) if len(states) == 2 else (x, *states)
