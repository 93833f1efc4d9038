"""Pairs the layers of two models by dataflow.

Pairs grow from the inputs and the outputs through their neighbours, the surest first. Where several
neighbours are alike, the operations around them and then ever wider surroundings decide. Weights
and names only break ties. Attributes play no part, so that they show up later as differences.
"""

from __future__ import annotations

import enum
import functools
import heapq
import itertools
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence

import attrs

from crossfx.comparison.align.anchors import AFTER, BEFORE, Anchor, Link
from crossfx.ir import ops

_RADII = (1, 2, 3, 5, 8, 13)
_MAX_HOPS = 6
# Beyond this many candidate pairs, neighbours are sorted into buckets instead of scored.
_MAX_SCORED_PAIRS = 150

Pair = tuple[Anchor, Anchor]


class _Stage(enum.IntEnum):
    """How sure a proposed pair is, surest first."""

    ADJACENT = 0
    TIED = 1
    NEARBY = 2
    ACROSS_A_GAP = 3
    RESIZED = 4
    REMOTE = 5


@attrs.frozen
class Alignment:
    """The anchors of both graphs, and which correspond. `partners` maps either way.

    `guesses` are groups of left layers that dataflow, weights and names cannot tell apart.
    """

    left: Sequence[Anchor]
    right: Sequence[Anchor]
    partners: dict[Anchor, Anchor]
    guesses: list[list[Anchor]]

    @property
    def pairs(self) -> list[Pair]:
        return [(self.partners[anchor], anchor) for anchor in self.right if anchor in self.partners]

    @property
    def layer_pairs(self) -> list[Pair]:
        return [pair for pair in self.pairs if pair[0].is_layer]

    def unpaired(self, side: Sequence[Anchor]) -> list[Anchor]:
        return [anchor for anchor in side if anchor.is_layer and anchor not in self.partners]

    @property
    def likeness(self) -> float:
        """The share of layers that have a partner of their own size."""
        count = sum(anchor.is_layer for anchor in (*self.left, *self.right))
        alike = sum(ours.key == theirs.key for ours, theirs in self.layer_pairs)
        return 2 * alike / count if count else 1.0

    @property
    def merit(self) -> tuple[int, int, int, float]:
        """Higher for the better of two alignments: by sizes, then roles, then weights and names."""
        pairs = [(ours, theirs) for ours, theirs in self.layer_pairs if ours.key == theirs.key]
        alike = sum(ours.slots.keys() == theirs.slots.keys() for ours, theirs in pairs)
        kinship = round(sum(_kinship(*pair) for pair in pairs), 6)
        return len(pairs), len(self.partners), alike, kinship


def align(
    left: Sequence[Anchor],
    right: Sequence[Anchor],
    known: Iterable[Pair],
    excluded: Collection[Anchor] = (),
) -> Alignment:
    """Extend the `known` pairs, which include the inputs and the outputs, as far as they go."""
    matcher = _Matcher(excluded)
    matcher.pair_all(known)
    matcher.grow()
    while leftovers := matcher.leftovers(left, right):
        matcher.pair_all(leftovers)
        matcher.grow()
    return Alignment(left, right, matcher.partners, matcher.guesses)


