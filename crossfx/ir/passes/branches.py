"""Merges the convolutions of one input whose results are summed: structural re-parameterisation.

RepVGG, MobileOne and PP-LCNet are trained with such branches, and often deployed with them too.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import attrs
import numpy as np

from crossfx.ir import nest, ops
from crossfx.ir.canonical.builder import Builder, Value
from crossfx.ir.canonical.graph import CanonicalGraph
from crossfx.ir.canonical.rewrite import rewrite
from crossfx.ir.dims import SymDim
from crossfx.ir.nest import Arguments, Keywords
from crossfx.ir.node import Node
from crossfx.ir.passes.constants import array_of, is_known, weight_of
from crossfx.ir.passes.scales import EXACT_ENOUGH


@attrs.frozen(eq=False)
class _Branch:
    """A convolution, with its operands in the new graph."""

    node: Node
    x: Value
    weight: Value
    bias: Value | None

    @property
    def taps(self) -> list[range]:
        """For each axis, the positions in the input that the first output reads."""
        geometry = self.weight.shape[2:], self.node.kwargs["padding"], self.node.kwargs["dilations"]
        return [
            range(-before, size * gap - before, gap)
            for size, (before, _), gap in zip(*geometry, strict=True)
        ]

    def covers(self, other: _Branch) -> bool:
        """Whether `other` reads nothing that this one does not, and so merges at no cost."""
        ours, theirs = self.node.kwargs, other.node.kwargs
        is_alike = all(ours[key] == theirs[key] for key in ("strides", "groups"))
        taps = zip(self.taps, other.taps, strict=True)
        return is_alike and self.x.node is other.x.node and all({*b} <= {*a} for a, b in taps)


def merge_branches(graph: CanonicalGraph) -> CanonicalGraph:
    """`graph` must have had its scales folded, so that each branch is one convolution."""
    if not any(sum(map(_is_branch, node.users)) > 1 for node in graph.walk()):
        return graph
    # What each branch, and each sum that is part of a longer one, adds up to.
    terms: dict[Node, Sequence[_Branch | Value]] = {}

    def visit(node: Node, args: Arguments, kwargs: Keywords) -> Value | None:
        if _is_branch(node) and all(is_known(x) for x in args[1:] if x is not None):
            terms[node] = [_Branch(node, *args)]
        if not _is_sum(node):
            return None
        found = [x for old, new in zip(node.args, args, strict=True) for x in terms.pop(old, [new])]
        if _is_term(node):
            terms[node] = found
            return None
        groups = _groups([term for term in found if isinstance(term, _Branch)])
        if all(len(group) == 1 for group in groups):
            return None
        others = [term for term in found if isinstance(term, Value)]
        return functools.reduce(operator.add, [*map(_merged, groups), *others])

    return rewrite(graph, visit)


def _is_sum(node: Node) -> bool:
    """Whether it adds two tensors without broadcasting."""
    operands = node.all_input_nodes if node.target is ops.add else ()
    return [used.spec for used in operands] == [node.spec] * 2


def _is_term(node: Node) -> bool:
    return len(node.users) == 1 and all(map(_is_sum, node.users))


def _is_branch(node: Node) -> bool:
    return (
        node.target is ops.conv
        and _is_term(node)
        and node.tensor_spec.dtype in EXACT_ENOUGH
        and not nest.leaves(dict(node.kwargs), SymDim)
    )


def _groups(branches: Sequence[_Branch]) -> list[list[_Branch]]:
    """The first of each group covers the rest."""
    groups: list[list[_Branch]] = []
    for branch in sorted(branches, key=lambda it: -int(it.weight.size)):
        group = next((group for group in groups if group[0].covers(branch)), None)
        if group is None:
            groups.append(group := [])
        group.append(branch)
    return groups


def _merged(group: Sequence[_Branch]) -> Value:
    widest, dtype = group[0], group[0].x.dtype
    filters = np.zeros(tuple(map(int, widest.weight.shape)))
    bias = np.zeros(len(filters))
    for branch in group:
        places = [[*map(a.index, b)] for a, b in zip(widest.taps, branch.taps, strict=True)]
        filters[np.ix_(*map(range, filters.shape[:2]), *places)] += array_of(branch.weight)
        bias += 0 if branch.bias is None else array_of(branch.bias)
    with Builder.current().at(*(origin for branch in group for origin in branch.node.origins)):
        weights = (weight_of(array.astype(dtype)) for array in (filters, bias))
        return ops.conv(widest.x, *weights, **widest.node.kwargs)
