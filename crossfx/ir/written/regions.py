"""Higher-order nodes of a written graph: blocks that run under a context, branches and loops.

A region's node is ``call_function Region (*operands) {"body": Graph}``. Its body returns None, one
value or a tuple. A branch's node is
``call_function BRANCH (predicate, *operands) {"then": Graph, "otherwise": Graph}``. A loop's is
``call_function Loop (*carries, *scanned, *operands) {role: Graph}``.
"""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

import attrs

from crossfx.errors import GraphError
from crossfx.ir import nest
from crossfx.ir.nest import Function, Keywords, Nest
from crossfx.ir.node import Node, enclosing_layers
from crossfx.ir.source import shared_parts

if TYPE_CHECKING:
    from crossfx.ir.graph import Graph


class _TargetWithBodies:
    name: str

    def __getattr__(self, attribute: str) -> str:
        if attribute == "__name__":
            return self.name
        raise AttributeError(attribute)

    def __call__(self, *operands: object, **subgraphs: Graph) -> NoReturn:
        raise GraphError(f"{self} runs only as part of its graph. Call Traced.module().")


@attrs.frozen(eq=False)
class Region(_TargetWithBodies):
    """A block that runs under ``enter(**settings)``, such as ``no_grad`` or ``autocast``."""

    name: str = "region"
    enter: Callable[..., contextlib.AbstractContextManager[Any]] = contextlib.nullcontext
    settings: Mapping[str, Any] = attrs.Factory(dict)
    leading_operands: ClassVar[int] = 0

    def context(self) -> contextlib.AbstractContextManager[Any]:
        return self.enter(**self.settings)

    def __str__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in self.settings.items())
        return f"{self.name}({settings})" if settings else self.name


@attrs.frozen
class Branch(_TargetWithBodies):
    """Runs one of two subgraphs, as a one-element tensor decides."""

    name: str = "cond"
    leading_operands: ClassVar[int] = 1

    def __str__(self) -> str:
        return self.name


# Whether gradients are on in a region of that name. Other regions leave that as it is.
GRAD_MODES = {"no_grad": False, "inference_mode": False, "enable_grad": True}
BRANCH = Branch()


@attrs.frozen
class Loop(_TargetWithBodies):
    """Runs its bodies as ``function(*bodies, *tuples)`` does.

    The tuples hold the first operands, as many as `counts` says. Each body takes a value in place
    of each of those, and then the remaining operands.
    """

    name: str
    function: Callable[..., Any]
    roles: tuple[str, ...]
    counts: tuple[int, ...]
    leading_operands: ClassVar[int] = 0

    def split(self, operands: Sequence[Any]) -> tuple[list[tuple[Any, ...]], tuple[Any, ...]]:
        """The tuples, and the remaining operands."""
        rest = iter(operands)
        return [tuple(itertools.islice(rest, count)) for count in self.counts], tuple(rest)

    def run(self, bodies: Iterable[Callable[..., Any]], operands: Sequence[Any]) -> Any:
        tuples, outer = self.split(operands)

        def closed(body: Function) -> Function:
            return lambda *own: body(*own, *outer)

        return self.function(*map(closed, bodies), *tuples)

    def __str__(self) -> str:
        return self.name


