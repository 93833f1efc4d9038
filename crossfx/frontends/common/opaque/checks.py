"""The nodes with which a rebuilt module checks what its trace took for granted about a result."""

from __future__ import annotations

import attrs

from crossfx.frontends.common.opaque import Behaviour
from crossfx.frontends.common.opaque.shapes import assert_result, expectation
from crossfx.frontends.common.writer import Writer
from crossfx.ir import nest
from crossfx.ir.canonical.graph import data_symbols_in
from crossfx.ir.node import Node, target_name
from crossfx.ir.specs import TensorSpec


@attrs.define
class ResultChecks:
    """Later nodes adapt to any shape, so sizes are checked only if the model goes on to read one.

    `_unread` has each check since the last such read, with what is left of it if there is no more.
    """

    writer: Writer
    _unread: dict[Node, object] = attrs.Factory(dict)

    def after_intercepted(self, node: Node, behaviour: Behaviour) -> None:
        if not behaviour.is_checked:
            return
        spec, given = behaviour.spec, behaviour.operands
        operands = [x for x in nest.leaves(node.arguments, Node) if isinstance(x.spec, TensorSpec)]
        check = self._add(node, operands, expectation(spec, given))
        # The model sees a result's structure and Python values without asking for them.
        is_plain = isinstance(spec, TensorSpec | None) and not behaviour.is_irregular
        self._unread[check] = None if is_plain else expectation(spec, given, has_sizes=False)

    def after_call(self, node: Node) -> None:
        """A squeeze keeps an axis whose size depends on data, which is right unless that is 1."""
        if target_name(node.target).rstrip("_") == "squeeze" and data_symbols_in(node.spec):
            self._unread[self._add(node, [], expectation(node.spec, [], has_sizes=False))] = None

    def note_size_read(self) -> None:
        self._unread.clear()

    def end_call(self) -> None:
        for check, rest in self._unread.items():
            if rest is None:
                check.graph.erase_node(check)
            else:
                check.args = check.args[0], [], rest
        self._unread.clear()

    def _add(self, node: Node, operands: list[Node], expected: object) -> Node:
        return self.writer.add("call_function", assert_result, (node, operands, expected))
