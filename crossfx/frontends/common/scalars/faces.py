"""The objects that pass for an int or a float in Python, while their value is symbolic."""

from __future__ import annotations

import math
import operator
import sys
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from crossfx.errors import InputError
from crossfx.frontends.common import scalars
from crossfx.frontends.common.location import TraceLocation
from crossfx.frontends.common.scalars import Number, text
from crossfx.ir import dims
from crossfx.ir.dims import Condition
from crossfx.ir.nest import Function

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_RELATIONS = dict(zip(("==", "!=", "<", "<=", ">", ">="), scalars.COMPARISONS, strict=True))
_NEGATED = dict(zip(_RELATIONS, ("!=", "==", ">=", ">", "<=", "<"), strict=True))
_UFUNCS: dict[np.ufunc, Function] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.true_divide: operator.truediv,
    np.floor_divide: operator.floordiv,
}


class TrackedNumber:
    """A number whose arithmetic is followed. Each frontend says in `derive` what a result is."""

    number: Number

    def derive(self, function: Function, operands: tuple[Any, ...], result: Number) -> Any:
        """What ``function(*operands)`` gives, whose value is `result`."""
        raise NotImplementedError

    def decide(self, function: Function, operands: tuple[Any, ...], truth: Number) -> bool:
        """What a comparison gives."""
        return scalars.specialise(truth)

    def operate(self, function: Function, *operands: Any) -> Any:
        values = [self.unwrap(operand) for operand in operands]
        if any(isinstance(value, np.generic | complex) for value in values):
            return function(*map(scalars.specialise, values))
        if not all(isinstance(value, Number) for value in values):
            return NotImplemented
        result = scalars.apply(function, *values)
        is_truth = scalars.kind_of(result) is bool
        return (self.decide if is_truth else self.derive)(function, operands, result)

    def unwrap(self, operand: object) -> object:
        if isinstance(operand, TrackedNumber):
            return operand.number
        return operand.item() if isinstance(operand, np.integer | np.float64) else operand

    def __divmod__(self, other: object) -> tuple[Any, Any]:
        return operator.floordiv(self, other), operator.mod(self, other)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        value = scalars.specialise(self.number)
        return type(value), (value,)


class SymbolicNumber(TrackedNumber):
    """Whatever needs the plain number gets the example's, under a guard."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return scalars.kind_of(self.number)

    def __bool__(self) -> bool:
        return self.operate(operator.ne, self, 0)

    def __int__(self) -> int:
        return scalars.specialise(scalars.apply(math.trunc, self.number))

    def __index__(self) -> int:
        return operator.index(scalars.specialise(self.number))

    def __float__(self) -> float:
        return float(scalars.specialise(self.number))

    def __hash__(self) -> int:
        # A key may outlive the trace, in a cache, and must still compare then.
        self.number = scalars.specialise(self.number)
        return hash(self.number)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or (not hasattr(int, name) and not hasattr(float, name)):
            raise AttributeError(name)
        return getattr(scalars.specialise(self.number), name)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        values = [self.unwrap(operand) for operand in inputs]
        is_plain_call = method == "__call__" and not options and ufunc in _UFUNCS
        if is_plain_call and all(isinstance(value, Number) for value in values):
            return self.operate(_UFUNCS[ufunc], *inputs)
        return getattr(ufunc, method)(*map(scalars.specialise, values), **options)

    def __format__(self, format_spec: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        is_size = isinstance(self.number, dims.SymDim)
        return str(self.number) if is_size else f"<traced {self.__class__.__name__}>"


class ModelNumber(SymbolicNumber):
    """A symbolic number in the hands of the model's own code, which leaves no other record."""

    # Its `record_effect` adds a call that gives no result to the written graph.
    tracer: Any

    def decide(self, function: Function, operands: tuple[Any, ...], truth: Number) -> bool:
        """A branch on data is refused, unless one way is so much the usual one that it is taken.

        That is where a selection is not empty, or where two have the same size. Each run checks it.
        """
        if not isinstance(truth, Condition) or truth.prove() is not None:
            return scalars.specialise(truth)
        if not dims.is_data_dependent(truth):
            dims.ShapeEnv.current(truth).branches |= {truth if truth else truth.negated()}
            return bool(truth)
        not_empty = {name: dims.symbol(name) + 1 for name in dims.data_symbols(truth)}
        verdict = truth.substituted(not_empty).prove()
        are_selections = all(map(dims.is_data_dependent, (truth.left, truth.right)))
        if verdict is None and are_selections and truth.relation in ("==", "!="):
            verdict = truth.relation == "=="
        if verdict is None:
            scalars.refuse(f"a Python branch asks whether {truth}, which depends on the data")
        dims.expect(truth if verdict else truth.negated())
        relation = next(name for name, known in _RELATIONS.items() if known is function)
        relation = relation if verdict else _NEGATED[relation]
        self.tracer.record_effect(assert_size, (operands[0], relation, operands[1]))
        return verdict

    def __array__(self, dtype: DTypeLike | None = None, copy: object = None) -> np.ndarray:
        return np.array(scalars.specialise(self.number), dtype)

    def __hash__(self) -> int:
        # einops goes without its cache for a size that has no hash, and computes the same.
        if sys._getframe(1).f_globals.get("__package__") == "einops":
            raise TypeError("a size that varies has no hash")
        return super().__hash__()

    def __repr__(self) -> str:
        return self.__format__("")

    __str__ = __repr__

    def __format__(self, format_spec: str) -> str:
        place = TraceLocation.current()
        if place is not None and text.may_decide(place):
            return format(scalars.specialise(self.number), format_spec)
        if format_spec and place is not None and not scalars.depends_on_data(self.number):
            return format(scalars.example(self.number), format_spec)
        return super().__repr__()


def assert_size(left: Any, relation: str, right: Any) -> None:
    """In a written graph: the way that a branch on a data-dependent size was traced."""
    if not _RELATIONS[relation](left, right):
        raise InputError(
            f"the model was traced for a selection whose size is {relation} {right}, and here it "
            f"is {left}. Run the model eagerly on such inputs, or branch with cond."
        )


def _operator(function: Function, is_reflected: bool = False) -> Function:
    def method(self: TrackedNumber, *others: Any) -> Any:
        return self.operate(function, *((*others, self) if is_reflected else (self, *others)))

    return method


def _specialising(name: str) -> Function:
    def method(self: SymbolicNumber, *others: object) -> Any:
        plain = [scalars.specialise(self.unwrap(operand)) for operand in (self, *others)]
        return getattr(plain[0], name)(*plain[1:])

    return method


def _install_operators() -> None:
    for name in _ARITHMETIC:
        setattr(TrackedNumber, f"__{name}__", _operator(getattr(operator, name)))
        setattr(TrackedNumber, f"__r{name}__", _operator(getattr(operator, name), True))
    unary: list[Function] = [
        operator.neg,
        operator.pos,
        operator.abs,
        round,
        math.floor,
        math.ceil,
        math.trunc,
    ]
    for function in unary:
        setattr(TrackedNumber, f"__{function.__name__}__", _operator(function))
    for function in scalars.COMPARISONS:
        setattr(SymbolicNumber, f"__{function.__name__}__", _operator(function))
    bitwise = ("and", "or", "xor", "lshift", "rshift")
    for name in (*bitwise, *(f"r{name}" for name in bitwise), "invert", "rdivmod"):
        setattr(SymbolicNumber, f"__{name}__", _specialising(f"__{name}__"))


_install_operators()
