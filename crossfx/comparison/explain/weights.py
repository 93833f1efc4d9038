"""Compares the weights of paired layers, and says in what way they differ."""

from __future__ import annotations

import collections
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

import attrs
import numpy as np

from crossfx.comparison.align.anchors import Anchor, slot_pairs
from crossfx.comparison.align.matcher import Alignment, Pair
from crossfx.comparison.explain.places import place_of_layer
from crossfx.comparison.explain.wording import Labels, sentences
from crossfx.comparison.graph.slots import Slot, WeightSet
from crossfx.comparison.numerics.tolerance import (
    coarsest,
    difference,
    epsilon,
    largest,
    typical_size,
)
from crossfx.comparison.report.findings import Finding, listed
from crossfx.comparison.report.sides import Both, Side
from crossfx.ir import dtypes

_SAMPLES = 4096
# How many units in the last place equal weights may be apart, and how many if the outputs agree.
# Each step of an optimizer rounds anew.
_ULPS, _ULPS_IF_HARMLESS = 8, 128


@attrs.frozen(eq=False)
class Mismatch:
    """Two weights that should be equal."""

    pair: Pair
    role: str
    left: Slot
    right: Slot


def digest(layer: Anchor, weights: WeightSet) -> Hashable:
    """The extremes of its weights, which no layout changes."""
    return frozenset(_extremes(slot.read(weights)) for slot in layer.slots.values())


def are_equal(left: np.ndarray, right: np.ndarray, ulps: float = _ULPS) -> bool:
    """But for rounding in the coarser dtype, of each element or of an update of typical size."""
    if _are_identical(left, right):
        return True
    dtype = coarsest({left.dtype.name, right.dtype.name})
    bar = ulps * epsilon(dtypes.widened(dtype))
    smallest = float(dtypes.finfo(dtype).smallest_subnormal)
    for part in (np.s_[:_SAMPLES], ...):
        ours, theirs = (x.flat[part] for x in (left, right))
        sizes = np.abs(np.nan_to_num(ours.astype(float)))
        allowed = max(bar, 2 * epsilon(dtype)) * sizes + bar * typical_size(ours) + smallest
        if (difference(ours, theirs) > allowed).any():
            return False
    return True


def _are_identical(left: np.ndarray, right: np.ndarray) -> bool:
    return left.__array_interface__ == right.__array_interface__ or np.array_equal(left, right)


