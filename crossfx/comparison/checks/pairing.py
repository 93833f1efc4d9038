"""What a user should know of how the layers were paired, though it changes no result."""

from __future__ import annotations

from collections.abc import Iterator

from crossfx.comparison.align.anchors import slot_pairs
from crossfx.comparison.align.matcher import Alignment, Pair
from crossfx.comparison.checks.graph_diff import GraphDiff
from crossfx.comparison.explain.places import place_of_layer
from crossfx.comparison.report.findings import Finding, Place, listed

_AMBIGUITIES_SHOWN = 3


def ambiguities(alignment: Alignment) -> Iterator[str]:
    for group in alignment.guesses[:_AMBIGUITIES_SHOWN]:
        paths = list(dict.fromkeys(place_of_layer(layer).title for layer in group))
        partner = alignment.partners.get(group[0])
        if len(paths) > 1 and partner is not None:
            hint = {paths[0]: place_of_layer(partner).module_path}
            yield (
                f"The pairing of {listed(paths, 4)} is ambiguous: dataflow cannot tell them apart, "
                f"so they were taken in order. To choose, pass hints such as {hint}."
            )


def pairing_notes(diff: GraphDiff, alignment: Alignment) -> Iterator[Finding]:
    yield from _against_their_names(alignment)
    yield from (finding for _, finding in ties(diff, alignment))
    unused = [side.model.unused_parameters() for side in diff.sides]
    for side, names in enumerate(unused):
        if len(names) > len(unused[1 - side]):
            message = f"unmatched in {diff.labels.names[side]}, and never used: {listed(names)}"
            yield Finding.sided("weight", message, side, Place(names[0].rpartition(".")[0]), None)


def ties(diff: GraphDiff, alignment: Alignment) -> Iterator[tuple[list[Pair], Finding]]:
    """Tensors that one model shares between layers where the other keeps one for each."""
    names = diff.labels.names
    for side in (0, 1):
        uses: dict[object, dict[tuple[str, ...], Pair]] = {}
        for pair in alignment.layer_pairs:
            for _, *slots in slot_pairs(*pair):
                uses.setdefault(slots[side].identity, {}).setdefault(slots[1 - side].names, pair)
        told = set()
        for copies in uses.values():
            pairs = list(copies.values())
            if len(pairs) > 1 and pairs[-1] not in told:
                told.add(pairs[-1])
                separate = listed([name for group in copies for name in group])
                message = f"{separate} are separate in {names[1 - side]} and tied in {names[side]}"
                yield pairs, Finding("weight", message, *map(place_of_layer, pairs[-1]))


def _against_their_names(alignment: Alignment) -> Iterator[Finding]:
    """A port that uses "gate" for "up" is right with copied weights, but not with a checkpoint."""
    places = [tuple(map(place_of_layer, pair)) for pair in alignment.layer_pairs]
    paths = {ours.module_path: theirs.module_path for ours, theirs in places}
    for ours, theirs in places:
        if (
            ours.module_path < theirs.module_path
            and paths.get(theirs.module_path) == ours.module_path
        ):
            message = (
                f"{ours.title} and {theirs.title} have changed roles, so weights that are copied "
                "by name would be swapped"
            )
            yield Finding("weight", message, ours, theirs)
