"""Calls the rule for an ATen op on the values of fake tensors."""

from __future__ import annotations

import functools
from typing import Any

import torch

from crossfx.errors import Unsupported
from crossfx.frontends.common import scalars
from crossfx.frontends.common.rules import Rule
from crossfx.frontends.torch.fake import numbers
from crossfx.frontends.torch.fake.layout import Result
from crossfx.frontends.torch.fake.tensor import Fake
from crossfx.frontends.torch.internals import OpOverload
from crossfx.frontends.torch.rules.complex_numbers import complex_rule
from crossfx.frontends.torch.rules.operands import ComputedScalar
from crossfx.frontends.torch.rules.table import rule_for
from crossfx.ir import dtypes, nest
from crossfx.ir.canonical.builder import Value
from crossfx.ir.canonical.mutation import Cell
from crossfx.ir.dims import SymDim
from crossfx.ir.nest import Arguments, Keywords
from crossfx.ir.ops import Complex


def bind(op: OpOverload, args: Arguments, kwargs: Keywords) -> dict[str, Any]:
    """The arguments that were given, by their names in the schema."""
    return dict(zip(_schema(op)[0], args, strict=False)) | kwargs


def apply_rule(op: OpOverload, rule: Rule, arguments: Keywords, results: list[Result]) -> list[Any]:
    """A cell for each of `results`, or None where the rule gives no value."""
    layouts = [*(f.example for f in nest.leaves(arguments, Fake)), *(r.layout for r in results)]
    for name in (dtypes.name_of(layout.dtype.to_real()) for layout in layouts):
        if name not in dtypes.ALL:
            raise Unsupported(f"{name} is not supported")
    if any(layout.dtype.is_complex for layout in layouts):
        rule = complex_rule(op.overloadpacket.__name__, rule)
    given = {
        name: nest.map_leaves(functools.partial(_convert, rule, name), value)
        for name, value in arguments.items()
    }
    dtype = dtypes.name_of(results[0].layout.dtype.to_real())

    def call(**replaced: Value | Complex) -> Any:
        result = rule.apply(given | replaced, _schema(op)[1] | {"result_dtype": dtype})
        if not isinstance(result, Complex):
            return result
        return result.pairs() if results[0].layout.dtype.is_complex else result.as_real(dtype)

    if results[0].aliases_first_argument:
        name, whole = next(iter(arguments.items()))
        return [whole.cell.view(lambda value: call(**{name: _tensor(whole, value)}))]
    return [None if value is None else Cell(value) for value in nest.leaves(call())]


def with_sizes(op: OpOverload, args: Arguments, kwargs: Keywords) -> tuple[Arguments, Keywords]:
    """Where the op takes a size, a tensor's element becomes a size that depends on data."""
    rule = rule_for(op)
    sizes = [a.name for a in op._schema.arguments if "SymInt" in str(a.real_type)]

    def resolve(name: str, number: torch.SymInt) -> object:
        is_size = rule.admits(name, SymDim) if rule else name in sizes
        if not is_size or (rule and rule.admits(name, ComputedScalar)):
            return number
        return numbers.to_symint(scalars.with_sizes(numbers.from_symint(number)))

    arguments = {
        name: nest.map_leaves(functools.partial(resolve, name), value, torch.SymInt)
        for name, value in bind(op, args, kwargs).items()
    }
    return tuple(arguments.values())[: len(args)], {name: arguments[name] for name in kwargs}


def refuse_needed_data(op: OpOverload, arguments: Keywords) -> None:
    """A tensor's element may be an operand or a size, but not a setting."""
    rule = rule_for(op)
    for name, value in arguments.items():
        for number in map(numbers.from_symint, nest.leaves(value, numbers.SymNumber)):
            if scalars.items_in(number) and not (rule and rule.admits(name, ComputedScalar)):
                scalars.specialise(number)


@functools.cache
def _schema(op: OpOverload) -> tuple[list[str], dict[str, Any]]:
    arguments = op._schema.arguments
    defaults = {a.name: a.default_value for a in arguments if a.has_default_value()}
    return [argument.name for argument in arguments], defaults


def _tensor(fake: Fake, value: Value) -> Value | Complex:
    return Complex.from_pairs(value) if fake.example.dtype.is_complex else value


def _convert(rule: Rule, name: str, leaf: object) -> Any:
    """A number stays symbolic where the type of the rule's parameter allows that."""
    if isinstance(leaf, Fake):
        return _tensor(leaf, leaf.cell.read())
    if isinstance(leaf, torch.dtype):
        return dtypes.name_of(leaf)
    number = numbers.from_symint(leaf)
    if number is leaf:
        return leaf
    if isinstance(number, SymDim) and rule.admits(name, SymDim):
        return number
    if isinstance(number, scalars.ScalarExpr | scalars.TensorItem) and rule.admits(
        name, ComputedScalar
    ):
        return ComputedScalar(scalars.as_value(number).node)
    return scalars.specialise(number)
