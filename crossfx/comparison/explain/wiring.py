"""Faults in which every op is right, but gets another tensor or one that is laid out otherwise."""

from __future__ import annotations

from collections.abc import Sequence

from crossfx.comparison.explain.wording import PICK_OUTPUTS, Labels, describe, sentences
from crossfx.comparison.graph.flat import RECURRENT, is_tensor, is_view, shape_of, viewed
from crossfx.comparison.locate.divergence import Divergence
from crossfx.comparison.locate.matching import MatchedRun
from crossfx.comparison.numerics.layouts import squeezed
from crossfx.comparison.numerics.tolerance import varies
from crossfx.comparison.report.findings import Finding, Place
from crossfx.comparison.report.sides import Side
from crossfx.ir import nest, ops
from crossfx.ir.node import Node

_LOOK_BACK = 24
_TIME_FIRST = (
    "Torch's recurrent layers take time first unless batch_first=True, "
    "and Paddle's take the batch first unless time_major=True."
)

Twins = tuple[Node, Node]


class Wiring:
    """Words the faults of operands and layouts."""

    def __init__(self, right: MatchedRun, labels: Labels) -> None:
        self._right, self._labels = right, labels
        self._flats = (right.left.flat, right.flat)
        self._relaid: set[object] = set()
        self._moved: list[tuple[str, str]] = []

    def other_output(
        self, left: Node, right: Node, outputs: Sequence[Node]
    ) -> list[Finding] | None:
        """None unless the values of the output `left` are in `right`, or in one of `outputs`."""
        found = next((x for x in (right, *outputs) if self._right.layout_between(left, x)), None)
        if found is None or not varies(self._right[found]):
            return None
        ends = zip(self._flats, (left, found), strict=True)
        ours, theirs = (flat.output_name(flat.outputs.index(node)) for flat, node in ends)
        if found is not right:
            self._moved.append((ours, theirs))
            return []
        places = [Place.of(node) for node in (left, right)]
        if (places[1].module_path, places[1].source) in self._relaid:
            return []
        shapes = [list(shape_of(node)) for node in (left, right)]
        how = (
            self._labels.contrast("its shape", *shapes)
            if shapes[0] != shapes[1]
            else "its axes are transposed"
        )
        message = f"{ours} holds the same values in another layout: {how}"
        return [Finding("structure", sentences(message, PICK_OUTPUTS), *places)]

    def moved_outputs(self) -> list[Finding]:
        return [self._labels.reordered_outputs(self._moved)] if self._moved else []

    def other_heads(self, pairs: Sequence[Twins]) -> Finding | None:
        """Attention over the same data, cut into another number of heads."""
        products = [pair for pair in pairs if pair[0].target in (ops.attention, ops.matmul)]
        products.sort(key=lambda pair: self._flats[0].position[pair[0]])
        if not products or products[0][0].args[1] not in self._flats[0].input_dependent:
            return None
        ours, theirs = (node.args[0].spec for node in products[0])
        is_recut = ours.size == theirs.size and ours.shape[-2] == theirs.shape[-2]
        if not is_recut or ours.shape[-1] == theirs.shape[-1]:
            return None
        sizes = self._labels.contrast("the size of each head", ours.shape[-1], theirs.shape[-1])
        message = f"the number of attention heads (num_heads) differs: {sizes}"
        return Finding("attribute", message, *map(Place.of, products[0]))

    def findings(self, divergence: Divergence, pairs: Sequence[Twins]) -> list[Finding] | None:
        """None if the wiring is not at fault."""
        if not pairs:
            ends = (divergence.left.end, divergence.right.end)
            users = divergence.substitution.users or self._flats[1].users(ends[1])
            return self._other_operand(
                ends, self._with_left_user(ends[0], users[0]) if users else None
            )
        pair = pairs[0]
        ours, theirs = map(self._data_operands, Side, pair)
        subject, places = describe(self._flats[0], pair[:1]), [*map(Place.of, pair)]
        if len(ours) != len(theirs):
            counts = self._labels.contrast(
                f"the number of tensors that {subject} takes", len(ours), len(theirs)
            )
            return [Finding("structure", counts, *places)]
        wrong = [ends for ends in zip(ours, theirs, strict=True) if not self._are_identical(*ends)]
        if len(wrong) > 1 and all(
            any(self._hold_the_same(left, node) for left, _ in wrong if left is not own)
            for own, node in wrong
        ):
            return [Finding("structure", f"{subject} takes its operands in another order", *places)]
        if wrong and all(map(self._right.has_match, wrong[0])):
            return self._other_operand(wrong[0], pair)
        return None

    def _other_operand(self, ends: Twins, users: Twins | None) -> list[Finding] | None:
        if any(
            end not in flat.input_dependent for flat, end in zip(self._flats, ends, strict=True)
        ):
            return None
        subject = describe(self._flats[1], users[1:]) if users else "the output"
        places = [Place.of(node) for node in users or map(viewed, ends)]
        if not self._hold_the_same(*ends):
            names, sources = self._labels.names, [*map(self._source, Side, ends)]
            message = f"{subject} takes {sources[0]} in {names[0]}, but {sources[1]} in {names[1]}"
            return [Finding("structure", message, *places)]
        finding = self._other_layout(ends, subject, places)
        # A layer that reads its input in another layout writes its output in it too.
        call = finding.right and (finding.right.module_path, finding.right.source)
        if call in self._relaid:
            return []
        self._relaid.add(call)
        if users and users[1].target in RECURRENT:
            message = sentences(finding.message, _TIME_FIRST)
            return [Finding(finding.kind, message, finding.left, finding.right)]
        return [finding]

    def _other_layout(self, ends: Twins, subject: str, places: list[Place]) -> Finding:
        moves, names = self._moves_since_they_matched(ends), self._labels.names
        ours, theirs = ([node for node in side if node.target is ops.transpose] for side in moves)
        effect = f"{subject} gets the same values in another layout"
        if len(ours) != len(theirs):
            side = Side(len(theirs) > len(ours))
            message = (
                f"a transpose in {names[side]} is missing from {names[side.other]}, so {effect}"
            )
            other = Place.of(moves[side.other][-1]) if moves[side.other] else places[side.other]
            return Finding.sided(
                "structure", message, side, Place.of((ours, theirs)[side][-1]), other
            )
        for pair in zip(ours, theirs, strict=True):
            shapes = [list(shape_of(node.args[0])) for node in pair]
            orders = [list(node.kwargs["permutation"]) for node in pair]
            for what, values in (("the shape ahead", shapes), ("the axis order", orders)):
                if values[0] != values[1]:
                    message = self._labels.contrast(f"{what} of a transpose", *values)
                    return Finding("attribute", message, *map(Place.of, pair))
        shapes = [list(shape_of(end)) for end in ends]
        if shapes[0] != shapes[1]:
            effect += ": " + self._labels.contrast("their shape", *shapes)
        return Finding("structure", effect, *places)

    def _moves_since_they_matched(self, ends: Twins) -> list[list[Node]]:
        """The views on each side, latest first, back to where both had one layout."""
        moves: list[list[Node]] = [[], []]
        nodes = list(ends)
        for _ in range(_LOOK_BACK):
            for side, node in enumerate(nodes):
                while is_view(node) and is_tensor(node.args[0]):
                    moves[side].append(node)
                    node = node.args[0]
                nodes[side] = node
            layout = self._right.layout_between(*nodes)
            earlier = [*map(self._data_operands, Side, nodes)]
            if layout is None or layout.is_plain or not all(earlier):
                break
            nodes = [operands[0] for operands in earlier]
        return moves

    def _data_operands(self, side: Side, node: Node) -> list[Node]:
        input_dependent = self._flats[side].input_dependent
        return [x for x in nest.leaves(node.args, Node) if x in input_dependent and is_tensor(x)]

    def _with_left_user(self, left: Node, user: Node) -> Twins:
        """The consumer of `left` that is most like `user`, and that one."""
        users = self._flats[0].users(left)
        alike = [other for other in users if other.target is user.target]
        unmet = [other for other in alike if not self._right.has_match(other)]
        return next(iter(unmet or alike or users), left), user

    def _are_identical(self, left: Node, node: Node) -> bool:
        layout = self._right.layout_between(left, node)
        is_alike = squeezed(shape_of(left)) == squeezed(shape_of(node))
        return is_alike and layout is not None and layout.is_plain

    def _hold_the_same(self, left: Node, node: Node) -> bool:
        partners = map(viewed, self._right.partners_of(node))
        return viewed(left) in partners or self._right.layout_between(left, node) is not None

    def _source(self, side: Side, node: Node) -> str:
        node = viewed(node)
        if node.op == "placeholder":
            return f"the input {node.name}"
        where = f" in {node.module_path}" if node.module_path else ""
        return f"the result of {describe(self._flats[side], [node])}{where}"
