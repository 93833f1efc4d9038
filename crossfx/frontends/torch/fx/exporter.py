"""Builds a torch.fx GraphModule from a written graph."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx, nn

from crossfx.frontends.torch.model import Model
from crossfx.frontends.torch.trace import patches
from crossfx.ir import nest
from crossfx.ir.graph import Graph, subgraphs
from crossfx.ir.node import Node
from crossfx.ir.specs import tensor_specs
from crossfx.ir.written.regions import Branch, Region

# What fx can spell in the code that it generates.
_LITERALS = (
    *(type(None), type(...), bool, int, float, complex, str),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)


class Block(nn.Module):
    """Runs a region or a branch. The layers in its bodies are registered at their own paths."""

    def __init__(
        self, target: Region | Branch, bodies: dict[str, fx.GraphModule], module_path: str
    ) -> None:
        super().__init__()
        self.target, self.bodies, self.module_path = target, bodies, module_path

    def forward(self, *operands: Any) -> Any:
        if isinstance(self.target, Region):
            with self.target.context():
                return self.bodies["body"](*operands)
        predicate, *rest = operands
        then, otherwise = (functools.partial(body, *rest) for body in self.bodies.values())
        session = patches.ACTIVE.get()
        if session is not None:
            return session.cond(predicate, then, otherwise)
        return then() if predicate else otherwise()


def export_module(graph: Graph, model: Model) -> fx.GraphModule:
    """The layers and weights are the model's own."""
    module = _Exporter(model).export(graph)
    module.training = model.root.training
    return module


class _Exporter:
    def __init__(self, model: Model, root: nn.Module | None = None) -> None:
        self._model = model
        self._module = fx.GraphModule(nn.Module(), fx.Graph())
        self._root = root or self._module
        self._graph = fx.Graph()
        self._values: dict[Node, fx.Node] = {}

    def export(self, graph: Graph) -> fx.GraphModule:
        paths = {node.target for node in graph.walk() if node.op in ("get_attr", "call_module")}
        for node in graph.walk():
            if node.op in ("get_attr", "call_module") and not _has_ancestor_in(paths, node.target):
                self._install(node.target, self._model.fetch(node.target))
        defaults = _defaults(graph) if self._root is self._module else {}
        for node in graph.nodes:
            self._values[node] = self._copy(node, defaults)
        self._module.graph = self._graph
        return self._module

    def _copy(self, node: Node, defaults: dict[Node, tuple[Any]]) -> fx.Node:
        op, target = node.op, node.target
        args = defaults.get(node) or self._argument(node.args)
        bodies = {
            name: _Exporter(self._model, self._root).export(body)
            for name, body in subgraphs(node).items()
        }
        kwargs = {} if bodies else self._argument(dict(node.kwargs))
        if bodies:
            op, target = (
                "call_module",
                self._add(node.name, Block(target, bodies, node.module_path)),
            )
        elif op == "call_function":
            target = _spellable(target)
        copy = self._graph.create_node(op, target, args, kwargs, name=node.name)
        if node.module_path:
            copy.meta["nn_module_stack"] = {node.module_path: (node.module_path, None)}
        if node.source:
            file, line, text = node.source.file, node.source.line, node.source.text
            copy.stack_trace = f'  File "{file}", line {line}, in forward\n    {text}\n'
        return copy

    def _argument(self, value: Any) -> Any:
        if isinstance(value, Node):
            return self._values[value]
        if type(value) in (tuple, list):
            return type(value)(map(self._argument, value))
        if type(value) is dict:
            return {key: self._argument(item) for key, item in value.items()}
        if type(value) is slice:
            return slice(*self._argument((value.start, value.stop, value.step)))
        if type(value) is nest.Record:
            parts = self._argument((value.kind, value.form, value.fields))
            return self._graph.call_function(build, parts)
        if type(value) in _LITERALS:
            return value
        return self._graph.create_node("get_attr", self._add("_constant", value))

    def _add(self, stem: str, value: Any) -> str:
        """An attribute that the root has too, so that one path serves in every body."""
        names = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(1)))
        name = next(name for name in names if not hasattr(self._root, name))
        for owner in (self._root, self._module):
            setattr(owner, name, value)
        return name

    def _install(self, path: str, value: Any) -> None:
        *parents, name = path.split(".")
        owner = self._module
        for parent in parents:
            if parent not in owner._modules:
                owner.add_module(parent, nn.Module())
            owner = owner._modules[parent]
        attribute = self._model.attribute(value)
        if isinstance(value, torch.Tensor) and not isinstance(value, nn.Parameter):
            owner.register_buffer(
                name, value, persistent=attribute is not None and attribute.role == "buffer"
            )
        else:
            setattr(owner, name, value)


def build(kind: type, form: Any, fields: dict[Any, Any]) -> Any:
    """A named tuple, a dataclass or another object, from its fields."""
    return nest.Record(kind, form, dict(fields)).build()


def _has_ancestor_in(paths: set[str], path: str) -> bool:
    parts = path.split(".")
    return any(".".join(parts[:length]) in paths for length in range(1, len(parts)))


def _defaults(graph: Graph) -> dict[Node, tuple[Any]]:
    """Constants that end the arguments may be left out."""
    defaults = {}
    for node in reversed(graph.placeholders):
        is_traced = graph.output_node.spec is not None and not tensor_specs(node.spec)
        if node.args or node.users or not is_traced or type(node.spec) not in _LITERALS:
            break
        defaults[node] = (node.spec,)
    return defaults


@functools.cache
def _spellable(function: Callable[..., Any]) -> Callable[..., Any]:
    """fx calls Torch's functions by a dotted name, which not all of them answer to."""
    if isinstance(function, torch._ops.OperatorBase | torch._ops.OpOverloadPacket):
        return function
    try:
        package, _, rest = fx.node._get_qualified_name(function).partition(".")
        if package != "torch" or operator.attrgetter(rest)(torch) is function:
            return function
    except (AttributeError, RuntimeError):
        pass

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    call.__name__ = call.__qualname__ = getattr(function, "__name__", "call")
    call.subject = function  # type: ignore[attr-defined]
    return call
