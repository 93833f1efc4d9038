"""Ops that work element by element, with NumPy's broadcasting.

Tensor operands share one dtype. Python scalars and dims take that dtype, except that float16 and
bfloat16 compute in float32, scalars included, and round once. NaN always propagates.
"""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from crossfx.ir import dims, dtypes
from crossfx.ir.canonical.builder import OPERATORS, Value
from crossfx.ir.canonical.op import (
    P,
    Primitive,
    composite,
    in_float32,
    primitive,
    register,
    require,
)
from crossfx.ir.dims import Dim, Shape, SymDim
from crossfx.ir.dtypes import ALL, BITS, FLOATS, INTEGERS, NUMBERS, Scalar
from crossfx.ir.nest import Arguments, Function, Keywords
from crossfx.ir.specs import Shaped, TensorSpec

Operand = Value | Scalar | SymDim


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's rule. Only a literal 1 stretches; other sizes must be equal, perhaps by a guard."""
    rank = max(map(len, shapes), default=0)
    result: list[Dim] = []
    for sizes in zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes), strict=True):
        fixed = [size for size in sizes if size != 1]
        if len(set(fixed)) > 1:
            fixed.sort(key=lambda size: (isinstance(size, SymDim), len(str(size))))
            require(
                all(dims.equal(fixed[0], size) for size in fixed), "the shapes do not broadcast"
            )
        result.append(fixed[0] if fixed else 1)
    return tuple(result)


def common_dtype(operands: Sequence[Any], allowed: Sequence[str] | None = None) -> str:
    """The one dtype of the tensors among `operands`."""
    found = {x.dtype for x in operands if isinstance(x, TensorSpec | Value)}
    require(len(found) == 1, "the operands need to be tensors of one dtype")
    dtype = found.pop()
    require(allowed is None or dtype in allowed, f"{dtype} is not supported")
    return dtype


@attrs.frozen(eq=False, repr=False)
class Elementwise(Primitive[P, Value]):
    """The first `conditions` operands are boolean, and take no part in the common dtype."""

    conditions: int = 0

    def _bind(
        self, operands: Sequence[Any], attributes: Mapping[str, Any]
    ) -> tuple[Arguments, Keywords]:
        self.signature.bind(*operands, **attributes)
        conditions, values = operands[: self.conditions], operands[self.conditions :]
        dtype = common_dtype(values, ALL)
        return (*conditions, *(_as_operand(x, dtype) for x in values)), {}


def _as_operand(x: Any, dtype: str) -> Any:
    if isinstance(x, Value | SymDim):
        return x
    require(isinstance(x, Scalar | np.number | np.bool_), f"{x!r} is not a tensor or a real number")
    is_exact = dtype in FLOATS or (math.isfinite(x) and x == int(x))
    require(is_exact, f"{x} cannot be {dtype}; cast the tensor first")
    return dtypes.coerce(x, dtype)


def _elementwise(
    name: str,
    function: Function,
    allowed: Sequence[str],
    parameters: str,
    result: str | None = None,
    conditions: int = 0,
) -> Elementwise:
    def rule(*operands: object) -> TensorSpec:
        dtype = common_dtype(operands[conditions:], allowed)
        if conditions:
            common_dtype(operands[:conditions], ["bool"])
        shape = broadcast_shapes(*(x.shape for x in operands if isinstance(x, TensorSpec)))
        return TensorSpec(shape, result or dtype)

    def numpy(*operands: object) -> Any:
        values = operands[conditions:]
        dtype = dtypes.widened(next(x.dtype.name for x in values if isinstance(x, np.ndarray)))
        return function(*operands[:conditions], *(np.asarray(x).astype(dtype) for x in values))

    kind = inspect.Parameter.POSITIONAL_ONLY
    signature = inspect.Signature([inspect.Parameter(p, kind) for p in parameters.split()])
    return register(Elementwise(name, "elementwise", signature, rule, numpy, None, conditions))


def _unary(
    name: str, function: Callable[..., object], allowed: Sequence[str]
) -> Elementwise[[Value]]:
    return _elementwise(name, function, allowed, "x")


def _binary(
    name: str, function: Callable[..., object], allowed: Sequence[str], result: str | None = None
) -> Elementwise[[Operand, Operand]]:
    return _elementwise(name, function, allowed, "x y", result)


