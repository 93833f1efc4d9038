"""The nodes with which a rebuilt module checks what its trace took for granted about a result."""

from __future__ import annotations

import attrs

from crossfx.frontends.common.opaque import Behaviour
from crossfx.frontends.common.opaque.shapes import assert_result, expectation
from crossfx.frontends.common.writer import Writer
from crossfx.ir import nest
from crossfx.ir.canonical.graph import data_symbols_in
from crossfx.ir.node import Node
from crossfx.ir.specs import TensorSpec


@attrs.define
class ResultChecks:
    """Later nodes adapt to any shape, so a check stays only if the model goes on to read a size."""

    writer: Writer
    _unneeded: list[Node] = attrs.Factory(list)

    def after_intercepted(self, node: Node, behaviour: Behaviour) -> None:
        leaves = nest.leaves(behaviour.spec)
        # The model holds a Python value, or the length of a list, without asking for it.
        is_held = isinstance(behaviour.spec, list) or any(
            isinstance(x, int | float | str) for x in leaves
        )
        if behaviour.is_checked:
            operands = [
                x for x in nest.leaves(node.arguments, Node) if isinstance(x.spec, TensorSpec)
            ]
            self._add(node, operands, expectation(behaviour.spec, behaviour.operands), is_held)

    def after_call(self, node: Node) -> None:
        """A squeeze keeps an axis whose size depends on data, which is right unless that is 1."""
        name = node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
        if name.rstrip("_") == "squeeze" and data_symbols_in(node.spec):
            self._add(node, [], expectation(node.spec, []), is_held=False)

    def note_size_read(self) -> None:
        self._unneeded.clear()

    def end_call(self) -> None:
        while self._unneeded:
            check = self._unneeded.pop()
            check.graph.erase_node(check)

    def _add(self, node: Node, operands: list[Node], expected: object, is_held: bool) -> None:
        check = self.writer.add("call_function", assert_result, (node, operands, expected))
        self._unneeded += [] if is_held else [check]
