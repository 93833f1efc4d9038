"""Finds the calls of one written graph in another, and puts those of a third in their place."""

from __future__ import annotations

import contextlib
import inspect
import warnings
from collections.abc import Callable, Iterator, Sequence

import attrs

from crossfx.errors import CrossfxWarning, InputError
from crossfx.ir import nest
from crossfx.ir.graph import Graph, facts_of, subgraphs, writes
from crossfx.ir.nest import Nest
from crossfx.ir.node import Node, enclosing_layers, target_name, target_of
from crossfx.ir.written.operators import as_operator

# Spellings of one operation, as a method, a function of either framework, or an operator.
_SYNONYMS = {"subtract": "sub", "multiply": "mul", "div": "truediv", "divide": "truediv"}
_SYNONYMS |= {"add_": "iadd", "sub_": "isub", "mul_": "imul", "div_": "itruediv"}
_SYNONYMS |= {"remainder": "mod", "negative": "neg"}
_OPERATIONS = {"add", "sub", "mul", "truediv", "mod", "pow", "matmul", "neg", "abs"}
_OPERATIONS |= {"eq", "ne", "lt", "le", "gt", "ge", *_SYNONYMS.values()}

Binding = dict[Node, Nest]


@attrs.frozen
class PatternMatch:
    """One place where a pattern was found.

    `nodes_map` leads from the pattern's nodes to the graph's, `anchor` is the node that gave the
    pattern's first result, and `replacements` are the nodes that took their place.
    """

    anchor: Node
    nodes_map: Binding
    replacements: list[Node]


def replace_matches(
    graph: Graph, pattern: Graph, replacement: Graph, path_of: Callable[[str], str]
) -> list[PatternMatch]:
    """`path_of` gives the path in `graph` of a layer or tensor that `replacement` names."""
    results = _results(pattern)
    _check(pattern, replacement, results)
    matches = []
    # Only nodes that were there at the start can match, or a replacement could be replaced again.
    original = dict.fromkeys(graph.walk())
    for anchor in original:
        candidates = [node for node in anchor.graph.nodes if node in original] * (len(results) > 1)
        for binding in _bindings(results, [anchor], candidates, {}) if not anchor.erased else ():
            found = [x for node, x in binding.items() if node.op != "placeholder"]
            outputs = [binding[node] for node in results]
            inputs = [binding[node] for node in pattern.placeholders]
            if original.keys() >= set(found) and (place := _place(found, inputs, outputs)):
                added = _substitute(found, inputs, outputs, place, replacement, path_of)
                matches.append(PatternMatch(anchor, binding, added))
                break
    return matches


def _results(graph: Graph) -> list[Nest]:
    return nest.leaves(graph.output_node.args[0])


def _check(pattern: Graph, replacement: Graph, results: list[Nest]) -> None:
    if not results or not all(isinstance(x, Node) and x.op.startswith("call") for x in results):
        raise InputError("the pattern returns something that it does not compute. Return tensors.")
    for node in pattern.nodes[:-1]:
        if not node.users or subgraphs(node):
            fault = "is a block or a branch" if node.users else "does not lead to its result"
            raise InputError(f"`{node}` in the pattern {fault}. Leave it out.")
    sizes = [(len(g.placeholders), len(_results(g))) for g in (pattern, replacement)]
    if sizes[0] != sizes[1]:
        raise InputError(
            "the pattern takes {} values and returns {}, but the replacement takes {} and returns "
            "{}. Give both the same parameters and results.".format(*sizes[0], *sizes[1])
        )


def _bindings(
    results: Sequence[Node], first: list[Node], others: list[Node], binding: Binding
) -> Iterator[Binding]:
    """Each way to match the first of `results` among `first`, and the rest among `others`."""
    if not results:
        yield binding
        return
    for candidate in first:
        extended = dict(binding)
        if _unify(results[0], candidate, extended):
            yield from _bindings(results[1:], others, others, extended)


def _unify(wanted: Nest, found: Nest, binding: Binding) -> bool:
    if not isinstance(wanted, Node):
        return _alike(wanted, found, lambda inner, other: _unify(inner, other, binding))
    if wanted in binding:
        return _alike(binding[wanted], found, lambda inner, other: inner is other)
    if wanted.op == "placeholder":
        binding[wanted] = found
        return True
    taken = (x for node, x in binding.items() if node.op != "placeholder")
    if not isinstance(found, Node) or any(x is found for x in taken) or found.op == "placeholder":
        return False
    binding[wanted] = found
    (callee, arguments), (other_callee, other_arguments) = _call_of(wanted), _call_of(found)
    return callee == other_callee and _unify(arguments, other_arguments, binding)


