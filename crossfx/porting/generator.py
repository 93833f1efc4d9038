"""The passes from a canonical graph to the text of a port, in their order."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import attrs
import numpy as np

from crossfx.ir.canonical.graph import CanonicalGraph, Weight
from crossfx.ir.node import Node
from crossfx.porting.emission.module import module_text, reserved_names
from crossfx.porting.selection.matches import Match
from crossfx.porting.selection.selector import select
from crossfx.porting.structure import drafts
from crossfx.porting.structure.classes import ClassMaker
from crossfx.porting.structure.freezing import freezing
from crossfx.porting.structure.interface import ForwardInterface
from crossfx.porting.structure.joins import with_regular_joins
from crossfx.porting.structure.modules import Module, Original
from crossfx.porting.structure.outlining import outline
from crossfx.porting.structure.placement import place
from crossfx.porting.structure.stubs import Stubs
from crossfx.porting.syntax.names import Names
from crossfx.porting.syntax.terms import Statement, Var, call, reads
from crossfx.porting.targets.base import Target


@attrs.frozen
class Generated:
    """`weights` go by their names in the port. `intercepted` are the calls that it lacks."""

    source: str
    weights: dict[str, np.ndarray]
    intercepted: list[Node]


def generate(
    graph: CanonicalGraph,
    target: Target,
    given: Mapping[Node, Match] = {},
    originals: Mapping[str, Original] = {},
) -> Generated:
    """`given` has the matches that are known beforehand, and `originals` go by path."""
    names = Names(reserved_names(target))
    name = names.claim(_model_name(graph), "Model")
    selection = select(graph, target, given)
    interface = ForwardInterface(graph, selection.values, target, names)
    ending = interface.ending()
    returned = reads(ending)
    stubs = Stubs(target, names)
    steps = with_regular_joins(list(stubs.called_in(selection.steps)))
    placement = place(steps, selection.weights, returned, target)
    for module in placement.root.walk():
        module.original = originals.get(module.original_path, module.original)
    steps = list(interface.with_unpacking(placement.steps, returned))
    calls = outline(steps, placement.root, returned, call(f"{target.name}.no_grad"))
    maker = ClassMaker(calls, placement.references, target, names)
    maker.define_all_but_the_root()

    calls.root.outputs = returned
    is_chain = drafts.is_a_chain(calls.root, placement.references) and len(interface.inputs) == 1
    if is_chain:
        chain = call("super().forward", *interface.inputs.values())
        calls.root.items = [Statement(chain, tuple(returned))]
    calls.root.items = [*interface.opening(selection.matches), *calls.root.items, *ending]
    body = drafts.root_body(calls.root, placement.references, interface.shapes)
    frozen = freezing(placement.root, selection.weights, target)
    maker.define_root(name, interface.forward(body), is_chain, frozen)

    verbatim = [*(source for _, source in interface.records.values()), *stubs.sources]
    docstring = _docstring(name, graph, target)
    source = module_text(docstring, verbatim, maker.definitions, target, names.taken)
    return Generated(source, dict(_state(placement.root, selection.weights)), stubs.nodes)


def _model_name(graph: CanonicalGraph) -> str:
    frames = (origin.scope[0] for node in graph.walk() for origin in node.origins if origin.scope)
    kind = next((frame.kind for frame in frames if not frame.path), "")
    return "Model" if kind in ("", "Sequential", "GraphModule", "GraphLayer") else kind


def _docstring(name: str, graph: CanonicalGraph, target: Target) -> str:
    origin = f" from {graph.framework.title()}" if graph.framework else ""
    inputs = "".join(f"- {node.name}: {node.spec}\n" for node in graph.inputs[:6])
    more = f"- and {len(graph.inputs) - 6} more\n" if len(graph.inputs) > 6 else ""
    return f"{name}, ported{origin} to {target.title} by crossfx.\n\nTraced with:\n{inputs}{more}"


def _state(root: Module, weights: Mapping[Var, Weight]) -> Iterator[tuple[str, np.ndarray]]:
    """Copies, since the original may go on training."""
    for module in root.walk():
        for name, stored in module.weights.items():
            array = stored.convert(weights[stored.var].array())
            yield ".".join(filter(None, [*module.path, name])), np.array(array, order="C")
