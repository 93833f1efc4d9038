"""The weights of two models that correspond, read and written through their layers' layouts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import attrs
import numpy as np

from crossfx.comparison.align.anchors import slot_pairs
from crossfx.comparison.align.matcher import Alignment, Pair
from crossfx.comparison.explain.places import place_of_layer
from crossfx.comparison.graph.slots import Slot, WeightSet
from crossfx.comparison.models.bound import BoundModel
from crossfx.comparison.report.findings import Place
from crossfx.comparison.report.sides import Both, Side
from crossfx.frontends.common.train_mode import RunningStatistics

# An array for each stored weight, such as its value or its gradient.
Arrays = Mapping[str, np.ndarray]


@attrs.frozen(eq=False)
class PairedWeight:
    slots: Both[Slot]
    places: Both[Place]

    def read(self, arrays: Both[Arrays]) -> Both[np.ndarray]:
        """Both in the right model's shape."""
        ours, theirs = (self.slots[x].read(WeightSet({}, arrays[x])) for x in Side)
        return Both(self.slots.right.fitted(ours), theirs)


@attrs.frozen
class WeightMap:
    """The parameters and the running statistics of two aligned models."""

    models: Both[BoundModel]
    parameters: list[PairedWeight]
    norms: list[tuple[Both[RunningStatistics], Both[Place]]]

    @classmethod
    def of(cls, models: Both[BoundModel], alignment: Alignment) -> WeightMap:
        parameters = {
            (ours.identity, theirs.identity): PairedWeight(Both(ours, theirs), _places(pair))
            for pair in alignment.layer_pairs
            for _, ours, theirs in slot_pairs(*pair)
            if all(_is_parameter(*both) for both in zip(models, (ours, theirs), strict=True))
        }
        return cls(models, list(parameters.values()), list(_norms(models, alignment)))

    def names(self, side: Side) -> list[str]:
        return list(dict.fromkeys(x for each in self.parameters for x in each.slots[side].names))

    def values(self, side: Side) -> Arrays:
        """A copy of each parameter as it now stands."""
        model = self.models[side]
        return {x: np.array(model.live.to_numpy(model.tensor(x))) for x in self.names(side)}

    def carried_over(self, arrays: Both[Arrays]) -> Arrays:
        """The right model's arrays, with the left one's values wherever they correspond."""
        result = WeightSet({}, arrays.right)
        for weight in self.parameters:
            weight.slots.right.write(result, weight.read(arrays).left)
        return result.staged


def _places(pair: Pair) -> Both[Place]:
    return Both(*map(place_of_layer, pair))


def _is_parameter(model: BoundModel, slot: Slot) -> bool:
    return all(model.weights[name].role == "parameter" for name in slot.names)


def _norms(
    models: Both[BoundModel], alignment: Alignment
) -> Iterator[tuple[Both[RunningStatistics], Both[Place]]]:
    """In training the graph does not read the statistics, so they are found through the layer."""
    modes = models.map(lambda model: model.live.training.mode)
    layers = Both.of(lambda side: modes[side].layers(models[side].module))
    for places in dict.fromkeys(map(_places, alignment.layer_pairs)):
        ours, theirs = (modes[x].statistics(layers[x].get(places[x].module_path)) for x in Side)
        if ours and theirs:
            yield Both(ours, theirs), places