class WeightComparison:
    """The weights of paired layers, compared.

    `mismatches` holds those that fit but differ, and `rounded` those that differ only by rounding.
    """

    def __init__(
        self,
        alignment: Alignment,
        weights: Sequence[WeightSet],
        labels: Labels,
        outputs_agree: bool = False,
    ) -> None:
        self.alignment, self._weights, self._labels = alignment, weights, labels
        self.mismatches: dict[Pair, list[Mismatch]] = {}
        self.rounded: list[Mismatch] = []
        ulps, verdicts = _ULPS_IF_HARMLESS if outputs_agree else _ULPS, dict[Hashable, bool]()
        for pair in alignment.layer_pairs:
            for role, left, right in slot_pairs(*pair):
                mismatch, key = Mismatch(pair, role, left, right), (left.identity, right.identity)
                if key not in verdicts:
                    verdicts[key] = self._is_equal(mismatch, ulps)
                if not verdicts[key]:
                    self.mismatches.setdefault(pair, []).append(mismatch)

    def _is_equal(self, mismatch: Mismatch, ulps: float) -> bool:
        """Without data nothing differs, and the report says that only structure was compared."""
        slots = zip(self._weights, (mismatch.left, mismatch.right), strict=True)
        if not all(weights.has_data(slot.names) for weights, slot in slots):
            return True
        arrays = self._arrays(mismatch)
        if _are_identical(*arrays):
            return True
        if is_equal := are_equal(*arrays, ulps):
            self.rounded.append(mismatch)
        return is_equal

    def are_unrelated(self) -> bool:
        """Whether nearly all the matrices are other ones altogether, as before a transfer."""
        matrices = [p for p in self.alignment.layer_pairs if p[0].kind in ("matrix", "recurrent")]
        others = [self.mismatches[pair][0] for pair in matrices if pair in self.mismatches]
        if len(others) < max(3, 0.8 * len(matrices)):
            return False
        known = {
            _extremes(slot.read(self._weights[0])) for a, _ in matrices for slot in a.slots.values()
        }
        arrays = map(self._arrays, others)
        strangers = sum(_extremes(b) not in known and _cosine(a, b) < 0.5 for a, b in arrays)
        return strangers >= max(3, 0.8 * len(matrices))

    def findings(self, pairs: Iterable[Pair], with_swaps: bool = True) -> list[Finding]:
        """One for each layer, or for each set of layers that share a tensor or a swap."""
        mismatches = {
            (m.left.identity, m.right.identity): m
            for pair in reversed(list(pairs))
            for m in reversed(self.mismatches.get(pair, []))
        }
        pending = list(reversed(mismatches.values()))
        owners = self._true_owners(pending)
        findings = []
        for group in self._groups(pending, owners):
            if with_swaps or not any(mismatch in owners for mismatch in group):
                message = "; ".join(dict.fromkeys(self._describe(group, owners)))
                findings.append(Finding("weight", message, *map(place_of_layer, group[0].pair)))
        return findings

    def _arrays(self, mismatch: Mismatch) -> tuple[np.ndarray, np.ndarray]:
        ours = mismatch.right.fitted(mismatch.left.read(self._weights[0]))
        return ours, mismatch.right.read(self._weights[1])

    def _true_owners(self, mismatches: Sequence[Mismatch]) -> dict[Mismatch, Mismatch]:
        """For a right weight that is the left one of another place: that place."""
        if not mismatches:
            return {}
        by_extremes = collections.defaultdict(list)
        for pair in self.alignment.layer_pairs:
            known = {mismatch.role: mismatch for mismatch in mismatches if mismatch.pair == pair}
            for role, left, right in slot_pairs(*pair):
                entry = known.get(role) or Mismatch(pair, role, left, right)
                by_extremes[_extremes(left.read(self._weights[0]))].append(entry)
        owners = {}
        for mismatch in mismatches:
            theirs = mismatch.right.read(self._weights[1])
            low, high = _extremes(theirs)
            candidates = sorted(by_extremes[low, high], key=lambda other: other not in mismatches)
            for other in candidates:
                is_telling = low != high or (other in mismatches and other.pair == mismatch.pair)
                if (
                    is_telling
                    and other.left.identity != mismatch.left.identity
                    and mismatch.right.fits(other.left)
                    and are_equal(mismatch.right.fitted(other.left.read(self._weights[0])), theirs)
                ):
                    owners[mismatch] = other
                    break
        return owners

    def _groups(
        self, mismatches: Sequence[Mismatch], owners: Mapping[Mismatch, Mismatch]
    ) -> list[list[Mismatch]]:
        covered: collections.Counter[Hashable] = collections.Counter()
        for mismatch in mismatches:
            for side, slot in enumerate((mismatch.left, mismatch.right)):
                covered[side, slot.names] += slot.size
        groups: dict[Hashable, list[Mismatch]] = {}
        for mismatch in mismatches:
            keys: list[Hashable] = [tuple(map(place_of_layer, mismatch.pair))]
            if owners.get(mismatch) in mismatches:
                keys.append(tuple(map(place_of_layer, owners[mismatch].pair)))
            for side, slot in enumerate((mismatch.left, mismatch.right)):
                whole = sum(self._weights[side].weights[name].spec.size for name in slot.names)
                keys += [(side, slot.names)] if covered[side, slot.names] >= whole else []
            group = next((groups[key] for key in keys if key in groups), [])
            group.append(mismatch)
            groups.update({key: group for key in keys if key not in groups})
        return list({id(group): group for group in groups.values() if group}.values())

    def _describe(
        self, group: Sequence[Mismatch], owners: Mapping[Mismatch, Mismatch]
    ) -> Iterator[str]:
        names, told = self._labels.names, set()
        for mismatch in group:
            subject, owner = _name(mismatch.right), owners.get(mismatch)
            if mismatch in told:
                continue
            if owner is None:
                yield f"{subject} {_relation(*self._arrays(mismatch), mismatch, names)}"
            elif owners.get(owner) is mismatch:
                told.add(owner)
                yield f"{subject} is swapped with {_name(owner.right)} in {names[1]}"
            elif owner.right.identity == mismatch.right.identity:
                yield (
                    f"{subject} is tied in {names[1]}, where {names[0]} has both "
                    f"{_name(mismatch.left)} and {_name(owner.left)}, which differ"
                )
            else:
                verb = "is swapped: it holds" if owner in group else "differs: it is a copy of"
                yield f"{subject} in {names[1]} {verb} {names[0]}'s {_name(owner.left)}"