def _erf(x: np.ndarray) -> np.ndarray:
    import scipy.special  # Slow to import, and seldom needed.

    return scipy.special.erf(x)


def _power(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if x.dtype.kind == "f":
        return np.power(x, y)
    # A negative power of an integer truncates to 0, unless the base is 1 or -1.
    return np.where((y < 0) & (np.abs(x) != 1), 0, np.power(x, np.where(y < 0, y & 1, y)))


def _trunc_divide(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return (x - np.fmod(x, y)) // y


exp = _unary("exp", np.exp, FLOATS)
expm1 = _unary("expm1", np.expm1, FLOATS)
log = _unary("log", np.log, FLOATS)
log1p = _unary("log1p", np.log1p, FLOATS)
sqrt = _unary("sqrt", np.sqrt, FLOATS)
sin = _unary("sin", np.sin, FLOATS)
cos = _unary("cos", np.cos, FLOATS)
tan = _unary("tan", np.tan, FLOATS)
asin = _unary("asin", np.arcsin, FLOATS)
acos = _unary("acos", np.arccos, FLOATS)
atan = _unary("atan", np.arctan, FLOATS)
sinh = _unary("sinh", np.sinh, FLOATS)
cosh = _unary("cosh", np.cosh, FLOATS)
tanh = _unary("tanh", np.tanh, FLOATS)
asinh = _unary("asinh", np.arcsinh, FLOATS)
acosh = _unary("acosh", np.arccosh, FLOATS)
atanh = _unary("atanh", np.arctanh, FLOATS)
erf = _unary("erf", _erf, FLOATS)
floor = _unary("floor", np.floor, FLOATS)
ceil = _unary("ceil", np.ceil, FLOATS)
trunc = _unary("trunc", np.trunc, FLOATS)
round_ = _unary("round", np.rint, FLOATS)  # Ties go to the even neighbour.
abs_ = _unary("abs", np.abs, NUMBERS)
negative = _unary("negative", np.negative, NUMBERS)
bitwise_not = _unary("bitwise_not", np.invert, BITS)

add = _binary("add", np.add, NUMBERS)
subtract = _binary("subtract", np.subtract, NUMBERS)
multiply = _binary("multiply", np.multiply, NUMBERS)
divide = _binary("divide", np.divide, FLOATS)
# An integer divisor of 0 gives 0 in these two. `indexing.nonzero_divisor` makes it an error.
trunc_divide = _binary("trunc_divide", _trunc_divide, INTEGERS)
fmod = _binary("fmod", np.fmod, NUMBERS)
power = _binary("power", _power, NUMBERS)
atan2 = _binary("atan2", np.arctan2, FLOATS)
maximum = _binary("maximum", np.maximum, ALL)
minimum = _binary("minimum", np.minimum, ALL)
bitwise_and = _binary("bitwise_and", np.bitwise_and, BITS)
bitwise_or = _binary("bitwise_or", np.bitwise_or, BITS)
bitwise_xor = _binary("bitwise_xor", np.bitwise_xor, BITS)
# A count that is negative, or not below the width, shifts every bit out.
shift_left = _binary("shift_left", np.left_shift, INTEGERS)
shift_right = _binary("shift_right", np.right_shift, INTEGERS)

equal = _binary("equal", np.equal, ALL, "bool")
not_equal = _binary("not_equal", np.not_equal, ALL, "bool")
less = _binary("less", np.less, ALL, "bool")
less_equal = _binary("less_equal", np.less_equal, ALL, "bool")
greater = _binary("greater", np.greater, ALL, "bool")
greater_equal = _binary("greater_equal", np.greater_equal, ALL, "bool")
where: Elementwise[[Value, Operand, Operand]] = _elementwise(
    "where", np.where, ALL, "condition x y", conditions=1
)

OPERATORS.update(
    {
        operator.add: add,
        operator.sub: subtract,
        operator.mul: multiply,
        operator.truediv: divide,
        operator.pow: power,
        operator.neg: negative,
        operator.abs: abs_,
        operator.invert: bitwise_not,
        operator.and_: bitwise_and,
        operator.or_: bitwise_or,
        operator.xor: bitwise_xor,
        operator.lshift: shift_left,
        operator.rshift: shift_right,
        operator.eq: equal,
        operator.ne: not_equal,
        operator.lt: less,
        operator.le: less_equal,
        operator.gt: greater,
        operator.ge: greater_equal,
    }
)


def unchanged(spec: TensorSpec, x: Value, *others: object, **attributes: object) -> Value | None:
    """The simplification of an op that does nothing when its result has its operand's spec."""
    return x if spec == x.spec else None


def _cast(x: np.ndarray, *, dtype: str) -> np.ndarray:
    if x.dtype.name in FLOATS and dtype in ("uint8", "int8", "int16"):
        x = x.astype("int64")
    return x.astype(dtypes.to_numpy(dtype))


@primitive(_cast, unchanged)
def cast(x: Shaped, *, dtype: str) -> TensorSpec:
    """Floats truncate toward zero, and then wrap around into a narrow integer type."""
    require(
        x.dtype == dtype or (x.dtype in ALL and dtype in ALL), f"a cast to {dtype} is not supported"
    )
    return TensorSpec(x.shape, dtype)


@primitive(lambda x, *, dtype: x.view(dtypes.to_numpy(dtype)), unchanged)
def bitcast(x: Shaped, *, dtype: str) -> TensorSpec:
    require(x.dtype in NUMBERS and dtype in NUMBERS, f"a bitcast to {dtype} is not supported")
    widths = {dtypes.to_numpy(name).itemsize for name in (x.dtype, dtype)}
    require(len(widths) == 1, f"{dtype} has another width")
    return TensorSpec(x.shape, dtype)


@composite
@in_float32
def rsqrt(x: Value) -> Value:
    return 1 / sqrt(x)


@composite
def clip(x: Value, *, low: Scalar | None = None, high: Scalar | None = None) -> Value:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


@composite
def sign(x: Value) -> Value:
    """-1, 0 or 1. NaN gives 0."""
    if x.dtype == "bool":
        return x
    return cast(x > 0, dtype=x.dtype) - cast(x < 0, dtype=x.dtype)


@composite
def signbit(x: Value) -> Value:
    if x.dtype not in FLOATS:
        return x < 0
    return bitcast(x, dtype=f"int{8 * dtypes.to_numpy(x.dtype).itemsize}") < 0


@composite
def copysign(x: Value, y: Value) -> Value:
    return where(signbit(y), -abs(x), abs(x))


def isnan(x: Value) -> Value:
    return not_equal(x, x)


def isinf(x: Value) -> Value:
    return abs(x) == math.inf if x.dtype in FLOATS else isnan(x)


def isfinite(x: Value) -> Value:
    return abs(x) < math.inf if x.dtype in FLOATS else equal(x, x)


def logarithm(x: Value, base: int) -> Value:
    """A whole number for a power of `base`, which a quotient of logarithms alone would miss."""
    quotient = log(cast(x, dtype="float64")) / math.log(base)
    if x.dtype != "float64":
        return cast(quotient, dtype=x.dtype)
    whole = round_(quotient)
    return where(power(base, whole) == x, whole, quotient)


def fmax(x: Value, y: Value) -> Value:
    """`maximum`, passing over NaN."""
    return where(isnan(x), y, where(isnan(y), x, maximum(x, y)))


def fmin(x: Value, y: Value) -> Value:
    return where(isnan(x), y, where(isnan(y), x, minimum(x, y)))


def angle(x: Value) -> Value:
    """Of a real number, in the complex plane."""
    return where(isnan(x), x, cast(x < 0, dtype=x.dtype) * math.pi)


@composite
@in_float32
def remainder(x: Value, y: Value) -> Value:
    """Python's ``%``: the result has the sign of `y`."""
    rest = fmod(x, y)
    return where(_rounded_up(rest, y), rest + y, rest)


@composite
@in_float32
def floor_divide(x: Value, y: Value) -> Value:
    """Python's ``//``, which for floats is not quite ``floor(x / y)``."""
    rest = fmod(x, y)
    borrow = cast(_rounded_up(rest, y), dtype=x.dtype)
    if x.dtype in INTEGERS:
        return trunc_divide(x, y) - borrow
    quotient = (x - rest) / y - borrow
    whole = floor(quotient)
    return where(y == 0, x / y, where(quotient - whole > 0.5, whole + 1, whole))


def _rounded_up(rest: Value, divisor: Value) -> Value:
    return (rest != 0) & ((rest < 0) != (divisor < 0))
