"""Back-propagates through both real models, and finds the first place where the gradients part."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from crossfx.comparison.alignment import Pair
from crossfx.comparison.anchors import slot_pairs
from crossfx.comparison.evaluation import as_traced
from crossfx.comparison.flow import viewed
from crossfx.comparison.places import place_of_layer
from crossfx.comparison.report import Finding, Place, listed
from crossfx.comparison.side import Side
from crossfx.comparison.study import Outcome, Study
from crossfx.comparison.subject import Example
from crossfx.comparison.tolerance import epsilon, is_float
from crossfx.comparison.values import Watcher, held_by
from crossfx.comparison.weights import WeightSet
from crossfx.ir import dtypes, nest
from crossfx.ir.errors import InputError
from crossfx.ir.node import Node
from crossfx.ir.regions import Region

# Gradients that are zero in theory, as a key's bias has, are held to this share of the largest.
_FLOOR = 1e-3
_RETRIES = 2


@attrs.define
class Backward:
    """The gradients of one run, by canonical node and by weight. Zeros where none arrived.

    `written` gives the written node that first holds a value, and `stops` the one that cuts it off.
    """

    nodes: dict[Node, np.ndarray] = attrs.Factory(dict)
    weights: dict[str, np.ndarray] = attrs.Factory(dict)
    written: dict[Node, Node] = attrs.Factory(dict)
    stops: dict[Node, Node] = attrs.Factory(dict)


def gradient_findings(
    study: Study, outcome: Outcome, rounding: float, is_parted: bool
) -> list[Finding]:
    """If the results differ already, so will the gradients, and only cuts in their flow count."""
    for side in study.sides:
        if side.subject.capture is None or not side.subject.has_data:
            raise InputError(
                f"the {side.subject.role} model is a loaded graph or has no weights, so it has no "
                "gradients. Pass the model with its weights, or gradients=False."
            )
    comparison = _GradientComparison(study, outcome)
    findings = list(comparison.frozen())
    if is_parted:
        return findings + list(comparison.stopped(None))
    parted = comparison.parted_leaves(20 * rounding)
    return findings + (list(comparison.stopped(parted)) or comparison.first_parting(parted))


class _GradientComparison:
    def __init__(self, study: Study, outcome: Outcome) -> None:
        self._study, self._outcome = study, outcome
        self._weights = (study.weights[0], outcome.weights)
        self._names = study.wording.names
        self._example = study.left.subject.example
        self._bar = 0.0

    def frozen(self) -> Iterator[Finding]:
        found = {}
        for pair in self._outcome.alignment.layer_pairs:
            for side in (0, 1):
                names = [
                    name
                    for _, *slots in slot_pairs(*pair)
                    if self._trains(1 - side, slots[1 - side].names)
                    for name in slots[side].names
                    if not self._trains(side, [name])
                ]
                if names:
                    message = (
                        f"{listed(names)} {'is' if len(names) == 1 else 'are'} frozen in "
                        f"{self._names[side]} and trained in {self._names[1 - side]}"
                    )
                    found.setdefault(
                        message, Finding("gradient", message, *map(place_of_layer, pair))
                    )
        yield from found.values()

    def parted_leaves(self, bar: float) -> dict[Pair, float]:
        """The layers and inputs whose gradients differ.

        A value that rounding puts on the other side of a kink, such as ReLU's, changes a gradient
        by far more than rounding. But that goes away when the inputs are nudged.
        """
        first = self._both(self._example, watch=False)
        errors = self._errors(*first)
        self._bar = bar
        for attempt in range(_RETRIES):
            if max(errors.values(), default=0) <= self._bar:
                break
            ours, theirs = self._both(_nudged(self._example, attempt), watch=False)
            again = self._errors(ours, theirs)
            errors = {pair: min(error, again[pair]) for pair, error in errors.items()}
            noise = max(
                (
                    _error(x, ours.weights[name], _floor(ours))
                    for name, x in first[0].weights.items()
                ),
                default=0,
            )
            self._bar = max(self._bar, min(2 * noise, 0.05))
        return {pair: error for pair, error in errors.items() if error > self._bar}

    def stopped(self, parted: dict[Pair, float] | None) -> Iterator[Finding]:
        """Values that one model cuts off from the gradient and the other does not."""
        if parted == {}:
            return
        runs = self._watched()
        twins = self._twins()
        for side, run in enumerate(runs):
            flow, other = self._study.sides[side].flow, runs[1 - side]
            their_stops = {viewed(node) for node in other.stops}
            for node, written in reversed(run.stops.items()):
                partners = twins.get(viewed(node), [])
                if not partners or not their_stops.isdisjoint(partners):
                    continue
                if parted is None or any(flow.leads_to(pair[side].head, node) for pair in parted):
                    message = (
                        f"the gradient stops at {_label(written)} in {self._names[side]}, "
                        f"and flows on in {self._names[1 - side]}"
                    )
                    places = [_place(written), Place.of(partners[0])]
                    yield Finding("gradient", message, *(places[::-1] if side else places))

    def first_parting(self, parted: dict[Pair, float]) -> list[Finding]:
        """The last op, going forward, that is given equal gradients and passes on different ones."""
        if not parted:
            return []
        ours, theirs = self._watched()
        right = self._outcome.right
        pair = max(parted, key=lambda pair: pair[1].position)
        places, error = [*map(place_of_layer, pair)], parted[pair]
        subject = (
            f"the input {pair[0].node.name}" if not pair[0].is_layer else "this layer's weights"
        )
        message = f"the gradients of {subject} differ"
        later = [node for node in theirs.written if right.flow.leads_to(pair[1].node, node)]
        for node in reversed(right.flow.in_order(later)):
            errors = {
                partner: _error(
                    layout.to_right(ours.nodes[partner], node.spec.shape), theirs.nodes[node], 0
                )
                for partner, layout in right.partners.get(node, {}).items()
                if partner in ours.written and node in right.flow.dynamic
            }
            if errors and min(errors.values()) > self._bar:
                partner = min(errors, key=errors.__getitem__)
                users = _differing_users(ours.written[partner], theirs.written[node])
                places, error = [*map(_place, users)], errors[partner]
                message = f"the gradients that {_label(users[1])} passes back in {self._names[1]} differ from those in {self._names[0]}"
                break
        return [Finding("gradient", f"{message}, by {error:.1e}; later ones agree", *places)]

    def _trains(self, side: int, names: Sequence[str]) -> bool:
        return any(self._weights[side].weights[name].trainable for name in names)

    def _twins(self) -> dict[Node, list[Node]]:
        """For a node of either model, those of the other with its value, or its weights."""
        pairs = [
            (viewed(left), viewed(node))
            for node, lefts in self._outcome.right.partners.items()
            for left in lefts
        ]
        for pair in self._outcome.alignment.layer_pairs:
            pairs += [
                (viewed(ours.node), viewed(theirs.node)) for _, ours, theirs in slot_pairs(*pair)
            ]
        twins: dict[Node, list[Node]] = {}
        for left, right in pairs:
            twins.setdefault(left, []).append(right)
            twins.setdefault(right, []).append(left)
        return twins

    def _errors(self, ours: Backward, theirs: Backward) -> dict[Pair, float]:
        sets = [
            WeightSet(
                weights.weights, lambda w, run=run: run.weights.get(w.name, np.zeros(w.spec.shape))
            )
            for weights, run in zip(self._weights, (ours, theirs), strict=True)
        ]
        errors, floor = {}, _floor(ours)
        for pair in self._outcome.alignment.pairs:
            found = [
                _error(right.fitted(left.read(sets[0])), right.read(sets[1]), floor)
                for _, left, right in slot_pairs(*pair)
                if self._trains(0, left.names) and self._trains(1, right.names)
            ]
            if pair[0].kind == "input" and pair[0].node in ours.nodes:
                found = [_error(ours.nodes[pair[0].node], theirs.nodes[pair[1].node], 0)]
            errors[pair] = max(found, default=0.0)
        return errors

    def _watched(self) -> tuple[Backward, Backward]:
        return self._both(self._example, watch=True)

    def _both(self, example: Example, watch: bool) -> tuple[Backward, Backward]:
        ours, theirs = (
            _backward(side, weights, example, watch)
            for side, weights in zip(self._study.sides, self._weights, strict=True)
        )
        return ours, theirs


def _backward(side: Side, weights: WeightSet, example: Example, watch: bool) -> Backward:
    """With `watch` the written graph runs, node by node, and otherwise the model itself."""
    subject, found = side.subject, Backward()
    framework, training = subject.live, subject.live.training
    with (
        subject.holding(weights.staged),
        training.recording(subject.module),
        subject.blaming("failed to back-propagate"),
    ):
        leaves = {id(array): subject.as_tensor(array) for array in example.arrays}
        wanted: dict[Any, Any] = {}
        for node, array in side.inputs(example).items():
            if is_float(array):
                wanted[node] = leaves[id(array)]
                training.track(wanted[node])
                # Models may write to their inputs, which a leaf does not allow.
                leaves[id(array)] = wanted[node] * 1
        wanted |= {name: subject.tensor(name) for name, w in subject.weights.items() if w.trainable}
        args, kwargs = example.arguments(lambda array: leaves[id(array)])
        if watch:
            found.written.update(
                zip(side.flow.graph.inputs, subject.capture.graph.placeholders, strict=False)
            )
            result = Watcher(side, _recorder(side, found)).call((args, kwargs))
        else:
            result = subject.module(*args, **kwargs)
        tensors = [
            x for x in nest.leaves(nest.pack(result, framework.is_tensor)) if framework.is_tensor(x)
        ]
        seeded = [
            (tensors[place], subject.as_tensor(_seed(number, side.flow.outputs[place])))
            for number, place in enumerate(side.outputs)
            if training.is_tracked(tensors[place])
            and side.flow.outputs[place].spec.dtype in dtypes.FLOATS
        ]
        gradients = [None] * len(wanted)
        if seeded and wanted:
            gradients = training.gradients(*zip(*seeded, strict=True), list(wanted.values()))
        for (key, tensor), gradient in zip(wanted.items(), gradients, strict=True):
            array = (
                np.zeros(tuple(tensor.shape))
                if gradient is None
                else np.array(framework.to_numpy(gradient))
            )
            (found.weights if isinstance(key, str) else found.nodes)[key] = array
    found.written = {
        node: written for node, written in found.written.items() if node in found.nodes
    }
    return found


def _recorder(side: Side, found: Backward) -> Callable[[Node, Any, Any], None]:
    framework, training = side.subject.live, side.subject.live.training

    def is_tracked(value: Any) -> bool:
        return framework.is_tensor(value) and training.is_tracked(value)

    def keep(node: Node, gradient: Any) -> None:
        if gradient is not None:
            found.nodes[node] = np.array(framework.to_numpy(gradient))

    def record(written: Node, result: Any) -> None:
        for node, tensor in held_by(side.flow, written, nest.pack(result, framework.is_tensor)):
            if not framework.is_tensor(tensor) or node.spec.dtype not in dtypes.FLOATS:
                continue
            if not training.is_tracked(tensor):
                sources = [
                    x
                    for used in written.all_input_nodes
                    for x in nest.leaves(side.flow.graph.results.get(used.name), Node)
                ]
                is_fed = any(x in tracked and x not in found.stops for x in sources)
                if is_fed or (isinstance(written.target, Region) and node in side.flow.dynamic):
                    inner = (
                        [*written.kwargs["body"].walk()]
                        if isinstance(written.target, Region)
                        else []
                    )
                    found.stops = {x: stop for x, stop in found.stops.items() if stop not in inner}
                    found.stops.setdefault(node, written)
            else:
                tracked.add(node)
                if node not in found.written and node in side.flow.dynamic:
                    found.written[node], found.nodes[node] = written, np.zeros(node.spec.shape)
                    training.watch(tensor, lambda gradient, node=node: keep(node, gradient))

    tracked = {node for node in side.flow.graph.inputs if node.spec.dtype in dtypes.FLOATS}
    return record


def _seed(number: int, output: Node) -> np.ndarray:
    """The gradient that an output starts with, the same for both models."""
    values = np.random.default_rng(number).standard_normal(output.spec.size)
    return as_traced(values.reshape(output.spec.shape), output)


def _nudged(example: Example, seed: int) -> Example:
    rng = np.random.default_rng(seed)

    def nudge(array: np.ndarray) -> np.ndarray:
        factors = 1 + 8 * epsilon(array.dtype.name) * rng.standard_normal(array.shape)
        return np.asarray(array.astype(float) * factors).astype(array.dtype)

    return example.with_arrays([nudge(x) if is_float(x) else x for x in example.arrays])


def _size(array: np.ndarray) -> float:
    return (
        float(np.sqrt(np.mean(np.square(np.nan_to_num(array.astype(float))))))
        if array.size
        else 0.0
    )


def _floor(run: Backward) -> float:
    return _FLOOR * max(map(_size, run.weights.values()), default=0.0)


def _error(ours: np.ndarray, theirs: np.ndarray, floor: float) -> float:
    if not np.array_equal(np.isnan(ours.astype(float)), np.isnan(theirs.astype(float))):
        return np.inf
    gap = _size(ours.astype(float) - theirs.astype(float))
    return gap and gap / max(_size(ours), _size(theirs), floor)


def _differing_users(left: Node, right: Node) -> tuple[Node, Node]:
    """The consumers of two equal values, by preference ones that the other side lacks."""
    users = [
        [user for user in node.users if user.op != "output"] or [node] for node in (left, right)
    ]
    labels = [{_label(user).lower() for user in side} for side in users]
    ours, theirs = (
        min(side, key=lambda user, other=other: _label(user).lower() in other)
        for side, other in zip(users, reversed(labels), strict=True)
    )
    return ours, theirs


def _label(written: Node) -> str:
    if isinstance(written.target, str | Region):
        return str(written.target)
    return getattr(written.target, "__name__", written.name)


def _place(written: Node) -> Place:
    return Place(written.module_path, written.source, _label(written))