def unmatched_finding(
    layer: Anchor, slots: Mapping[str, Slot], side: Side, partner: Anchor | None, labels: Labels
) -> Finding:
    if partner and (found := labels.batch_statistics(Both.sided(side, layer.head, partner.head))):
        return found
    names = listed(list(dict.fromkeys(map(_name, slots.values()))))
    verb = "is" if len(slots) == 1 else "are"
    message = (
        f"{names} in {labels.names[side]} {verb} unmatched: {labels.names[side.other]} has no "
    )
    if partner is None:
        message += "such layer"
    elif slots.keys() & partner.slots.keys():
        message += "weight of that shape here"
    else:
        message += f"{' or '.join(slots).replace('_', ' ')} here"
    places = place_of_layer(layer), place_of_layer(partner) if partner else None
    return Finding.sided("weight", sentences(message, labels.affine(layer.head)), side, *places)


def _relation(
    ours: np.ndarray, theirs: np.ndarray, mismatch: Mismatch, names: Sequence[str]
) -> str:
    partner = f"{names[0]}'s {_name(mismatch.left)}"
    if _extremes(ours) == _extremes(theirs):
        for axes in ((0, 1), (-1, -2)) if ours.ndim > 1 else ():
            if np.array_equal(ours.swapaxes(*axes), theirs):
                return f"in {names[1]} is the transpose of what it should be, given {partner}"
        if np.array_equal(ours.T.ravel(), theirs.ravel()) or np.array_equal(
            ours.ravel(), theirs.T.ravel()
        ):
            return f"in {names[1]} was reshaped from {partner}, where it needed a transpose"
        if ours.ndim > 2 and np.array_equal(np.flip(ours, tuple(range(2, ours.ndim))), theirs):
            return f"in {names[1]} differs from {partner}: its kernels are flipped"
        if np.array_equal(np.sort(ours, None), np.sort(theirs, None)):
            return f"in {names[1]} differs from {partner}: it holds the same values, swapped around"
    start = f"in {names[1]} differs from {partner}"
    low, high = _extremes(theirs)
    if low == high:
        return f"{start}: it is {low:g} throughout, as if it had never been loaded"
    gap = difference(ours, theirs)
    count = "" if gap.all() else f" in {np.count_nonzero(gap)} of {gap.size} elements"
    return f"{start}{count}, by up to {gap.max():.2g} where the largest is {largest(ours):.2g}"


def _name(slot: Slot) -> str:
    name = " + ".join(slot.names)
    if slot.rows is not None:
        return f"{name} (outputs {slot.rows[0]} to {slot.rows[-1]})"
    return name


def _extremes(array: np.ndarray) -> tuple[float, float]:
    if not array.size:
        return 0.0, 0.0
    return float(array.min()), float(array.max())


def _cosine(left: np.ndarray, right: np.ndarray) -> float:
    ours, theirs = (x.flat[:_SAMPLES].astype(float) for x in (left, right))
    return abs(ours @ theirs) / (float(np.linalg.norm(ours) * np.linalg.norm(theirs)) or 1.0)
