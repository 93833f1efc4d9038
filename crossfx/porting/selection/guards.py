"""The guards of a trace as a person would assert them, and the sizes that they make simpler."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from crossfx.ir import dims
from crossfx.ir.dims import Applied, Condition, Dim, SymDim

_LARGEST_SIZE_TRIED = 4096


def strongest(guards: Iterable[Condition]) -> list[Condition]:
    """Each guard once, with all the lower bounds on a symbol merged into the highest."""
    least: dict[str, int] = {}
    others = []
    for guard in dict.fromkeys(map(_without_min, guards)):
        names = _symbols_in(guard)
        bound = _lower_bound(guard, min(names)) if len(names) == 1 else None
        if bound is not None:
            least[min(names)] = max(least.get(min(names), 0), bound)
        elif guard.relation != "==" or Condition(guard.right, "==", guard.left) not in others:
            others.append(guard)
    bounds = [Condition(n, "<=", dims.symbol(name)) for name, n in least.items() if n > 1]
    return [*bounds, *(guard for guard in others if not _is_implied(guard, least))]


def _is_implied(guard: Condition, least: Mapping[str, int]) -> bool:
    """Whether it holds once each size is at its `least` or above, and no tensor is empty."""
    symbols = {name: dims.symbol(name) for name in _symbols_in(guard)}
    larger = {name: x + least.get(name, 1) - int(dims.bounds(x)[0]) for name, x in symbols.items()}
    left, right = (dims.evaluate(side, larger) for side in (guard.left, guard.right))
    return bool(Condition(left, guard.relation, right).prove())


def _symbols_in(guard: Condition) -> set[str]:
    return {*dims.symbols_of(guard.left), *dims.symbols_of(guard.right)}


class Simplifier:
    """Takes ``min(a, b)`` for `a` where a guard says that it is."""

    def __init__(self, guards: Iterable[Condition]) -> None:
        plain = map(_without_min, guards)
        self._ordered = {(it.left, it.right) for it in plain if it.relation in ("<", "<=")}

    def __call__(self, dim: Dim) -> Dim:
        if not self._ordered:
            return dim
        symbols = {name: dims.symbol(name) for name in dims.symbols_of(dim)}
        return dims.evaluate(dim, symbols, {**dims.FUNCTIONS, "min": self._minimum})

    def _minimum(self, a: Dim, b: Dim) -> Dim:
        return (
            a if (a, b) in self._ordered else b if (b, a) in self._ordered else dims.minimum(a, b)
        )


def _without_min(guard: Condition) -> Condition:
    """``min(a, b) == a`` is ``a <= b``."""
    for one, other in ((guard.left, guard.right), (guard.right, guard.left)):
        match one:
            case SymDim(terms=[[[Applied("min", a, b)], 1]]) if guard.relation == "==":
                if other in (a, b):
                    return Condition(other, "<=", b if other == a else a)
    return guard


def _lower_bound(guard: Condition, name: str) -> int | None:
    """The least size for which `guard` holds, if it is proved to hold for every larger one."""
    if guard.relation == "==":
        return None
    try:
        least = next(n for n in range(1, _LARGEST_SIZE_TRIED) if guard.holds({name: n}))
    except (StopIteration, ZeroDivisionError):
        return None
    return least if _is_implied(guard, {name: least}) else None
