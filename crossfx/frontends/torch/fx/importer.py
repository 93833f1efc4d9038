"""Turns a torch.fx graph into a written graph, node for node."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any

from torch import fx

from crossfx.errors import InputError
from crossfx.frontends.common.inputs import Inputs
from crossfx.frontends.common.model_index import join
from crossfx.frontends.common.writer import take_apart
from crossfx.frontends.torch.fx.modules import NestedGraphs
from crossfx.frontends.torch.internals import pytree, tree_flatten_spec
from crossfx.frontends.torch.model import TorchModel
from crossfx.frontends.torch.trace import loops, regions as contexts
from crossfx.ir import nest
from crossfx.ir.graph import Graph
from crossfx.ir.interception import Interception
from crossfx.ir.nest import Arguments, Keywords, Nest
from crossfx.ir.node import Node
from crossfx.ir.source import Source, source_at
from crossfx.ir.written.regions import BRANCH, Region


class Importer:
    """Blocks and branches that fx holds as submodules become subgraphs."""

    def __init__(self, model: TorchModel, interception: Interception) -> None:
        self._model, self._interception = model, interception

    def convert(self, module: fx.GraphModule, inputs: Inputs | None) -> Graph:
        graph = Graph()
        given = self._flattened_inputs(graph, module, inputs)
        self._fill(graph, module, "", given)
        return graph

    def _fill(
        self, graph: Graph, module: fx.GraphModule, prefix: str, given: Sequence[Any]
    ) -> None:
        placeholders = module.graph.find_nodes(op="placeholder")
        values: dict[fx.Node, Any] = dict(zip(placeholders, given, strict=False))
        for node in module.graph.nodes:
            if node in values:
                continue
            arguments = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            args, kwargs = _thawed(arguments)
            if node.op == "output":
                graph.output(nest.pack(module.graph.process_outputs(args[0]), _is_node))
            elif node.op == "get_attr":
                values[node] = self._attribute(graph, node, join(prefix, node.target))
            else:
                values[node] = self._call(graph, node, prefix, args, kwargs)

    def _attribute(self, graph: Graph, node: fx.Node, path: str) -> Any:
        value = self._model.fetch(path)
        if isinstance(value, fx.GraphModule):
            return _BodyPath(path)
        role = self._model.named(value).role if self._model.is_tensor(value) else "constant"
        count = self._model.parameter_count(value)
        return graph.get_attr(
            path, name=node.name, role=role, parameter_count=count, **_place(node)
        )

    def _call(
        self, graph: Graph, node: fx.Node, prefix: str, args: Arguments, kwargs: Keywords
    ) -> Node:
        op, target, facts = node.op, node.target, _place(node)
        if op == "call_module":
            target = facts["module_path"] = join(prefix, target)
            layer = self._model.fetch(target)
            if isinstance(layer, NestedGraphs):
                op, target = "call_function", layer.target
                facts["module_path"] = layer.module_path
                kwargs = {name: self._body(graph, body, "") for name, body in layer.bodies.items()}
            else:
                facts["parameter_count"] = self._model.parameter_count(layer)
                facts["intercepted"] = self._interception.matches_layer(layer, target)
        elif nest.leaves(args, _BodyPath):
            target, args, kwargs = self._higher_order(graph, node, args)
        elif op == "call_function":
            subject = getattr(target, "subject", target)
            facts["intercepted"] = self._interception.matches_function(subject)
        return graph.create_node(op, target, args, kwargs, name=node.name, **facts)

    def _higher_order(self, graph: Graph, node: fx.Node, args: Arguments) -> tuple[Any, Any, Any]:
        def body(subgraph: _BodyPath) -> Graph:
            return self._body(graph, self._model.fetch(subgraph), subgraph)

        region: Region
        match node.target.__name__, args:
            case "cond", (predicate, then, otherwise, operands):
                return (
                    BRANCH,
                    (predicate, *operands),
                    {"then": body(then), "otherwise": body(otherwise)},
                )
            case "while_loop", (condition, step, carries, outer) if all(map(_is_node, carries)):
                bodies = {"condition": body(condition), "body": body(step)}
                return loops.while_target(len(carries)), (*carries, *outer), bodies
            case "scan", (step, carries, xs, outer):
                target = loops.scan_target(len(carries), len(xs))
                return target, (*carries, *xs, *outer), {"body": body(step)}
            case "wrap_with_set_grad_enabled", (enabled, inside, *operands):
                region = contexts.grad_mode(enabled)
            case "wrap_with_autocast", (device, dtype, enabled, _, inside, *operands):
                region = contexts.autocast(device, dtype, enabled)
            case _:
                return node.target, nest.map_leaves(graph.get_attr, args, _BodyPath), node.kwargs
        return region, operands, {"body": body(inside)}

    def _body(self, parent: Graph, module: fx.GraphModule, prefix: str) -> Graph:
        body = Graph(parent)
        self._fill(body, module, prefix, ())
        return body

    def _flattened_inputs(
        self, graph: Graph, module: fx.GraphModule, inputs: Inputs | None
    ) -> list[Any]:
        """For a module whose placeholders are the leaves of its arguments, as an exported one's."""
        if not hasattr(module.graph._codegen, "pytree_info"):
            return []
        names = inspect.signature(module.forward).parameters
        specs = dict.fromkeys(names) if inputs is None else inputs.specs
        parts = {
            name: take_apart(spec, graph.placeholder(name), graph.call_function, lambda _, n: n)
            for name, spec in specs.items()
        }
        return flatten_arguments(module, nest.unpack(parts))


def flatten_arguments(module: fx.GraphModule, arguments: Mapping[str, Any]) -> list[Any]:
    """The leaves of the named arguments, in the order of the placeholders."""
    structure = module.graph._codegen.pytree_info.in_spec
    names = list(inspect.signature(module.forward).parameters)
    try:
        tree: Any = tuple(arguments[name] for name in names)
        if [child.type for child in structure.children()] == [tuple, dict]:
            count = structure.child(0).num_children
            tree = (tree[:count], dict(zip(structure.child(1).context, tree[count:], strict=True)))
        leaves = tree_flatten_spec(tree, structure)
    except (RuntimeError, LookupError, TypeError, ValueError):
        leaves = []
    if len(leaves) != structure.num_leaves:
        raise InputError(
            f"the graph was made for inputs nested as {pytree.treespec_pprint(structure)}. "
            "Pass inputs with that structure."
        )
    return leaves


class _BodyPath(str):
    """The path of a GraphModule that a higher-order op takes as an argument."""


def _thawed(value: object) -> Nest:
    """fx has list and dict classes of its own."""
    if isinstance(value, Mapping):
        return {key: _thawed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_thawed(item) for item in value]
    if isinstance(value, tuple):
        items = tuple(map(_thawed, value))
        return nest.pack(value._make(items), _is_node) if hasattr(value, "_make") else items
    return value


def _is_node(value: object) -> bool:
    return isinstance(value, Node)


def _place(node: fx.Node) -> dict[str, Any]:
    stack = list(node.meta.get("nn_module_stack", {}).values())
    return {"module_path": stack[-1][0] if stack else "", "source": _source(node.stack_trace or "")}


def _source(stack_trace: str) -> Source | None:
    frames = re.findall(r'File "(.+?)", line (\d+)', stack_trace)
    own = [(file, int(line)) for file, line in frames if not TorchModel.is_framework_file(file)]
    return source_at(*own[-1]) if own else None
