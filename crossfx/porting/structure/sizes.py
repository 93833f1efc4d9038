"""Reads each size that varies from the shape of a tensor at hand."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import attrs

from crossfx.ir import dims
from crossfx.ir.dims import Applied, Atom, Dim, Shape, SymDim
from crossfx.porting.syntax.terms import (
    Constant,
    Statement,
    Term,
    Var,
    VaryingSize,
    call,
    expr,
    map_leaves,
)

_DIVISORS = (*range(2, 17), 32, 64)


@attrs.define(eq=False)
class _Tensor:
    """A tensor, and the variables for those of its sizes that have been asked for."""

    value: Term
    shape: Shape
    sizes: dict[int, Var] = attrs.Factory(dict)


def read_sizes(
    statements: Sequence[Statement], inputs: Iterable[tuple[Term, Shape]]
) -> tuple[list[Statement], dict[Var, SymDim]]:
    """`statements` with sizes resolved, and new parameters for those that the caller must pass."""
    reader = _Reader()
    tensors = [_Tensor(*given) for given in inputs]
    body = reader.resolve(statements, _axes(tensors, {}))
    passed = {var: dim for dim, var in reader.passed.items()}
    return [*_reading(tensors), *body()], passed


Known = dict[SymDim, tuple[_Tensor, int]]
_Later = Callable[[], list[Statement]]


class _Reader:
    def __init__(self) -> None:
        self.passed: dict[SymDim, Var] = {}

    def resolve(self, statements: Sequence[Statement], known: Known) -> _Later:
        """The result is put off: a size is read where its tensor is made, ahead of its uses."""
        parts: list[tuple[Statement, _Later, list[_Tensor]]] = []
        for statement in statements:
            value = map_leaves(functools.partial(self._resolved, known), statement.value)
            # What a loop or a branch makes may not exist after it.
            body = self.resolve(statement.body, known if statement.keyword == "with" else {**known})
            made = [_Tensor(var, var.shape) for var in statement.targets if var.spec]
            parts.append((attrs.evolve(statement, value=value), body, made))
            _axes(made, known)
        return lambda: [
            part
            for statement, body, made in parts
            for part in (attrs.evolve(statement, body=tuple(body())), *_reading(made))
        ]

    def _resolved(self, known: Known, leaf: Term) -> Term:
        if not isinstance(leaf, VaryingSize):
            return leaf
        formula = _formula(leaf.dim, known)
        if formula is None:
            return self.passed.setdefault(leaf.dim, Var(_hint(leaf.dim)))

        def variable(part: Term) -> Term:
            if not isinstance(part, VaryingSize):
                return part
            tensor, axis = known[part.dim]
            return tensor.sizes.setdefault(axis, Var(_hint(part.dim)))

        return map_leaves(variable, formula)


def _axes(tensors: Iterable[_Tensor], known: Known) -> Known:
    for tensor in tensors:
        for axis, size in enumerate(tensor.shape):
            if isinstance(size, SymDim):
                known.setdefault(size, (tensor, axis))
    return known


def _reading(tensors: Iterable[_Tensor]) -> Iterator[Statement]:
    for tensor in (tensor for tensor in tensors if tensor.sizes):
        first, end = min(tensor.sizes), max(tensor.sizes) + 1
        targets = tuple(tensor.sizes.get(axis) or Var() for axis in range(first, end))
        bounds = f"{first or ''}:{end if end < len(tensor.shape) else ''}"
        subscript = f"[{first}]" if len(targets) == 1 else f"[{bounds}]" * (bounds != ":")
        yield Statement(expr(f"{{}}.shape{subscript}", tensor.value), targets)


def _hint(dim: SymDim) -> str:
    names = dims.symbols_of(dim)
    return min(names) if len(names) == 1 and min(names).isidentifier() else "size"


def _formula(dim: Dim, known: Mapping[SymDim, object]) -> Term | None:
    """`dim` in terms of the `known` sizes, by the shortest of a few ways."""
    if isinstance(dim, int):
        return Constant(dim, "size")
    if dim in known:
        return VaryingSize(dim)
    for size in known:
        if isinstance(offset := dim - size, int):
            return expr("{} + {}" if offset > 0 else "{} - {}", size, Constant(abs(offset), "size"))
    for size, divisor in itertools.product(known, _DIVISORS):
        for template, remainder in (("{} % {}", size % divisor), ("-{} % {}", -size % divisor)):
            if remainder == dim:
                return expr(template, size, Constant(divisor, "size"))
    for size in known:
        quotient = dim // size
        rest = _formula(quotient, known) if quotient * size == dim else None
        if rest is not None:
            return expr("-{}", size) if quotient == -1 else expr("{} * {}", size, rest)
    for size, (sign, template) in itertools.product(known, ((1, "{} + {}"), (-1, "{} - {}"))):
        others = dim - sign * size
        is_part = (
            len(size.terms) > 1 and isinstance(others, SymDim) and {*others.terms} < {*dim.terms}
        )
        if is_part and (rest := _formula(others, known)):
            return expr(template, rest, size)
    return _polynomial(dim, known)


def _polynomial(dim: SymDim, known: Mapping[SymDim, object]) -> Term | None:
    total: Term | None = None
    for monomial, coefficient in sorted(dim.terms, key=lambda entry: entry[1] < 0):
        factors = [_factor(atom, known) for atom in monomial]
        if abs(coefficient) != 1 or not factors:
            factors.insert(0, Constant(abs(coefficient), "size"))
        if None in factors:
            return None
        product = expr(" * ".join(["{}"] * len(factors)), *factors)
        if total is None:
            total = product if coefficient > 0 else expr("-{}", product)
        else:
            total = expr("{} + {}" if coefficient > 0 else "{} - {}", total, product)
    return total


def _factor(atom: Atom, known: Mapping[SymDim, object]) -> Term | None:
    alone = SymDim((((atom,), 1),))
    for size in known:
        if isinstance(offset := alone - size, int):
            return _formula(size + offset, known)
    if not isinstance(atom, Applied):
        return None
    if quotient := _quotient(alone, atom, known):
        return quotient
    left, right = _formula(atom.left, known), _formula(atom.right, known)
    if left is None or right is None:
        return None
    return (
        expr("{} // {}", left, right)
        if atom.function == "floordiv"
        else call(atom.function, left, right)
    )


def _quotient(dim: SymDim, atom: Applied, known: Mapping[SymDim, object]) -> Term | None:
    """``(width + 3) // 4`` is how ``(size + 1) // 2`` is stored, for a size that is such a half."""
    total = atom.right if atom.function == "floordiv" and isinstance(atom.right, int) else 1
    for size, divisor in itertools.product(known, (n for n in _DIVISORS if total % n == 0)):
        for offset in sorted(range(-divisor, 2 * divisor), key=abs):
            if (size + offset) // divisor == dim:
                return expr("{} // {}", _formula(size + offset, known), Constant(divisor, "size"))
    return None