def _alike(left: Nest, right: Nest, same_node: Callable[[Node, Nest], bool]) -> bool:
    """Lists are like tuples, but 1 is not like 1.0, which can lead to another dtype."""
    if isinstance(left, Node):
        return same_node(left, right)
    if type(left) is slice and type(right) is slice:
        left, right = ((x.start, x.stop, x.step) for x in (left, right))
    items, others = nest.children(left), nest.children(right)
    if items is None or others is None:
        return left is right or (type(left) is type(right) and (left == right) is True)
    return items.keys() == others.keys() and all(
        _alike(item, others[key], same_node) for key, item in items.items()
    )


def _call_of(node: Node) -> tuple[object, Nest]:
    """What a node calls and with what, in one form however the call was spelled."""
    if node.op in ("get_attr", "call_module"):
        member = node.graph.namespace.find(target_of(node, str))
        return (node.op, id(member)), (node.args, dict(node.kwargs))
    function, args = as_operator(node) or (node.target, node.args)
    name = _SYNONYMS.get(target_name(function), target_name(function))
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    is_standard = node.op == "call_method" or package in ("_operator", "torch", "paddle")
    if name in _OPERATIONS and is_standard and not node.kwargs and not node.intercepted:
        return name, args
    if callable(function):
        with contextlib.suppress(TypeError, ValueError):  # It has no signature, or another.
            bound = inspect.signature(function).bind(*args, **node.kwargs)
            bound.apply_defaults()
            return function, (bound.args, bound.kwargs)
    return function, (args, dict(node.kwargs))


def _place(found: list[Node], inputs: list[Nest], outputs: list[Node]) -> Node | None:
    """The node ahead of which a replacement can go, or None if the match cannot be replaced."""
    inside, sources = set(found), nest.leaves(inputs, Node)
    calls = [node for node in found if node.op != "get_attr"]
    if inside & set(sources) or any(x not in outputs and x.users.keys() - inside for x in calls):
        return None
    nodes = found[0].graph.nodes
    order = {node: index for index, node in enumerate(nodes)}
    first, last = min(map(order.__getitem__, calls)), max(map(order.__getitem__, calls))
    users = [order[user] for node in outputs for user in node.users if user not in inside]
    place = min([last, *users])
    if any(order[node] >= place for node in sources):
        return None
    shared = _possible_aliases([*sources, *found])
    for node in nodes[first:last]:
        if node not in inside and writes(node) and shared & _possible_aliases(node.all_input_nodes):
            warnings.warn(
                f"the pattern was left as it is at `{outputs[0]}`, since `{node}` may overwrite a "
                f"value in the middle of it\n  {node.place}",
                CrossfxWarning,
                stacklevel=4,
            )
            return None
    return nodes[place]


def _possible_aliases(nodes: list[Node]) -> set[Node]:
    """A result may be a view of an operand, unless it comes from a layer with parameters."""
    found, pending = set(), list(nodes)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += [] if node.parameter_count else node.all_input_nodes
    return found


def _substitute(
    found: list[Node],
    inputs: list[Nest],
    outputs: list[Node],
    place: Node,
    replacement: Graph,
    path_of: Callable[[str], str],
) -> list[Node]:
    graph, anchor = place.graph, outputs[0]
    home = ".".join(enclosing_layers(anchor))
    values = dict(zip(replacement.placeholders, inputs, strict=True))

    def copy_into(destination: Graph, nodes: list[Node]) -> list[Node]:
        for node in nodes:
            args, kwargs = nest.map_leaves(values.__getitem__, node.arguments, Node)
            for role, body in subgraphs(node).items():
                kwargs[role] = Graph(destination)
                copy_into(kwargs[role], body.nodes)
            is_member = node.op in ("get_attr", "call_module")
            target = path_of(target_of(node, str)) if is_member else node.target
            facts = facts_of(node)
            facts["module_path"] = target if node.op == "call_module" else home
            facts["scope"] = anchor.scope
            values[node] = destination.create_node(node.op, target, args, kwargs, **facts)
        return [values[node] for node in nodes]

    with graph.inserting_before(place):
        added = copy_into(graph, [x for x in replacement.nodes[:-1] if x.op != "placeholder"])
    results = nest.map_leaves(values.__getitem__, _results(replacement), Node)
    for old, new in zip(outputs, results, strict=True):
        old.replace_all_uses_with(new, lambda user: user not in found)
    for node in reversed(graph.nodes):
        if node in found and not node.users:
            graph.erase_node(node)
    return added
