"""Aligns two models of which one has whole blocks more.

Pairs grow from both ends and meet anywhere, so the layers that are left over may straddle two
blocks. Dataflow cannot say which of several alike blocks is the extra one, but modules can.
"""

from __future__ import annotations

import collections
from collections.abc import Hashable, Iterator, Sequence

from crossfx.comparison.align.anchors import Anchor
from crossfx.comparison.align.matcher import Alignment, Pair, align
from crossfx.ir.source import path_parts

_TRIALS = 12

Block = list[Anchor]
Sizes = collections.Counter[Hashable]


def align_around_extra_blocks(
    left: Sequence[Anchor], right: Sequence[Anchor], known: Sequence[Pair]
) -> Alignment:
    """Leaves out blocks whose layers one side has too many of, wherever that aligns no worse."""
    best, excluded, trials = align(left, right, known), set[Anchor](), _TRIALS
    taken = {anchor for pair in known for anchor in pair}
    for own, other in ((left, right), (right, left)):
        surplus = _sizes_of(own) - _sizes_of(other)
        if strangers := [x for x in _of_other_forms(own, other, surplus) if x not in taken]:
            trial = align(left, right, known, excluded | set(strangers))
            if trial.merit >= best.merit:
                best, surplus = trial, surplus - _sizes_of(strangers)
                excluded.update(strangers)
        for siblings in _alike_blocks(own) if surplus else ():
            siblings = [x for x in siblings if (excluded | taken).isdisjoint(x)]
            chosen = None
            for extra in _candidates(siblings, surplus, best, other):
                if (trials := trials - 1) < 0:
                    return best
                trial = align(left, right, known, excluded | set(extra))
                if trial.merit > best.merit or (trial.merit == best.merit and not chosen):
                    best, chosen = trial, extra
            excluded.update(chosen or ())
            surplus -= _sizes_of(chosen or ())
    return best


def _sizes_of(anchors: Sequence[Anchor]) -> Sizes:
    return collections.Counter(x.key for x in anchors if x.is_layer and x.is_learned)


def _of_other_forms(own: Sequence[Anchor], other: Sequence[Anchor], surplus: Sizes) -> Block:
    """Surplus layers with weights in roles that none of the others has, as a scale among norms."""
    forms = {(layer.key, *sorted(layer.slots)) for layer in other}
    found = [x for x in own if x.key in surplus and (x.key, *sorted(x.slots)) not in forms]
    counts, sizes = _sizes_of(found), _sizes_of(other)
    return [x for x in found if x.key in sizes and counts[x.key] <= surplus[x.key]]


def _alike_blocks(anchors: Sequence[Anchor]) -> list[list[Block]]:
    """The calls of modules with several layers, grouped by parent and contents, largest first."""
    blocks: dict[tuple[tuple[str, ...], int], Block] = {}
    calls: collections.Counter[Hashable] = collections.Counter()
    for layer in (x for x in anchors if x.is_layer and x.is_learned):
        parts, use = (
            tuple(path_parts(layer.head.module_path)),
            (layer.head.module_path, layer.identity),
        )
        calls[use] += 1
        for depth in range(1, len(parts) + 1):
            blocks.setdefault((parts[:depth], calls[use]), []).append(layer)
    groups: dict[Hashable, list[Block]] = {}
    for (parts, _), block in blocks.items():
        if len(block) > 1:
            groups.setdefault((parts[:-1], frozenset(_sizes_of(block).items())), []).append(block)
    return sorted(groups.values(), key=lambda siblings: -len(siblings[0]))


def _candidates(
    siblings: Sequence[Block], surplus: Sizes, alignment: Alignment, other: Sequence[Anchor]
) -> Iterator[Block]:
    """The layers of as many blocks as the surplus holds: the last, or those that look extra."""
    if not siblings:
        return
    count = min(len(siblings), *(surplus[key] // n for key, n in _sizes_of(siblings[0]).items()))
    partners, digests = alignment.partners, {layer.digest for layer in other}
    loose = [
        at
        for at, block in enumerate(siblings)
        if any(x not in partners or partners[x].key != x.key for x in block)
    ]
    if not count or not loose:
        return
    strange = [at for at, block in enumerate(siblings) if block[0].digest not in digests]
    choices = [range(len(siblings))[-count:], strange, loose[-count:], loose[:count]]
    for choice in dict.fromkeys(tuple(x) for x in choices if len(x) == count):
        yield [layer for at in choice for layer in siblings[at]]
