"""What `transfer_weights` returns."""

from __future__ import annotations

import collections
import json
from collections.abc import Iterator, Sequence

import attrs
import numpy as np
from tabulate import tabulate

from crossfx.comparison.align.anchors import slot_pairs
from crossfx.comparison.align.matcher import Alignment
from crossfx.comparison.graph.slots import WeightSet
from crossfx.comparison.report.sides import Both, Side
from crossfx.comparison.transfer.copying import folded_biases

JSON_VERSION = 1


@attrs.frozen
class MappedWeight:
    """One tensor of the destination, the tensors that it was made from, and how."""

    destination: str
    sources: tuple[str, ...]
    how: str


@attrs.frozen(repr=False)
class WeightMapping:
    """Which weights went where.

    `unused` ones of the source had no place, and `kept` ones of the destination no source. `error`
    is how far the outputs then differ, relative to the largest, and None if their shapes do.
    """

    entries: list[MappedWeight]
    unused: list[str]
    kept: list[str]
    error: float | None

    def to_json(self) -> str:
        error = self.error if self.error is not None and np.isfinite(self.error) else None
        header = {"format": "crossfx-weight-mapping", "version": JSON_VERSION}
        return json.dumps(header | attrs.asdict(self) | {"error": error}, indent=2)

    def __str__(self) -> str:
        rows = [(" + ".join(x.sources), x.destination, x.how) for x in self.entries]
        rows += [(name, "", "unused") for name in self.unused]
        rows += [("", name, "kept") for name in self.kept]
        return tabulate(rows, ("source", "destination", "how"), disable_numparse=True)

    def __repr__(self) -> str:
        return f"<WeightMapping: {len(self.entries)} tensors>"


def mapped_weights(alignment: Alignment, weights: Both[WeightSet]) -> Iterator[MappedWeight]:
    """For each tensor that is staged on the right."""
    sources: dict[str, dict[str, None]] = collections.defaultdict(dict)
    for pair in alignment.layer_pairs:
        for _, ours, theirs in slot_pairs(*pair):
            for name in theirs.names:
                sources[name].update(dict.fromkeys(ours.names))
    folds = {}
    for folded in folded_biases(alignment):
        is_zeroed = folded.side is Side.RIGHT
        for name in (folded.bias if is_zeroed else folded.means.right).names:
            folds[name] = "zeroed" if is_zeroed else "with the bias folded in"
            sources[name].update({} if is_zeroed else dict.fromkeys(folded.bias.names))
    for name, names in sources.items():
        if name in weights.right.staged:
            how = folds.get(name) or _how([weights.left[x] for x in names], weights.right[name])
            yield MappedWeight(name, tuple(names), how)


def _how(sources: Sequence[np.ndarray], result: np.ndarray) -> str:
    source, *others = sources
    if others or source.size != result.size:
        return "packed" if others else "split"
    forms = {"copied": source, "transposed": source.T, "reshaped": source.reshape(result.shape)}
    return next((how for how, x in forms.items() if np.array_equal(x, result)), "rearranged")
