"""What an idiom finds: one operation as a person would write it, and the nodes that it covers.

A frontend spells ``x[:, 0]`` or ``roll`` out in several primitives. An idiom looks back from the
last of them, and names the whole. The nodes that it looks through get no statement unless something
else reads them.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from typing import TypeVar

import attrs

from crossfx.ir import dtypes
from crossfx.ir.canonical.graph import CanonicalGraph, Weight
from crossfx.ir.dims import Dim, Shape
from crossfx.ir.node import Node

IDENTITY = "identity"


@attrs.frozen(eq=False)
class Match:
    """`op` is a key of the targets' tables, and `operands` a nest of nodes and numbers.

    A match with several `results` has None for any that is not read, and stands where `anchor`
    does.
    """

    op: str
    operands: tuple[object, ...]
    attributes: Mapping[str, object] = attrs.Factory(dict)
    results: tuple[Node | None, ...] = ()
    anchor: Node | None = None


Idiom = Callable[[Node], Match | None]
_AnIdiom = TypeVar("_AnIdiom", bound=Idiom)
_SPECIAL: dict[str, list[Idiom]] = {}
_GENERAL: dict[str, list[Idiom]] = {}


def idioms_for(op: str) -> list[Idiom]:
    return [*_SPECIAL.get(op, ()), *_GENERAL.get(op, ())]


def idiom(*ops: str, general: bool = False) -> Callable[[_AnIdiom], _AnIdiom]:
    """Try the decorated function on the nodes of these ops, and a `general` one after the rest."""

    def register(function: _AnIdiom) -> _AnIdiom:
        for op in ops:
            (_GENERAL if general else _SPECIAL).setdefault(op, []).append(function)
        return function

    return register


def identity(node: Node) -> Match:
    return Match(IDENTITY, (node,))


def op_of(node: object) -> str:
    """The name of a call's op, and "" for anything else."""
    return getattr(node.target, "name", "") if isinstance(node, Node) else ""


def shape_of(node: Node) -> Shape:
    return node.tensor_spec.shape


def is_weight(node: object) -> bool:
    return isinstance(node, Node) and node.op == "get_attr"


def is_unnamed(weight: Weight) -> bool:
    """Whether it is a literal in the original's code, and not an attribute of a layer."""
    return bool(re.fullmatch(r"_?(tensor_)?constant_?[0-9a-f_]*", weight.name))


def weight_of(node: Node) -> Weight | None:
    graph = node.graph
    return graph.weight_of(node) if is_weight(node) and isinstance(graph, CanonicalGraph) else None


def fill_of(node: Node) -> dtypes.Scalar | Dim | None:
    """The one number that `node` holds everywhere, if that is known."""
    dtype, weight = node.tensor_spec.dtype, weight_of(node)
    if op_of(node) in ("reshape", "broadcast_to", "cast", "stop_gradient"):
        value = fill_of(node.args[0])
        rounds = op_of(node) == "cast" and node.args[0].tensor_spec.dtype in dtypes.HALVES
        value = None if rounds else value
    elif weight and is_unnamed(weight) and weight.spec.size == 1:
        value = weight.array().item()
    else:
        value = node.kwargs["value"] if op_of(node) == "full" else None
    if isinstance(value, float) and not math.isfinite(value) and dtype not in dtypes.FLOATS:
        return None
    return dtypes.coerce(value, dtype) if isinstance(value, dtypes.Scalar) else value


def same_layer(first: Node, second: Node) -> bool:
    """Whether one call of one layer made both."""
    places = [
        [(origin.scope, origin.module_path, origin.grad_enabled) for origin in node.origins[:1]]
        for node in (first, second)
    ]
    return places[0] == places[1]


def same_line(first: Node, second: Node) -> bool:
    return same_layer(first, second) and first.source == second.source


def same_call(first: Node, second: Node) -> bool:
    """Whether both stem from one call in the original's code."""
    return first.origins[:1] == second.origins[:1]


def inner(node: Node, operand: object, *ops: str) -> Node | None:
    """`operand`, if it is one of `ops` and exists only to feed `node` in the same layer."""
    if isinstance(operand, Node) and op_of(operand) in ops and same_layer(operand, node):
        return operand if len(operand.users) == 1 else None
    return None
