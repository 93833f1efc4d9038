"""What rules of several families do to their operands and settings."""

from __future__ import annotations

from collections.abc import Sequence

from crossfx.ir import dims, dtypes
from crossfx.ir.dims import Dim
from crossfx.porting.syntax.terms import Defaulted, Term, Var, expr, term
from crossfx.porting.targets.base import LayerWeight, Target

Operand = Var | dtypes.Scalar | dims.SymDim
Widths = Sequence[tuple[Dim, Dim]]
TRAINING = expr("self.training")


def dtype_among(*operands: Operand) -> str:
    return next(operand.dtype for operand in operands if isinstance(operand, Var))


def operand(target: Target, x: Operand, dtype: str) -> Term:
    return x if isinstance(x, Var) else target.number(x, dtype)


def as_tensor(target: Target, x: Operand, dtype: str) -> Term:
    return x if isinstance(x, Var) else target.full((), x, dtype)


def as_index(target: Target, index: Var) -> Term:
    return index if index.dtype == "int64" else target.cast(index, "int64")


def per_axis(values: Sequence[object], hint: str = "") -> Term:
    """One number if all the axes have the same."""
    return term(values[0], hint) if len(set(values)) == 1 else term(tuple(values), hint)


def ranked(target: Target, function: str, layer: str, rank: int) -> tuple[str, str]:
    return f"F.{function}{rank}d", f"nn.{layer}{rank}{target.suffix}"


def rounded(number: float) -> float:
    """Without the digits that a trip through float32 has added."""
    return float(f"{number:.7g}")


def stored(**weights: Var | LayerWeight | None) -> dict[str, LayerWeight]:
    return {
        name: weight if isinstance(weight, LayerWeight) else LayerWeight(weight)
        for name, weight in weights.items()
        if weight is not None
    }


def padded(target: Target, x: Var, padding: Widths, value: float = 0) -> Term:
    """`x`, with `padding` on its last axes."""
    widths = [(0, 0)] * (x.ndim - len(padding)) + list(padding)
    return target.expression("pad", x, widths=widths, value=value)


def paddle_attr(weight: Var | None) -> Defaulted:
    """The ``weight_attr`` or ``bias_attr`` of a layer."""
    return Defaulted(False if weight is None else None, None)


def narrowed(target: Target, value: Term, x: Var) -> Term:
    """Both frameworks accumulate small integers in int64."""
    return value if x.dtype in (*dtypes.FLOATS, "int64") else target.cast(value, x.dtype)