class _Matcher:
    def __init__(self, excluded: Collection[Anchor]) -> None:
        self._excluded = excluded
        self.partners: dict[Anchor, Anchor] = {}
        self.guesses: list[list[Anchor]] = []
        self._surroundings = functools.cache(self._hash_surroundings)
        self._shared: set[tuple[Hashable, Hashable]] = set()
        self._queue: list[tuple[_Stage, float, int, Callable[[], None]]] = []
        self._ticket = itertools.count()
        self._crowds: set[tuple[Anchor, int]] = set()

    def pair_all(self, pairs: Iterable[Pair]) -> None:
        pairs = list(pairs)
        for ours, theirs in pairs:
            self.partners[ours], self.partners[theirs] = theirs, ours
            self._shared.add((ours.identity, theirs.identity))
        for ours, _ in pairs:
            for direction in (AFTER, BEFORE):
                self._propose(ours, direction)
                self._later(_Stage.ACROSS_A_GAP, 0, self._bridge, ours, direction, 2)
                # With this pair taken, a tie among its neighbours' candidates may be broken.
                for neighbour in ours.links[direction]:
                    if neighbour in self.partners:
                        self._propose(neighbour, 1 - direction)

    def grow(self) -> None:
        while self._queue:
            heapq.heappop(self._queue)[-1]()

    def leftovers(self, left: Sequence[Anchor], right: Sequence[Anchor]) -> list[Pair]:
        """Layers out of reach of every pair, where each side has as many of one size."""
        ours, theirs = (
            _buckets(self._free(side), lambda anchor: anchor.key if anchor.is_layer else anchor)
            for side in (left, right)
        )
        sizes = [key for key, found in ours.items() if len(found) == len(theirs.get(key, ()))]
        return [(ours[key][0], theirs[key][0]) for key in sizes]

    def _later(self, stage: _Stage, merit: float, task: Callable[..., None], *args: object) -> None:
        call: Callable[[], None] = functools.partial(task, *args)
        heapq.heappush(self._queue, (stage, -merit, next(self._ticket), call))

    def _free(self, anchors: Iterable[Anchor]) -> list[Anchor]:
        layers = (anchor for anchor in anchors if anchor.is_layer and anchor not in self._excluded)
        return [layer for layer in layers if layer not in self.partners]

    def _propose(self, origin: Anchor, direction: int) -> None:
        """Queue the best pairs among the free neighbours of `origin` and of its partner."""
        if (origin, direction) in self._crowds:
            return
        our_links, their_links = origin.links[direction], self.partners[origin].links[direction]
        ours, theirs = self._free(our_links), self._free(their_links)
        if len(ours) * len(theirs) > _MAX_SCORED_PAIRS:
            self._crowds.add((origin, direction))
            self._later(_Stage.NEARBY, 0, self._sort_crowd, origin, direction)
            return
        scores = {
            (a, b): (
                _have_one_part(a, b),
                a.key == b.key,
                self._support(a, b) + self._resemblance(a, b),
            )
            for a, b in itertools.product(ours, theirs)
            if (a.kind, a.hint_group) == (b.kind, b.hint_group)
            and (a.key == b.key or (a.is_learned and b.is_learned))
        }
        for (a, b), score in scores.items():
            rivals = [pair for pair in scores if (pair[0] is a) != (pair[1] is b)]
            if any(scores[pair] > score for pair in rivals):
                continue
            tied = [pair for pair in rivals if scores[pair] == score]
            if tied:
                width = self._shared_surroundings(a, b)
                if any(self._shared_surroundings(*pair) > width for pair in tied):
                    continue
                tied = [pair for pair in tied if self._shared_surroundings(*pair) == width]
            if a.key != b.key and not _have_one_part(a, b):
                stage = _Stage.RESIZED
            elif our_links[a].rank or their_links[b].rank:
                stage = _Stage.NEARBY
            else:
                stage = _Stage.TIED if tied else _Stage.ADJACENT
            merit = self._evidence(a, b) + self._resemblance(a, b)
            self._later(stage, merit, self._accept, a, b, tied)

    def _accept(self, ours: Anchor, theirs: Anchor, tied: Sequence[Pair] = ()) -> None:
        if len(self._free((ours, theirs))) < 2:
            return
        evidence = self._evidence(ours, theirs)
        alternatives = [
            pair[0]
            for pair in tied
            if len(self._free(pair)) == 2
            and pair[0].identity != ours.identity
            and self._evidence(*pair) >= evidence
        ]
        if alternatives:
            self.guesses.append([ours, *alternatives])
        self.pair_all([(ours, theirs)])

    def _sort_crowd(self, origin: Anchor, direction: int) -> None:
        """Pair one of many neighbours in linear time: by ever coarser likeness, then in order."""
        likenesses: list[Callable[[Anchor], Hashable]] = [
            lambda x: (self._all_surroundings(x), x.node.module_path),
            self._all_surroundings,
            lambda x: (x.key, self._surroundings(x, direction, 1, True)),
            lambda x: x.key,
        ]
        for likeness in likenesses:
            ours, theirs = (
                _buckets(self._free(hub.links[direction]), likeness)
                for hub in (origin, self.partners[origin])
            )
            for key, anchors in ours.items():
                rivals = theirs.get(key, [])
                if rivals and len({anchor.identity for anchor in anchors}) > 1:
                    self._sort_by_weights(anchors, rivals)
                self.pair_all(zip(self._free(anchors), self._free(rivals), strict=False))

    def _sort_by_weights(self, ours: Sequence[Anchor], theirs: Sequence[Anchor]) -> None:
        twins = _buckets(theirs, lambda anchor: anchor.digest)
        for digest, anchors in _buckets(ours, lambda anchor: anchor.digest).items():
            if digest is not None:
                self.pair_all(zip(anchors, twins.get(digest, ()), strict=False))
        if len(undecided := self._free(ours)) > 1:
            self.guesses.append(undecided)

    def _bridge(self, origin: Anchor, direction: int, hops: int) -> None:
        """Look past layers that have no partner."""
        ours, theirs = (
            dict(self._free_within(end, direction, hops)) for end in (origin, self.partners[origin])
        )
        if not ours or not theirs:
            return
        candidates = [(a, b) for a, b in itertools.product(ours, theirs) if a.key == b.key]
        if candidates:
            merits = {
                (a, b): self._evidence(a, b) + self._resemblance(a, b) - ours[a] - theirs[b]
                for a, b in candidates
            }
            self._accept(*max(merits, key=merits.__getitem__))
        elif hops < _MAX_HOPS:
            self._later(_Stage.REMOTE, -hops, self._bridge, origin, direction, hops + 2)

    def _free_within(
        self, start: Anchor, direction: int, hops: int
    ) -> Iterator[tuple[Anchor, int]]:
        seen, frontier = set[Anchor](), [start]
        for distance in range(hops):
            reached = dict.fromkeys(x for at in frontier for x in self._free(at.links[direction]))
            frontier = [anchor for anchor in reached if anchor not in seen][:12]
            seen.update(frontier)
            yield from ((anchor, distance) for anchor in frontier)

    def _support(self, ours: Anchor, theirs: Anchor) -> float:
        """How far the pairs made so far are linked to these two alike."""
        return round(
            sum(
                1 + _similarity(link, counterpart)
                for direction in (BEFORE, AFTER)
                for neighbour, link in ours.links[direction].items()
                if (partner := self.partners.get(neighbour))
                and (counterpart := theirs.links[direction].get(partner))
                and min(link.rank, counterpart.rank) == 0
            ),
            6,
        )

    def _resemblance(self, ours: Anchor, theirs: Anchor) -> float:
        """How alike the two layers and their nearest links are, from 0 to 3."""
        total = float(ours.slots.keys() == theirs.slots.keys())
        for direction in (BEFORE, AFTER):
            our_links, their_links = ours.nearest(direction), theirs.nearest(direction)
            best = [
                max(
                    (_similarity(link, other) for b, other in their_links if a.key == b.key),
                    default=0,
                )
                for a, link in our_links
            ]
            total += sum(best) / max(len(our_links), len(their_links), 1)
        return round(total, 6)

    def _evidence(self, ours: Anchor, theirs: Anchor) -> float:
        """What says, dataflow aside, that these are one layer: an earlier use, weights, names."""
        return 8 * ((ours.identity, theirs.identity) in self._shared) + _kinship(ours, theirs)

    def _shared_surroundings(self, ours: Anchor, theirs: Anchor) -> int:
        pairs = zip(self._all_surroundings(ours), self._all_surroundings(theirs), strict=True)
        return sum(a == b for a, b in pairs)

    def _all_surroundings(self, anchor: Anchor) -> tuple[int, ...]:
        choices = itertools.product((BEFORE, AFTER), _RADII, (False, True))
        return tuple(self._surroundings(anchor, *choice) for choice in choices)

    def _hash_surroundings(self, anchor: Anchor, direction: int, radius: int, links: bool) -> int:
        around = sorted(
            hash((links and link.ops, self._surroundings(neighbour, direction, radius - 1, links)))
            for neighbour, link in (anchor.nearest(direction) if radius else ())
        )
        return hash((anchor.key, *around))


