"""The two models of a comparison, ready to be aligned and run."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

import attrs

from crossfx.comparison.align.blocks import align_around_extra_blocks
from crossfx.comparison.align.matcher import Alignment, Pair
from crossfx.comparison.align.weight_map import staged_copy
from crossfx.comparison.explain.wording import Labels
from crossfx.comparison.graph.flat import is_tensor
from crossfx.comparison.graph.slots import WeightSet
from crossfx.comparison.models.anchored import AnchoredGraph, Hints, both_sides
from crossfx.comparison.models.bound import BoundModel
from crossfx.comparison.models.runners import Outputs, Runner, runner_for
from crossfx.comparison.numerics.tolerance import Tolerance, coarsest, epsilon
from crossfx.comparison.report.progress import Progress
from crossfx.comparison.report.sides import Both, Side

# Models without data are run on made-up weights up to these many elements.
_MADE_UP_WEIGHTS = _MADE_UP_VALUES = 150_000_000
# Past this many elements the graphs are evaluated in their own dtypes, to halve the memory.
_WIDE_VALUES = 200_000_000


@attrs.frozen(eq=False)
class ModelPair:
    """Both models, with their own weights. `has_values` if those are real, or could be made up."""

    sides: Both[AnchoredGraph]
    runners: Both[Runner]
    weights: Both[WeightSet]
    has_values: bool
    labels: Labels
    progress: Progress

    @classmethod
    def of(
        cls, models: Both[BoundModel], names: Both[str], hints: Hints | None, progress: Progress
    ) -> ModelPair:
        sides = both_sides(models, hints)
        has_values = all(model.has_data for model in models) or all(map(_is_small, sides))
        weights = sides.map(lambda side: side.weight_set(make_up=has_values))
        labels = Labels(names, models.map(lambda model: model.graph.framework))
        return cls(sides, sides.map(runner_for), weights, has_values, labels, progress)

    @property
    def has_data(self) -> bool:
        return all(side.model.has_data for side in self.sides)

    def align(self, forced: Iterable[Pair] = ()) -> Alignment:
        """From the inputs, the outputs, the `forced` pairs and the hints on single layers."""
        left, right = self.sides
        ends = {anchor.key: anchor for anchor in right.anchors if not anchor.is_layer}
        known = [*((x, ends[x.key]) for x in left.anchors if x.key in ends), *forced]
        taken = {anchor for pair in known for anchor in pair}
        for group in sorted({x.hint_group for x in left.layers if x.hint_group is not None}):
            ours, theirs = ([x for x in y.layers if x.hint_group == group] for y in self.sides)
            if len(ours) == len(theirs) == 1 and taken.isdisjoint([*ours, *theirs]):
                known.append((ours[0], theirs[0]))
        return align_around_extra_blocks(left.anchors, right.anchors, known)

    def is_learned(self, layers: Pair) -> bool:
        return any(layer.is_learned for layer in layers)

    def copied(self, alignment: Alignment, also: Collection[Pair] = ()) -> WeightSet:
        """The right model's weights once the learned ones, and those of `also`, are copied."""
        pairs = [pair for pair in alignment.layer_pairs if pair in also or self.is_learned(pair)]
        return staged_copy(pairs, *self.weights)

    def real_outputs(self, side: Side, weights: WeightSet | None = None) -> Outputs:
        example = self.sides[side].model.example
        return self.runners[side].outputs(weights or self.weights[side], example)


def fit_tolerance(tolerance: Tolerance, sides: Sequence[AnchoredGraph]) -> Tolerance:
    """For the coarsest dtype that either model takes or stores, or that both compute in."""
    outer, inner = set(), []
    for side in sides:
        parameters = [w.spec for w in side.model.weights.values() if w.role == "parameter"]
        outer |= {
            spec.dtype for spec in (*(x.tensor_spec for x in side.flat.graph.inputs), *parameters)
        }
        inner.append(
            coarsest({x.tensor_spec.dtype for x in side.flat.input_dependent if is_tensor(x)})
        )
    is_wide = all(side.values_held <= _WIDE_VALUES for side in sides)
    return attrs.evolve(tolerance, dtype=coarsest({*outer, min(inner, key=epsilon)}), wide=is_wide)


def _is_small(side: AnchoredGraph) -> bool:
    weights = sum(weight.spec.size for weight in side.model.weights.values())
    return weights <= _MADE_UP_WEIGHTS and side.values_held <= _MADE_UP_VALUES
