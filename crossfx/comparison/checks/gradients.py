"""Finds the first place, going backward, where the gradients of two models part."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from crossfx.comparison.align.anchors import slot_pairs
from crossfx.comparison.align.matcher import Pair
from crossfx.comparison.checks.graph_diff import GraphDiff
from crossfx.comparison.checks.pairing import ties
from crossfx.comparison.explain.places import place_of_layer
from crossfx.comparison.graph.flat import shape_of, viewed
from crossfx.comparison.graph.slots import WeightSet
from crossfx.comparison.models.backward import Backward, backward
from crossfx.comparison.models.example import Example
from crossfx.comparison.models.pair import ModelPair
from crossfx.comparison.numerics.tolerance import epsilon, is_float
from crossfx.comparison.report.findings import Finding, Place, listed
from crossfx.comparison.report.sides import Both, Side
from crossfx.errors import InputError
from crossfx.ir import ops
from crossfx.ir.node import Node
from crossfx.ir.written.regions import Region

# Gradients that are zero in theory, as a key's bias has, are held to this share of the largest.
_FLOOR = 1e-2
# The backward pass rounds again, and amplifies the rounding of the forward one.
_MARGIN = 20
_MOST_NOISE = 0.05
_NUDGES = 2
# Below this, squares underflow in float32.
_SMALLEST_NORM = 1e-12


def gradient_findings(
    models: ModelPair, diff: GraphDiff, rounding: float, is_parted: bool
) -> list[Finding]:
    """If the results differ already, so will the gradients, and only cuts in their flow count."""
    for side in models.sides:
        if side.model.capture is None or not side.model.has_data:
            raise InputError(
                f"the {side.model.role} model is a loaded graph or has no weights, so it has no "
                "gradients. Pass the model with its weights, or gradients=False."
            )
    gradients = _Gradients(models, diff, min(_MARGIN * rounding, 0.25))
    findings = list(dict.fromkeys(gradients.frozen()))
    if is_parted:
        return [*findings, *gradients.stopped(diff.alignment.pairs)]
    parted = gradients.parted()
    for pairs, tie in ties(models, diff.alignment):
        if not parted.keys().isdisjoint(pairs):
            parted = {pair: error for pair, error in parted.items() if pair not in pairs}
            message = f"{tie.message}, so their gradients differ"
            findings.append(Finding("gradient", message, tie.left, tie.right))
    for pair, finding in list(gradients.padding_rows(parted)):
        del parted[pair]
        findings.append(finding)
    if parted:
        findings += list(gradients.stopped(parted)) or [gradients.first_parting(parted)]
    return findings


class _Gradients:
    """The gradients of both real models, and the `bar` past which they differ."""

    def __init__(self, models: ModelPair, diff: GraphDiff, bar: float) -> None:
        self._sides, self._diff, self._bar = models.sides, diff, bar
        self._weights, self._labels, self._names = diff.weights, models.labels, models.labels.names
        self._examples = models.sides.map(lambda side: side.model.example)

    def frozen(self) -> Iterator[Finding]:
        for pair in self._diff.alignment.layer_pairs:
            for side in Side:
                names = [
                    name
                    for _, *slots in slot_pairs(*pair)
                    for name in slots[side].names
                    if self._trains(side.other, slots[side.other].names)
                    and not self._trains(side, [name])
                ]
                if names:
                    message = (
                        f"{listed(names)} {'is' if len(names) == 1 else 'are'} frozen in "
                        f"{self._names[side]} and trained in {self._names[side.other]}"
                    )
                    yield Finding("gradient", message, *self._places_of(pair, side))

    def parted(self) -> dict[Pair, float]:
        """The layers and inputs whose gradients differ.

        A value that rounding puts on the other side of a kink, such as ReLU's, changes a gradient
        by far more than rounding. But that comes and goes when the inputs are nudged.
        """
        first = self._first
        errors = self._beyond_the_bar(self._errors(*first, self._diff.alignment.pairs))
        for seed in range(_NUDGES):
            if not errors:
                break
            examples = [_nudged(example, seed) for example in self._examples]
            ours = backward(self._sides.left, self._weights.left, examples[0])
            self._bar = max(self._bar, min(2 * _noise(first.left, ours), _MOST_NOISE))
            if errors := self._beyond_the_bar(errors):
                theirs = backward(self._sides.right, self._weights.right, examples[1])
                again = self._errors(ours, theirs, errors)
                errors = self._beyond_the_bar({x: min(errors[x], again[x]) for x in errors})
        return errors

    def _beyond_the_bar(self, errors: dict[Pair, float]) -> dict[Pair, float]:
        return {pair: error for pair, error in errors.items() if error > self._bar}

    def padding_rows(self, parted: Iterable[Pair]) -> Iterator[tuple[Pair, Finding]]:
        """Embeddings whose gradients differ only in a row that one of them keeps fixed."""
        for pair in parted:
            rows = [layer.head.kwargs.get("padding_idx") for layer in pair]
            if rows[0] != rows[1] and all(layer.head.target is ops.embedding for layer in pair):
                ours, theirs = (pair[x].main_slot.read(self._sets(self._first)[x]) for x in Side)
                others = np.delete(np.stack([ours, theirs]), [x for x in rows if x is not None], 1)
                if _error(others[0], others[1]) <= self._bar:
                    message = self._labels.contrast(
                        "padding_idx, the row that gets no gradient,", *rows
                    )
                    yield pair, Finding("gradient", message, *map(place_of_layer, pair))

    def stopped(self, affected: Iterable[Pair]) -> Iterator[Finding]:
        """Values that one model cuts off from the gradient, and the other does not."""
        twins, affected = self._twins(), list(affected)
        for side, run in zip(Side, self._watched, strict=True):
            flat = self._sides[side].flat
            their_stops = set(map(viewed, self._watched[side.other].stops))
            for node, written in reversed(run.stops.items()):
                partners = twins.get(viewed(node), [])
                leaves = (slot.node for pair in affected for slot in pair[side].slots.values())
                starts = [*(pair[side].head for pair in affected), *map(viewed, leaves)]
                is_alone = partners and their_stops.isdisjoint(partners)
                if is_alone and any(flat.leads_to(start, node) for start in reversed(starts)):
                    message = (
                        f"the gradient stops at {_label(written)} in {self._names[side]}, "
                        f"and flows on in {self._names[side.other]}"
                    )
                    places = _place(written), Place.of(partners[0])
                    yield Finding.sided("gradient", message, side, *places)

    def first_parting(self, parted: dict[Pair, float]) -> Finding:
        """The last op that is given equal gradients and passes back different ones."""
        (ours, theirs), right = self._watched, self._diff.right
        pair = max(parted, key=lambda pair: pair[1].position)
        leads_to = right.flat.leads_to
        # A gradient that differed behind one of these would have changed those of its weights.
        agreeing = [
            other[1].node
            for other in self._diff.alignment.layer_pairs
            if other not in parted
            and all(self._trains(side, other[side].names) for side in Side)
            and leads_to(pair[1].node, other[1].node)
        ]
        later = [
            node
            for node in theirs.written
            if leads_to(pair[1].node, node) and not any(leads_to(x, node) for x in agreeing)
        ]
        for node in reversed(right.flat.in_order(later)):
            errors = {
                left: _error(layout.to_right(ours.nodes[left], shape_of(node)), theirs.nodes[node])
                for left, layout in right.partners.get(node, {}).items()
                if left in ours.written
            }
            if errors and min(errors.values()) > self._bar:
                left = min(errors, key=errors.__getitem__)
                users = _differing_users(ours.written[left], theirs.written[node])
                message = (
                    f"the gradient that {_label(users[1])} passes back in {self._names[1]} differs "
                    f"from that in {self._names[0]} by {errors[left]:.1e}; later ones agree"
                )
                return Finding("gradient", message, *map(_place, users))
        subject = "this layer's weights" if pair[0].is_layer else f"the input {pair[0].node.name}"
        message = f"the gradients of {subject} differ by {parted[pair]:.1e}; later ones agree"
        return Finding("gradient", message, *map(place_of_layer, pair))

    @functools.cached_property
    def _first(self) -> Both[Backward]:
        return self._run_both(self._examples)

    def _sets(self, runs: Sequence[Backward]) -> list[WeightSet]:
        """A weight's gradient is laid out as the weight is, so the same expressions read it."""
        both = zip(self._weights, runs, strict=True)
        return [WeightSet(x.weights, x.filled(0.0).staged | run.weights) for x, run in both]

    @functools.cached_property
    def _watched(self) -> Both[Backward]:
        return self._run_both(self._examples, watch=True)

    def _run_both(self, examples: Sequence[Example], watch: bool = False) -> Both[Backward]:
        return Both.of(lambda x: backward(self._sides[x], self._weights[x], examples[x], watch))

    def _trains(self, side: Side, names: Sequence[str]) -> bool:
        return any(self._weights[side].weights[name].trainable for name in names)

    def _places_of(self, pair: Pair, side: Side) -> list[Place]:
        """Those of the first pair that uses the same tensors, so that a packed one counts once."""
        pairs = self._diff.alignment.layer_pairs
        first = next(other for other in pairs if other[side].names == pair[side].names)
        return [place_of_layer(layer) for layer in first]

    def _twins(self) -> dict[Node, list[Node]]:
        """For a node of either model, those of the other with its value, or its weights."""
        pairs = [(x, node) for node, lefts in self._diff.right.partners.items() for x in lefts]
        for pair in self._diff.alignment.layer_pairs:
            pairs += [(ours.node, theirs.node) for _, ours, theirs in slot_pairs(*pair)]
        twins: dict[Node, list[Node]] = {}
        for left, right in pairs:
            twins.setdefault(viewed(left), []).append(viewed(right))
            twins.setdefault(viewed(right), []).append(viewed(left))
        return twins

    def _errors(self, ours: Backward, theirs: Backward, pairs: Iterable[Pair]) -> dict[Pair, float]:
        errors, floor, sets = {}, _floor(ours), self._sets((ours, theirs))
        for pair in pairs:
            left, right = pair[0].node, pair[1].node
            if pair[0].kind == "input" and left in ours.nodes and right in theirs.nodes:
                if layout := self._diff.right.layout_between(left, right):
                    gradient = layout.to_right(ours.nodes[left], shape_of(right))
                    errors[pair] = _error(gradient, theirs.nodes[right], floor * _FLOOR)
            elif pair not in self._diff.walk.compared.mismatches:
                found = [
                    (slots[1].fitted(slots[0].read(sets[0])), slots[1].read(sets[1]))
                    for _, *slots in slot_pairs(*pair)
                    if all(self._trains(side, slots[side].names) for side in Side)
                ]
                # A bias ahead of a norm gets only the rounding of sums as large as its weight's.
                scale = max([floor, *(_size(gradient) for gradient, _ in found)])
                errors[pair] = max((_error(*both, scale) for both in found), default=0.0)
        return errors


