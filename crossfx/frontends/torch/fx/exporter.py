"""Builds a torch.fx GraphModule from a written graph."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable

import numpy as np
import torch
from torch import fx, nn

from crossfx.frontends.common.model_index import ModelIndex
from crossfx.frontends.common.rebuilding import install_members
from crossfx.frontends.torch import internals
from crossfx.frontends.torch.fx.modules import (
    Holder,
    NestedGraphs,
    TracedGraphModule,
    builder_of,
    stand_in,
)
from crossfx.ir import nest
from crossfx.ir.graph import Graph, subgraphs
from crossfx.ir.names import numbered
from crossfx.ir.nest import Nest
from crossfx.ir.node import Node
from crossfx.ir.source import path_parts
from crossfx.ir.specs import DimSpec
from crossfx.ir.written.expressions import takes_its_fields
from crossfx.ir.written.operators import as_operator
from crossfx.ir.written.parameters import defaults_of
from crossfx.ir.written.regions import Branch, Loop, Region

# What fx can spell in the code that it generates.
_LITERALS = (
    *(type(None), type(...), bool, int, float, complex, str),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)


def export_module(graph: Graph, model: ModelIndex) -> fx.GraphModule:
    """The weights, and the layers that hold no others, are the model's own."""
    module = TracedGraphModule(nn.Module(), fx.Graph())
    module.training = model.root.training
    install_members(module, graph, model, Holder)
    return _Exporter(module, module).export(graph, defaults_of(graph))


class _Exporter:
    """Writes one graph or body into `module`. All of them keep their members in `root`."""

    def __init__(self, module: fx.GraphModule, root: fx.GraphModule) -> None:
        self._module, self._root = module, root
        self._graph = fx.Graph()
        self._values: dict[Node, fx.Node] = {}

    def export(self, graph: Graph, defaults: dict[Node, object]) -> fx.GraphModule:
        for node in graph.nodes:
            self._values[node] = self._copy(node, defaults)
            _describe(self._values[node], node)
        self._module.graph = self._graph
        return self._module

    def _copy(self, node: Node, defaults: dict[Node, object]) -> fx.Node:
        op, target, args, kwargs = node.op, node.target, node.args, dict(node.kwargs)
        kind = None
        if node in defaults:
            args, kind = (defaults[node],), None if node.users else type(defaults[node])
        elif op == "placeholder" and isinstance(node.spec, DimSpec):
            kind = int
        elif isinstance(target, Region | Branch | Loop):
            bodies = {name: self._body(body) for name, body in subgraphs(node).items()}
            block = NestedGraphs(target, bodies, node.module_path)
            op, target, kwargs = "call_module", self._add(node.name, block), {}
        elif called := as_operator(node):  # TorchScript knows 1 - x, and not x.__rsub__(1).
            op, (target, args) = "call_function", called
        elif callable(target):
            target = _spellable(target)
        args, kwargs = self._argument((args, kwargs))
        kind = kind if kind in (bool, int, float, str) else None
        return self._graph.create_node(op, target, args, kwargs, node.name, kind)

    def _body(self, graph: Graph) -> fx.GraphModule:
        """With the root's own tables, so that it sees a layer that is replaced there."""
        body = TracedGraphModule(nn.Module(), fx.Graph())
        for table in ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set"):
            body.__dict__[table] = vars(self._root)[table]
        return _Exporter(body, self._root).export(graph, {})

    def _argument(self, value: Nest) -> Nest:
        if isinstance(value, Node):
            return self._values[value]
        if type(value) is nest.Record:
            build = builder_of(value.kind, value.form, takes_its_fields(value))
            return self._graph.call_function(build, (self._argument(value.fields),))
        if (items := nest.children(value)) is not None:
            return nest.with_children(value, {k: self._argument(x) for k, x in items.items()})
        if type(value) is slice:
            return nest.map_leaves(self._argument, value)
        if type(value) in (np.float64, np.int64):  # TorchScript has no NumPy scalars.
            return value.item()
        if type(value) in _LITERALS:
            return value
        return self._graph.create_node("get_attr", self._add("_constant", value))

    def _add(self, stem: str, value: object) -> str:
        """An attribute that the root has too, so that one path serves in every body."""
        name = next(name for name in numbered(stem) if not hasattr(self._root, name))
        for owner in (self._root, self._module):
            setattr(owner, name, value)
        return name


def _describe(copy: fx.Node, node: Node) -> None:
    """Where the node came from, as torch.export and the importer read it."""
    copy.meta.update(node.meta)
    if node.module_path and node.op not in ("placeholder", "output"):
        paths = itertools.accumulate(path_parts(node.module_path), "{}.{}".format)
        copy.meta["nn_module_stack"] = {path: (path, _class_name(node, path)) for path in paths}
    if node.source:
        file, line, text = node.source.file, node.source.line, node.source.text
        copy.stack_trace = f'  File "{file}", line {line}, in forward\n    {text}\n'


def _class_name(node: Node, path: str) -> str:
    layer = node.graph.namespace.find(path)
    kind = nn.Module if layer is None else type(layer)
    return f"{kind.__module__}.{kind.__qualname__}"


def _spellable(function: Callable[..., object]) -> Callable[..., object]:
    """fx calls Torch's functions by a dotted name, which not all of them answer to."""
    if isinstance(function, internals.OperatorBase | internals.OpOverloadPacket):
        return function
    try:
        package, _, rest = fx.node._get_qualified_name(function).partition(".")
        if package != "torch" or operator.attrgetter(rest)(torch) is function:
            return function
    except (AttributeError, RuntimeError):
        pass
    return stand_in(function)
