"""What the pairing of the layers says, before any value is looked at."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from crossfx.api.compiling import Compiled
from crossfx.comparison.align.anchors import slot_pairs
from crossfx.comparison.align.matcher import Alignment, Pair
from crossfx.comparison.explain.places import place_of_layer
from crossfx.comparison.explain.weights import WeightComparison
from crossfx.comparison.models.pair import ModelPair
from crossfx.comparison.report.findings import TOP_LEVEL, Finding, Place, counted, listed
from crossfx.comparison.report.sides import Side

_AMBIGUITIES_SHOWN = 3
# Models are unrelated if a smaller share of their layers is alike, and they have more faults.
_LOW_LIKENESS, _FEW_FAULTS = 0.35, 4
_FAIR_LIKENESS, _MANY_FAULTS = 0.75, 12


def unrelated(
    models: ModelPair, alignment: Alignment, findings: Sequence[Finding] = ()
) -> Finding | None:
    """One finding in place of many, for models that have little in common."""
    faults = len({(x.message, x.right and x.right.source) for x in findings})
    unpaired = len(alignment.unpaired([*alignment.left, *alignment.right]))
    if not findings and unpaired > len(alignment.layer_pairs) / 4:
        faults = min(unpaired, _MANY_FAULTS)
    most = _FEW_FAULTS if alignment.likeness < _LOW_LIKENESS else _MANY_FAULTS
    if alignment.likeness >= _FAIR_LIKENESS or faults <= most:
        return None
    names, counts = models.labels.names, [len(side.layers) for side in models.sides]
    alike = sum(ours.key == theirs.key for ours, theirs in alignment.layer_pairs)
    message = (
        f"the models look unrelated: {names[0]} has {counted(counts[0], 'layer')} with weights "
        f"and {names[1]} has {counts[1]}, of which {alike} correspond. "
        "Check that these are the models that you meant."
    )
    return Finding("structure", message, *TOP_LEVEL)


def untransferred(models: ModelPair, alignment: Alignment) -> Finding | None:
    compared = WeightComparison(alignment, models.weights, models.labels)
    if isinstance(models.sides.right.model.given, Compiled) or not compared.are_unrelated():
        return None
    message = (
        f"the weights differ in {len(compared.mismatches)} of {len(alignment.layer_pairs)} "
        "layers, as if they had never been transferred. Call transfer_weights, or pass "
        'weights="copy". The rest was compared as if they had been copied.'
    )
    return Finding("weight", message, *map(place_of_layer, next(iter(compared.mismatches))))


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


def pairing_notes(models: ModelPair, alignment: Alignment) -> Iterator[Finding]:
    yield from _against_their_names(alignment)
    yield from (finding for _, finding in ties(models, alignment))
    unused = [side.model.unused_parameters() for side in models.sides]
    for side, names in zip(Side, unused, strict=True):
        if len(names) > len(unused[side.other]):
            message = f"unmatched in {models.labels.names[side]}, and never used: {listed(names)}"
            yield Finding.sided("weight", message, side, Place(names[0].rpartition(".")[0]), None)


def ties(models: ModelPair, alignment: Alignment) -> Iterator[tuple[list[Pair], Finding]]:
    """Tensors that one model shares between layers where the other keeps one for each."""
    names = models.labels.names
    for side in Side:
        uses: dict[object, dict[tuple[str, ...], Pair]] = {}
        for pair in alignment.layer_pairs:
            for _, *slots in slot_pairs(*pair):
                uses.setdefault(slots[side].identity, {}).setdefault(slots[side.other].names, pair)
        told = set()
        for copies in uses.values():
            pairs = list(copies.values())
            if len(pairs) > 1 and pairs[-1] not in told:
                told.add(pairs[-1])
                separate = listed([name for group in copies for name in group])
                message = (
                    f"{separate} are separate in {names[side.other]} and tied in {names[side]}"
                )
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