def _kinship(ours: Anchor, theirs: Anchor) -> float:
    """4 for equal weights, and up to 1 for alike names."""
    names, other_names = _words(ours.node.module_path), _words(theirs.node.module_path)
    are_equal = ours.digest is not None and ours.digest == theirs.digest
    return 4 * are_equal + len(names & other_names) / max(len(names | other_names), 1)


def _operand_roles(link: Link) -> set[str]:
    return {word for word in link.ops if word.startswith(f"{ops.matmul.name} ")}


def _have_one_part(ours: Anchor, theirs: Anchor) -> bool:
    """Whether dataflow and names agree that both give, say, the keys. Then sizes do not decide."""
    if ours.head.module_path.rpartition(".")[2] != theirs.head.module_path.rpartition(".")[2]:
        return False
    roles = [[_operand_roles(link) for _, link in x.nearest(AFTER)] for x in (ours, theirs)]
    return any(roles[0]) and roles[0] == roles[1]


def _similarity(ours: Link, theirs: Link) -> float:
    overlap = (1 + len(ours.ops & theirs.ops)) / (1 + len(ours.ops | theirs.ops))
    # Which operand of a product a value is, query or key, says more than the ops on its way.
    overlap /= 1 + (_operand_roles(ours) != _operand_roles(theirs))
    return overlap / (1 + abs(ours.rank - theirs.rank))


@functools.lru_cache(maxsize=4096)
def _words(path: str) -> frozenset[Hashable]:
    """The words of a module path, and its numbers with their order."""
    numbers = enumerate(re.findall(r"\d+", path))
    return frozenset([*re.findall(r"[a-z]+", path.lower()), *numbers])


def _buckets(
    anchors: Iterable[Anchor], key: Callable[[Anchor], Hashable]
) -> dict[Hashable, list[Anchor]]:
    buckets: dict[Hashable, list[Anchor]] = {}
    for anchor in sorted(anchors, key=lambda anchor: anchor.position):
        buckets.setdefault(key(anchor), []).append(anchor)
    return buckets
