"""Views and in-place writes, resolved into pure ops for both frontends.

A frontend keeps one `Cell` for each of its tensors. It says which results share memory with an
operand, by making them with `Cell.view`, and it only ever describes a view going forward.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from crossfx.errors import Unsupported
from crossfx.ir import ops
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.node import Node


class Cell:
    """A tensor that can be written to. `initial` is the value that it was made with."""

    def __init__(self, value: Value) -> None:
        self.initial = value
        self.base: Cell = self
        self._value = value
        self._builder = Builder.current()
        self._parent: Cell | None = None
        self._select: Callable[[Value], Value] = lambda x: x
        # A base counts its writes, and a view remembers the count at which it was last read.
        self._version = 0
        # For a base: those that may share its memory, and whether one has been written to since.
        self._possible_aliases: set[Cell] = set()
        self._maybe_stale = False

    @property
    def is_mutated(self) -> bool:
        return self.base._version > 0 or self.base._maybe_stale

    def may_share_memory(self, other: Cell) -> bool:
        return other.base is self.base or other.base in self.base._possible_aliases

    def view(self, select: Callable[[Value], Value], value: Value | None = None) -> Cell:
        """A cell that shares this one's memory. `select` may only pick and rearrange elements.

        `value`, if given, is what `select` has just returned for this cell's value.
        """
        cell = Cell(select(self.read()) if value is None else value)
        cell.base, cell._parent, cell._select = self.base, self, select
        cell._version = self.base._version
        return cell

    def read(self) -> Value:
        if self.base._maybe_stale:
            self.base._maybe_stale = False
            Builder.current().refuse("a read after a write in place", _MAY_BE_A_VIEW)
        stale = []
        cell = self
        while cell._parent is not None and cell._version != self.base._version:
            stale.append(cell)
            cell = cell._parent
        value = cell._value
        for cell in reversed(stale):
            value = cell._select(value)
            # A value made inside one arm of a cond must not outlive it.
            if cell._builder is Builder.current():
                cell._value, cell._version = value, self.base._version
        return value

    @contextlib.contextmanager
    def carried(self, value: Value) -> Iterator[None]:
        """Inside the body of a loop this base holds `value`, and may be written to."""
        outer = self._value, self._builder
        self._value, self._builder, self._version = value, Builder.current(), self._version + 1
        try:
            yield
        finally:
            (self._value, self._builder), self._version = outer, self._version + 1

    def write(self, value: Value) -> None:
        """Overwrite every element. `value` is broadcast and cast as needed."""
        if self.base._builder is not Builder.current():
            raise Unsupported(
                "an arm of a cond or a step of a loop writes to a tensor from outside it",
                "Return the new value from both arms, or carry it through the loop.",
            )
        value = ops.broadcast_to(
            ops.cast(value, dtype=self.initial.dtype), shape=self.initial.shape
        )
        updates = [(self, value)]
        while (parent := updates[-1][0]._parent) is not None:
            view, part = updates[-1]
            updates.append((parent, _write_through(view._select, parent.read(), part)))
        version = self.base._version + 1
        for cell, updated in updates:
            cell._value, cell._version = updated, version
        for other in self.base._possible_aliases:
            other._maybe_stale = True


def mark_may_alias(*cells: Cell) -> None:
    """Only a run can tell whether these share memory. After a write to one, the others are lost."""
    bases = {other for cell in cells for other in (cell.base, *cell.base._possible_aliases)}
    for base in bases:
        base._possible_aliases |= bases - {base}


def _write_through(select: Callable[[Value], Value], whole: Value, part: Value) -> Value:
    """`whole`, with `part` in place of ``select(whole)``."""
    steps = []
    node = select(whole).node
    while node is not whole.node and node.target in _INVERSES:
        steps.append(node)
        node = node.args[0]
    if node is whole.node:
        for step in steps:
            part = _INVERSES[step.target](step, Value(step.args[0]), part)
        return part
    _refuse_overlap(node)
    # Any other view shows where its elements lie when it is applied to their positions.
    offsets = select(ops.offsets_of(whole))
    if offsets.dtype != "int64":
        raise Unsupported("a write through a view of another dtype", _CLONE)
    return ops.put(whole, offsets, part)


def _refuse_overlap(node: Node) -> None:
    """What is left in memory that several elements share depends on the order of the writes."""
    overlaps = (
        node.target is ops.broadcast_to and node.tensor_spec.size != node.args[0].tensor_spec.size
    )
    if node.target is ops.windows:
        overlaps = (
            node.kwargs["step"] < node.kwargs["size"]
            and node.tensor_spec.shape[node.kwargs["axis"]] != 1
        )
    if overlaps:
        raise Unsupported("a write through a view whose elements overlap", _CLONE)


def _unslice(node: Node, whole: Value, part: Value) -> Value:
    where = {name: node.kwargs[name] for name in ("axis", "start", "step")}
    return ops.slice_update(whole, part, **where)


_CLONE = "Write to a clone of the view instead."
_MAY_BE_A_VIEW = Unsupported(
    "a write to a tensor that may or may not be a view of this one",
    "Write to a clone of the tensor instead.",
)
_INVERSES: dict[object, Callable[[Node, Value, Value], Value]] = {
    ops.reshape: lambda node, whole, part: ops.reshape(part, shape=whole.shape),
    ops.bitcast: lambda node, whole, part: ops.bitcast(part, dtype=whole.dtype),
    ops.flip: lambda node, whole, part: ops.flip(part, **node.kwargs),
    ops.transpose: lambda node, whole, part: ops.transpose(
        part, permutation=ops.inverse_permutation(node.kwargs["permutation"])
    ),
    ops.slice: _unslice,
    ops.dropout: lambda node, whole, part: part,
    ops.stop_gradient: lambda node, whole, part: part,
}
