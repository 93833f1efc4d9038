"""Operators, casts and the functions that work element by element."""

from __future__ import annotations

from crossfx.ir import dims, dtypes
from crossfx.porting.syntax.terms import Term, Var, call, expr, term
from crossfx.porting.targets.base import Spelling, Target
from crossfx.porting.targets.rules.operands import Operand, as_tensor, dtype_among, operand
from crossfx.porting.targets.rules.table import PADDLE, SHARED, TORCH

_OPERATORS = {
    "add": "{} + {}", "subtract": "{} - {}", "multiply": "{} * {}", "divide": "{} / {}",
    "power": "{} ** {}", "remainder": "{} % {}", "floor_divide": "{} // {}", "matmul": "{} @ {}",
    "equal": "{} == {}", "not_equal": "{} != {}", "less": "{} < {}", "less_equal": "{} <= {}",
    "greater": "{} > {}", "greater_equal": "{} >= {}", "negative": "-{}", "bitwise_not": "~{}",
}  # fmt: skip


# Paddle takes only tensors on both sides of these.
_BITWISE = {
    "bitwise_and": "{} & {}", "bitwise_or": "{} | {}", "bitwise_xor": "{} ^ {}",
    "shift_left": "{} << {}", "shift_right": "{} >> {}",
}  # fmt: skip


_FUNCTIONS = """exp expm1 log log1p sqrt rsqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh
atanh erf floor ceil trunc round abs sign isnan atan2 copysign"""


def _define_operator(op: str, template: str, takes_numbers: bool) -> None:
    @SHARED.function(op)
    def spell(target: Target, *operands: Operand) -> Term:
        dtype = dtype_among(*operands)
        convert = operand if takes_numbers and dtype != "bool" else as_tensor
        return expr(template, *(convert(target, x, dtype) for x in operands))


def _define_function(op: str) -> None:
    @SHARED.function(op)
    def spell(target: Target, *operands: Operand) -> Term:
        dtype = dtype_among(*operands)
        return call(f"{target.name}.{op}", *(as_tensor(target, x, dtype) for x in operands))


def _define_extreme(op: str, bound: str, logical: str) -> None:
    @SHARED.function(op)
    def spell(target: Target, x: Operand, y: Operand) -> Spelling | None:
        if dtype_among(x, y) == "bool":
            return expr(logical, as_tensor(target, x, "bool"), as_tensor(target, y, "bool"))
        if isinstance(x, Var) and isinstance(y, Var):
            return call(f"{target.name}.{op}", x, y)
        x, y = (x, y) if isinstance(x, Var) else (y, x)
        return target.expression("clip", x, **{"low": None, "high": None, bound: y})


for _op, _template in (_OPERATORS | _BITWISE).items():
    _define_operator(_op, _template, _op in _OPERATORS)
for _op in _FUNCTIONS.split():
    _define_function(_op)
_define_extreme("maximum", "low", "{} | {}")
_define_extreme("minimum", "high", "{} & {}")


@SHARED.function()
def cast(target: Target, x: Var, *, dtype: str) -> Term:
    return target.cast(x, dtype)


@SHARED.function()
def bitcast(target: Target, x: Var, *, dtype: str) -> Term:
    return call("{}.contiguous().view", x, target.dtype(dtype))


@SHARED.function()
def where(target: Target, condition: Var, x: Operand, y: Operand) -> Term:
    dtype = dtype_among(x, y)
    # A bare number would widen the result.
    convert = _as_float if dtype == "float32" else operand if dtype == "int64" else as_tensor
    return call(f"{target.name}.where", condition, *(convert(target, z, dtype) for z in (x, y)))


def _as_float(target: Target, x: Operand, dtype: str) -> Term:
    is_whole = isinstance(x, float) and abs(x) < 1e6
    if isinstance(x, dims.SymDim):
        return as_tensor(target, x, dtype)
    return term(x, "value") if is_whole else operand(target, x, dtype)


@SHARED.function()
def masked_fill(target: Target, x: Var, mask: Var, *, value: Operand) -> Spelling | None:
    if x.dtype not in ("float32", "float64", "int64", "int32") or not x.ndim:
        return where(target, mask, value, x)
    return call("{}.masked_fill", x, mask, target.number(value, x.dtype))


@SHARED.function()
def stop_gradient(target: Target, x: Var) -> Term:
    return call("{}.detach", x)


@SHARED.function()
def clip(target: Target, x: Var, *, low: Operand | None, high: Operand | None) -> Term:
    if (low, high) == (0, 6) and x.dtype in dtypes.FLOATS:
        return call("F.relu6", x)
    given = {"min": low, "max": high}
    bounds = {name: operand(target, it, x.dtype) for name, it in given.items() if it is not None}
    return call(f"{{}}.{target.word('clamp')}", x, **bounds)


@TORCH.function()
def torch_fmod(target: Target, x: Operand, y: Operand) -> Term:
    dtype = dtype_among(x, y)
    return call("torch.fmod", as_tensor(target, x, dtype), operand(target, y, dtype))


@PADDLE.function()
def paddle_fmod(target: Target, x: Operand, y: Operand) -> Term:
    return call("fmod", *(as_tensor(target, z, dtype_among(x, y)) for z in (x, y)))


@TORCH.function()
def torch_floor_divide(target: Target, x: Operand, y: Operand) -> Spelling | None:
    """For floats the operator has no backward pass."""
    if dtype_among(x, y) not in dtypes.FLOATS:
        return SHARED.functions["floor_divide"](target, x, y)
    return call("torch.div", as_tensor(target, x, dtype_among(x, y)), y, rounding_mode="floor")


@TORCH.function()
def torch_trunc_divide(target: Target, x: Operand, y: Operand) -> Term:
    dividend = as_tensor(target, x, dtype_among(x, y))
    return call("torch.div", dividend, y, rounding_mode="trunc")


@PADDLE.function()
def paddle_trunc_divide(target: Target, x: Operand, y: Operand) -> Term:
    return call("trunc_divide", *(as_tensor(target, z, dtype_among(x, y)) for z in (x, y)))
