"""Stable sorting of positions: by insertion where few are wanted, and otherwise by radix."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar

import attrs
from tvm import tirx

from crossfx.backends.relax import scalar
from crossfx.backends.relax.cpu.kernels.code import Buffer, Expr, KernelWriter, index
from crossfx.backends.relax.cpu.kernels.template import Size

# Insertion takes up to this many steps for each element.
MOST_INSERTED = 64
_DIGIT_BITS = 8
_DIGITS = 2**_DIGIT_BITS

Keys = Callable[[Expr], Expr]


@attrs.frozen
class Sort:
    """The first `count` positions, in order, along the middle axis of [outer, length, inner].

    Those four are the kernel's sizes. It `inserts` only if `count` is at most MOST_INSERTED.
    """

    name: ClassVar[str] = "sort"
    key_bits: int
    descending: bool
    inserts: bool
    parallel: bool

    def write(self, code: KernelWriter) -> None:
        source, result = code.tensors
        outer, length, inner, wanted = (code.size(Size(position)) for position in range(4))
        count = code.let(tirx.min(wanted, length))  # The check that there are enough may follow.
        with code.tasks(outer * inner, self.parallel) as task, code.when(count > 0):
            plane, column = code.divmod(task, inner)

            def key_at(position: Expr) -> Expr:
                element = code.let(source[(plane * length + position) * inner + column])
                return code.let(scalar.sort_key(element, self.descending))

            sort = self._by_insertion if self.inserts else self._by_radix
            positions = sort(code, key_at, length, count)
            with code.loop(count) as rank:
                code.store(result, (plane * wanted + rank) * inner + column, positions[rank])

    def _by_insertion(self, code: KernelWriter, key_at: Keys, length: Expr, count: Expr) -> Buffer:
        """Keeps the least so far. What is no less than all of those lands in a spare last place."""
        keys = code.scratch(MOST_INSERTED + 1, f"int{self.key_bits}")
        positions = code.scratch(MOST_INSERTED + 1, "int64")
        with code.loop(length) as position:
            key, gap = key_at(position), code.spill(tirx.min(position, count))
            with code.while_(tirx.all(gap[0] > 0, key < keys[tirx.max(gap[0] - 1, 0)])):
                for array in (keys, positions):
                    code.store(array, gap[0], array[gap[0] - 1])
                code.store(gap, 0, gap[0] - 1)
            code.store(keys, gap[0], key)
            code.store(positions, gap[0], position)
        return positions

    def _by_radix(self, code: KernelWriter, key_at: Keys, length: Expr, count: Expr) -> Buffer:
        """The lowest digit goes first. Each pass moves from one half of the arrays to the other."""
        dtype = f"uint{self.key_bits}"
        keys, positions = (code.workspace(length * 2, kind) for kind in (dtype, "int64"))
        sign, varying = (tirx.const(n, dtype) for n in (2 ** (self.key_bits - 1), 0))
        varying = code.spill(varying)
        with code.loop(length) as position:
            code.store(keys, position, tirx.Cast(dtype, key_at(position)) ^ sign)
            code.store(positions, position, position)
            code.store(varying, 0, varying[0] | (keys[position] ^ keys[0]))
        half = code.spill(index(0))
        with code.loop(self.key_bits // _DIGIT_BITS) as place:

            def digit_of(key: Expr) -> Expr:
                shifted = key >> tirx.Cast(dtype, place * _DIGIT_BITS)
                return code.let(tirx.Cast("int64", shifted & tirx.const(_DIGITS - 1, dtype)))

            with code.when(digit_of(varying[0]) != 0):
                here, there = code.let(half[0]), code.let(length - half[0])
                starts = _starts(code, lambda at: digit_of(keys[here + at]), length, there)
                with code.loop(length) as at:
                    digit = digit_of(keys[here + at])
                    target = code.let(starts[digit])
                    code.store(starts, digit, target + 1)
                    for array in (keys, positions):
                        code.store(array, target, array[here + at])
                code.store(half, 0, there)
        with code.loop(count) as rank:
            code.store(positions, rank, positions[half[0] + rank])
        return positions


def _starts(code: KernelWriter, digit_at: Keys, length: Expr, first: Expr) -> Buffer:
    """For each digit, where the elements that have it begin when they are sorted from `first`."""
    counts, reached = code.scratch(_DIGITS, "int64"), code.spill(first)
    with code.loop(_DIGITS) as digit:
        code.store(counts, digit, index(0))
    with code.loop(length) as position:
        digit = digit_at(position)
        code.store(counts, digit, counts[digit] + 1)
    with code.loop(_DIGITS) as digit:
        count = code.let(counts[digit])
        code.store(counts, digit, reached[0])
        code.store(reached, 0, reached[0] + count)
    return counts
