"""An intercepted layer or function is left for the user to write: it raises NotImplementedError."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import attrs

from crossfx.ir.canonical.graph import Opaque
from crossfx.ir.node import Node, target_of
from crossfx.ir.source import Frame
from crossfx.porting.selection.selector import Step
from crossfx.porting.syntax.names import Names
from crossfx.porting.syntax.printing import tidy
from crossfx.porting.syntax.terms import Tree, call
from crossfx.porting.targets.base import Layer, Target

_CLASS = """
class {name}({base}):
    {docstring!r}

    def forward(self, *args):
        raise NotImplementedError({message!r})
"""
_FUNCTION = """
def {name}(*args):
    {docstring!r}
    raise NotImplementedError({message!r})
"""


@attrs.define
class Stubs:
    """`sources` define them, and `nodes` are their calls."""

    target: Target
    names: Names
    sources: list[str] = attrs.Factory(list)
    nodes: list[Node] = attrs.Factory(list)
    _defined: dict[tuple[str, bool], str] = attrs.Factory(dict)

    def called_in(self, steps: Sequence[Step]) -> Iterator[Step]:
        """`steps`, with each intercepted call as a call of its stub."""
        for step in steps:
            node, arguments = step.stub, step.statement.value
            if node is None or not isinstance(arguments, Tree):
                yield step
                continue
            self.nodes.append(node)
            frames = [part for part in step.scope if isinstance(part, Frame)]
            running = frames[-1] if frames else Frame("", "")
            is_layer = (
                node.module_path != running.path or running.kind == target_of(node, Opaque).name
            )
            name = self._name(node, is_layer)
            statement = attrs.evolve(step.statement, value=call(name, *arguments.children))
            if not is_layer:
                yield attrs.evolve(step, statement=statement)
                continue
            own = Frame(node.module_path, name, len(self.nodes))
            scope = (
                *(part for part in step.scope if part != running or running.path != own.path),
                own,
            )
            layer = Layer(call(name), arguments.children, is_required=True)
            yield attrs.evolve(step, statement=statement, scope=scope, layer=layer, op="layer")

    def _name(self, node: Node, is_layer: bool) -> str:
        key = target_of(node, Opaque).name, is_layer
        if key not in self._defined:
            name = self._defined[key] = self.names.claim(key[0], "Intercepted")
            where = f" at {node.source.brief}" if node.source else ""
            line = f":\n    {node.source.text}" if node.source else ""
            text = (_CLASS if is_layer else _FUNCTION).format(
                name=name,
                base=self.target.word("nn.Module"),
                docstring=f"TODO: write this. The original calls it{where}{line}\n    ",
                message=f"{key[0]} was intercepted{where}, and is not ported",
            )
            self.sources.append(tidy(text))
        return self._defined[key]