def _nudged(example: Example, seed: int) -> Example:
    """The same value gets the same nudge, so two examples in different layouts stay equal."""

    def nudge(array: np.ndarray) -> np.ndarray:
        noise = np.sin(np.frexp(np.nan_to_num(array.astype(float)))[0] * 1e6 + 2 * seed)
        factors = 1 + 12 * epsilon(array.dtype.name) * noise
        return np.asarray(array.astype(float) * factors).astype(array.dtype)

    return example.with_arrays([nudge(x) if is_float(x) else x for x in example.arrays])


def _size(array: np.ndarray) -> float:
    """The root mean square. Most arrays are spared a copy in float64, and cleaning."""
    values = array.ravel(order="K")
    with np.errstate(over="ignore", invalid="ignore"):
        norm = float(np.linalg.norm(values)) if values.dtype in (np.float32, np.float64) else 0.0
        if not _SMALLEST_NORM < norm < math.inf:
            norm = float(np.linalg.norm(np.nan_to_num(values.astype(float))))
    return norm / math.sqrt(array.size or 1)


def _floor(run: Backward) -> float:
    return _FLOOR * max(map(_size, run.weights.values()), default=0.0)


def _noise(first: Backward, nudged: Backward) -> float:
    """How far a nudge of the inputs moves one model's own gradients."""
    floor = _floor(first)
    errors = (_error(x, nudged.weights[name], floor) for name, x in first.weights.items())
    return max(errors, default=0.0)


def _error(ours: np.ndarray, theirs: np.ndarray, floor: float = 0.0) -> float:
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = np.subtract(ours, theirs, dtype=None if ours.itemsize > 2 else np.float32)
    if not np.isfinite(gaps).all() and not np.array_equal(np.isfinite(ours), np.isfinite(theirs)):
        return math.inf
    gap = _size(gaps)
    return gap and gap / max(_size(ours), _size(theirs), floor)


def _differing_users(left: Node, right: Node) -> list[Node]:
    """The consumers of two equal values, by preference ones that the other side lacks."""
    users = [[user for user in x.users if user.op != "output"] or [x] for x in (left, right)]
    labels = [{_label(user).lower() for user in side} for side in users]
    return [min(users[x], key=lambda user: _label(user).lower() in labels[x.other]) for x in Side]


def _label(written: Node) -> str:
    if isinstance(written.target, str | Region):
        return str(written.target)
    return getattr(written.target, "__name__", written.name)


def _place(written: Node) -> Place:
    return Place(written.module_path, written.source, _label(written))