def outline(graph: Graph, nodes: Sequence[Node], region: Region | None = None) -> Node:
    """Move a run of consecutive nodes into a region. They keep their identity and names."""
    if region is not None and not isinstance(region, Region):
        raise GraphError(
            f"{region!r} is not a Region. Pass the target of a region's node, or None."
        )
    inside = set(nodes)
    firsts = [node for node in inside if node.prev not in inside]
    if len(firsts) != 1 or any(node.op in ("placeholder", "output") for node in inside):
        raise GraphError(
            f"cannot outline {list(nodes)}. Choose consecutive nodes, without inputs or the output."
        )
    run = firsts
    while run[-1].next in inside:
        run.append(run[-1].next)
    operands = _free_values(run)
    results = [node for node in run if not inside.issuperset(node.users)]
    specs = _none_one_or_tuple([node.spec for node in results])
    body = type(graph)(graph)
    shared = shared_parts(map(enclosing_layers, run))
    place: Keywords = {"module_path": ".".join(shared), "source": run[0].source}
    with graph.inserting_before(run[0]):
        call = graph.call_function(
            region or Region(), operands, {"body": body}, spec=specs, **place
        )
        for index, result in enumerate(results):
            value = call
            if len(results) > 1:
                value = graph.call_function(
                    operator.getitem, (call, index), spec=result.spec, **place
                )
            result.replace_all_uses_with(value, lambda user: user not in inside)
    _move_into(body, run, operands, _none_one_or_tuple(results))
    return call


def enclose(
    graph: Graph,
    target: Branch | Loop,
    own: Sequence[Any],
    arms: Mapping[str, tuple[Sequence[Node], Any]],
    **facts: Any,
) -> Node:
    """Turn bodies, each recorded in `graph` as (its nodes, its result), into one node.

    `own` are its first operands. The nodes of a loop's body start with a placeholder for each.
    """
    operands = list(
        dict.fromkeys(used for arm in arms.values() for used in _free_values(arm[0], arm[1]))
    )
    bodies = {name: type(graph)(graph) for name in arms}
    for name, (nodes, result) in arms.items():
        escaped = [node for node in nodes if not set(nodes).issuperset(node.users)]
        if escaped:
            raise GraphError(
                f"{escaped[0]} is computed inside a {target} and used outside it. "
                f"Return it from there.\n  {escaped[0].place}"
            )
        count = len(own) - target.leading_operands
        for placeholder in nodes[:count]:
            bodies[name].adopt(placeholder)
        _move_into(bodies[name], nodes[count:], operands, result)
    return graph.call_function(target, (*own, *operands), bodies, **facts)


def inline(graph: Graph, call: Node) -> list[Node]:
    """Put a region's nodes in its place. They no longer run under its context."""
    if not isinstance(call.target, Region):
        raise GraphError(f"{call} is not a region. Pass a node that has a body among its kwargs.")
    body: Graph = call.kwargs["body"]
    for placeholder, operand in zip(body.placeholders, call.args, strict=True):
        placeholder.replace_all_uses_with(operand)
    result = body.output_node.args[0]
    body.erase_node(body.output_node)
    moved = [node for node in body.nodes if node.op != "placeholder"]
    with graph.inserting_before(call):
        for node in moved:
            graph.adopt(node)
    if isinstance(result, tuple | list):
        for user in list(call.users):
            if user.target is operator.getitem and isinstance(user.args[1], int):
                user.replace_all_uses_with(result[user.args[1]])
                graph.erase_node(user)
    call.replace_all_uses_with(result)
    graph.erase_node(call)
    return moved


def _free_values(nodes: Sequence[Node], result: object = None) -> list[Node]:
    inside = set(nodes)
    used = [*(used for node in nodes for used in node.all_input_nodes), *nest.leaves(result, Node)]
    return [node for node in dict.fromkeys(used) if node not in inside]


def _move_into(
    body: Graph, nodes: Sequence[Node], operands: Sequence[Node], result: object
) -> None:
    stand_ins = {
        operand: body.placeholder(operand.name, spec=operand.spec, module_path=operand.module_path)
        for operand in operands
    }
    for operand, placeholder in stand_ins.items():
        placeholder.name = operand.name

    def inward(value: object) -> Nest:
        return nest.map_leaves(lambda node: stand_ins.get(node, node), value, Node)

    for node in nodes:
        body.adopt(node)
        node.set_arguments(*inward(node.arguments))
    body.output(inward(result), spec=nest.map_leaves(lambda node: node.spec, result, Node))


def _none_one_or_tuple(values: Sequence[Any]) -> Any:
    return tuple(values) if len(values) > 1 else next(iter(values), None)
