"""The guards of a trace as a person would assert them, and the sizes that they make simpler."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping

from crossfx.ir import dims
from crossfx.ir.dims import Applied, Condition, Dim, SymDim

_LARGEST_SIZE_TRIED = 4096


class Guards:
    """What a port may assume, since it asserts it first."""

    def __init__(self, guards: Iterable[Condition]) -> None:
        self._least: dict[str, int] = {}
        self._others: list[Condition] = []
        for guard in dict.fromkeys(map(_without_min, guards)):
            names = dims.symbols_of(guard)
            bound = _lower_bound(guard, min(names)) if len(names) == 1 else None
            mirrored = Condition(guard.right, "==", guard.left)
            if bound is not None:
                self._least[min(names)] = max(self._least.get(min(names), 0), bound)
            elif guard.relation != "==" or mirrored not in self._others:
                self._others.append(guard)
        self._ordered = {(it.left, it.right) for it in self._others if it.relation in ("<", "<=")}
        self.simplified = functools.cache(self._simplified)

    def assertions(self) -> list[Condition]:
        """The highest lower bound on each size, and the guards that can fail all the same."""
        least = self._least
        bounds = [Condition(n, "<=", dims.symbol(name)) for name, n in least.items() if n > 1]
        others = dict.fromkeys(
            Condition(self.simplified(it.left), it.relation, self.simplified(it.right))
            for it in self._others
        )
        # No input is taken to be empty.
        sizes = {name: least.get(name, 1) for it in others for name in dims.symbols_of(it)}
        return [*bounds, *(it for it in others if not _is_implied(it, sizes))]

    def _simplified(self, dim: Dim) -> Dim:
        """Without each min, max and quotient that the guards decide."""
        symbols = {name: dims.symbol(name) for name in dims.symbols_of(dim)}
        functions = {"min": self._minimum, "max": self._maximum, "floordiv": self._quotient}
        return dims.evaluate(dim, symbols, functions)

    def _is_at_most(self, a: Dim, b: Dim) -> bool:
        return (a, b) in self._ordered or _is_implied(Condition(a, "<=", b), self._least)

    def _minimum(self, a: Dim, b: Dim) -> Dim:
        return a if self._is_at_most(a, b) else b if self._is_at_most(b, a) else dims.minimum(a, b)

    def _maximum(self, a: Dim, b: Dim) -> Dim:
        return b if self._is_at_most(a, b) else a if self._is_at_most(b, a) else dims.maximum(a, b)

    def _quotient(self, a: Dim, b: Dim) -> Dim:
        return -(a < 0) if isinstance(a, int) and self._is_at_most(abs(a) + 1, b) else a // b


def _is_implied(guard: Condition, least: Mapping[str, int]) -> bool:
    """Whether it holds once each size is at its `least` or above."""
    larger = {name: dims.symbol(name) + size for name, size in least.items()}
    return bool(guard.substituted(larger).prove())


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
