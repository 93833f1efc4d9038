"""Compares the constant tables that two subgraphs take by their values, however each is made."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from crossfx.comparison.explain.masks import is_seen
from crossfx.comparison.explain.wording import Labels, describe
from crossfx.comparison.graph.flat import family, viewed
from crossfx.comparison.graph.run import Run
from crossfx.comparison.locate.divergence import Divergence, Subgraph, Substitution
from crossfx.comparison.numerics.tolerance import difference, is_float, relative_difference, varies
from crossfx.comparison.report.findings import Finding, Place, listed
from crossfx.comparison.report.sides import Both
from crossfx.ir.canonical.op import Family
from crossfx.ir.node import Node


@attrs.frozen(eq=False)
class Table:
    """The tensor `node`, which holds no activations, as an operand of the elementwise op `user`."""

    run: Run
    node: Node
    user: Node

    @property
    def value(self) -> np.ndarray:
        return self.run.operand(self.user, self.node)

    @property
    def stored(self) -> list[Node]:
        """The tensors of the model that it is made from."""
        return [node for node in self.run.flat.ancestors(self.node) if node.op == "get_attr"]


@attrs.frozen(eq=False)
class TablePair:
    """Two tables of one form, their `entries` without repeats, and the left one `as_right`."""

    tables: Both[Table]
    entries: Both[np.ndarray]
    as_right: np.ndarray

    @property
    def distance(self) -> float:
        """The mean, since at their worst two cosines are as far apart as a cosine and a sine."""
        return float(difference(*self.entries).mean())

    @property
    def substitution(self) -> Substitution:
        ours, theirs = self.tables
        return Substitution(ours.node, theirs.node, self.as_right, [theirs.user])


def differing_tables(divergence: Divergence, bar: float) -> list[TablePair]:
    """Each table on the right with the left one that is closest to it, where that is not equal."""
    ours, theirs = (list(_tables_in(subgraph)) for subgraph in divergence.subgraphs)
    found = []
    for table in theirs:
        pairs = filter(None, (_paired(Both(other, table)) for other in ours))
        closest = min(pairs, key=lambda pair: pair.distance, default=None)
        if closest and relative_difference(*closest.entries) > bar:
            found.append(closest)
    return found


def table_finding(pairs: Sequence[TablePair], labels: Labels) -> Finding:
    tables = pairs[0].tables
    places = tables.map(lambda x: Place.of(viewed(x.node) if viewed(x.node).origins else x.user))
    if rotary := _rotary_difference(pairs, labels):
        return Finding("attribute", f"the constant tables of cos and sin differ: {rotary}", *places)
    gap = max(np.abs(pair.entries.left - pair.entries.right).max() for pair in pairs)
    user = describe(tables.left.run.flat, [tables.left.user])
    message = f"{user} takes a constant tensor with other values, by up to {gap:.2g}"
    for table, name in zip(tables, labels.names, strict=True):
        weights = map(table.run.flat.graph.weight_of, table.stored)
        if stored := [weight.name for weight in weights if weight.role == "buffer"]:
            message += f"; in {name} it comes from {listed(stored)}"
    return Finding("attribute", message, *places)


def _tables_in(subgraph: Subgraph) -> Iterator[Table]:
    """Masks are left to the comparison of attention, which knows what in them matters."""
    flat = subgraph.run.flat
    for user in subgraph.nodes:
        if user in flat.activations and family(user) is Family.ELEMENTWISE:
            for node in user.all_input_nodes:
                value = None if node in flat.activations else subgraph.run.operand(user, node)
                if not isinstance(value, np.ndarray) or not is_float(value):
                    continue
                if value.size > 1 and varies(value) and is_seen(value).all():
                    yield Table(subgraph.run, node, user)


def _paired(tables: Both[Table]) -> TablePair | None:
    """Only one of them may be repeated over the batch, or hold each frequency twice."""
    if tables.left.user.target is not tables.right.user.target:
        return None
    for only_broadcasts in (True, False):
        (ours, _), (theirs, indices) = (_entries(x.value, only_broadcasts) for x in tables)
        if ours.squeeze().shape == theirs.squeeze().shape:
            as_right = ours.reshape(theirs.shape)[np.ix_(*indices)]
            return TablePair(tables, Both(ours.squeeze(), theirs.squeeze()), as_right)
    return None


def _entries(array: np.ndarray, only_broadcasts: bool) -> tuple[np.ndarray, list[np.ndarray]]:
    """The array without repeated slices, and for each axis the indices that bring them back."""
    indices = []
    for axis, size in enumerate(array.shape):
        firsts = np.zeros(size, int)
        if not (array == array.take([0], axis)).all():
            seen: dict[bytes, int] = {}
            slices = () if only_broadcasts else np.moveaxis(array, axis, 0)
            firsts = np.array(
                [seen.setdefault(x.tobytes(), at) for at, x in enumerate(slices)] or range(size)
            )
        kept, inverse = np.unique(firsts, return_inverse=True)
        array = array.take(kept, axis)
        indices.append(inverse)
    return array, indices


def _rotary_difference(pairs: Sequence[TablePair], labels: Labels) -> str | None:
    """For a cosine and a sine of the position times frequencies that fall geometrically."""
    distinct = list({pair.entries.right.tobytes(): pair for pair in pairs}.values())
    if len(distinct) != 2 or distinct[0].entries.left.shape != distinct[1].entries.left.shape:
        return None
    cosine, sine = sorted((pair.entries for pair in distinct), key=lambda x: -x.left.mean())
    ours, theirs = map(_rotation, cosine, sine)
    if ours is None or theirs is None:
        return None
    subjects = ("the rotary base (rope_theta)", "the rotary angle for each position")
    clauses = [
        labels.contrast(*item)
        for item in zip(subjects, ours, theirs, strict=True)
        if item[1] != item[2]
    ]
    return (
        "; ".join(clauses) or "the rotary embeddings get other positions, or scale some frequencies"
    )


def _rotation(cosine: np.ndarray, sine: np.ndarray) -> tuple[float, float] | None:
    """The base of the frequencies and the highest of them, to four digits."""
    turns = cosine + 1j * sine
    if (
        turns.ndim < 2
        or turns.shape[-2] < 2
        or not np.allclose(np.abs(turns), np.abs(turns).max(), 1e-2)
    ):
        return None
    steps = (turns[..., 1:, :] / turns[..., :-1, :]).reshape(-1, turns.shape[-1])
    frequencies = np.unique(np.median(np.abs(np.angle(steps)), 0))[::-1]
    if len(frequencies) < 2 or not frequencies[1]:
        return None
    base = (frequencies[0] / frequencies[1]) ** len(frequencies)
    return float(f"{base:.4g}"), float(f"{frequencies[0]:.4g}")
