"""Faults in which every op is right, but gets another tensor or one that is laid out otherwise."""

from __future__ import annotations

from collections.abc import Sequence

from crossfx.comparison.divergence import Divergence
from crossfx.comparison.evaluation import Run
from crossfx.comparison.flow import RECURRENT, is_tensor, is_view, op_name, viewed
from crossfx.comparison.meetings import MeetingRun
from crossfx.comparison.report import Finding, Place
from crossfx.comparison.wording import Sides, describe, sentences
from crossfx.ir import nest
from crossfx.ir.node import Node

_LOOK_BACK = 24
_TIME_FIRST = (
    "Torch's recurrent layers take time first unless batch_first=True, "
    "and Paddle's take the batch first unless time_major=True."
)


def regrouping(
    right: MeetingRun, pairs: Sequence[tuple[Node, Node]], sides: Sides
) -> Finding | None:
    """Attention over the same data, cut into another number of heads."""
    for pair in pairs:
        if op_name(pair[0]) in ("attention", "matmul"):
            ours, theirs = (node.args[0] for node in pair)
            depths = ours.spec.shape[-1], theirs.spec.shape[-1]
            is_dynamic = pair[0].args[1] in right.left.flow.dynamic
            is_recut = is_dynamic and ours.spec.size == theirs.spec.size and depths[0] != depths[1]
            if is_recut and sorted(ours.spec.shape) != sorted(theirs.spec.shape):
                message = sides.contrast("the size of each head", *depths)
                message = f"the number of attention heads differs: {message}"
                return Finding("attribute", message, *map(Place.of, pair))
            return None
    return None


def explain(
    right: MeetingRun, divergence: Divergence, pairs: Sequence[tuple[Node, Node]], sides: Sides
) -> Finding | None:
    ends = (divergence.left.end, divergence.right.end)
    if not pairs:
        users = divergence.cut.users or right.flow.users(ends[1])
        user = users[0] if users else None
        return _other_operand(right, ends, (_user_like(right.left, ends[0], user), user), sides)
    pair = pairs[0]
    operands = [
        [
            used
            for used in nest.leaves(node.args, Node)
            if used in run.flow.dynamic and is_tensor(used)
        ]
        for run, node in zip((right.left, right), pair, strict=True)
    ]
    subject = describe(right.left.flow, pair[:1])
    if len(operands[0]) != len(operands[1]):
        message = sides.contrast(f"the number of tensors that {subject} takes", *map(len, operands))
        return Finding("structure", message, *map(Place.of, pair))
    wrong = [ends for ends in zip(*operands, strict=True) if not _are_identical(right, *ends)]
    if len(wrong) > 1 and all(
        any(_hold_the_same(right, ours, theirs) for ours, _ in wrong if ours is not own)
        for own, theirs in wrong
    ):
        message = f"{subject} takes its operands in another order"
        return Finding("structure", message, *map(Place.of, pair))
    if wrong and all(right.is_met(node) for node in wrong[0]):
        return _other_operand(right, wrong[0], pair, sides)
    return None


def _other_operand(
    right: MeetingRun, ends: tuple[Node, Node], users: tuple[Node | None, Node | None], sides: Sides
) -> Finding | None:
    if not all(
        node in run.flow.dynamic for run, node in zip((right.left, right), ends, strict=True)
    ):
        return None
    subject = describe(right.flow, [users[1]]) if users[1] else "the output"
    places = [Place.of(user or viewed(end)) for user, end in zip(users, ends, strict=True)]
    if _hold_the_same(right, *ends):
        return _other_layout(right, ends, users[1], subject, places, sides)
    sources = [_source(run, end) for run, end in zip((right.left, right), ends, strict=True)]
    message = (
        f"{subject} takes {sources[0]} in {sides.names[0]}, but {sources[1]} in {sides.names[1]}"
    )
    return Finding("structure", message, *places)


def _other_layout(
    right: MeetingRun,
    ends: tuple[Node, Node],
    user: Node | None,
    subject: str,
    places: list[Place],
    sides: Sides,
) -> Finding:
    moves = _moves_since_they_matched(right, ends)
    transposes = [[node for node in side if op_name(node) == "transpose"] for side in moves]
    advice = _TIME_FIRST if user and op_name(user) in RECURRENT else ""
    if len(transposes[0]) == len(transposes[1]):
        for pair in zip(*transposes, strict=True):
            orders = [list(node.kwargs["permutation"]) for node in pair]
            shapes = [list(node.args[0].spec.shape) for node in pair]
            if shapes[0] != shapes[1]:
                message = sides.contrast("the shape ahead of a transpose", *shapes)
                return Finding("attribute", message, *map(Place.of, pair))
            if orders[0] != orders[1]:
                message = sides.contrast("the axis order of a transpose", *orders)
                return Finding("attribute", message, *map(Place.of, pair))
        shapes = [list(end.spec.shape) for end in ends]
        message = f"{subject} gets the same values in another layout"
        if shapes[0] != shapes[1]:
            message += ": " + sides.contrast("their shape", *shapes)
    else:
        side = int(len(transposes[1]) > len(transposes[0]))
        places[side] = Place.of(transposes[side][-1])
        places[1 - side] = Place.of(moves[1 - side][-1]) if moves[1 - side] else places[1 - side]
        message = (
            f"a transpose in {sides.names[side]} is missing from {sides.names[1 - side]}, "
            f"so {subject} gets the same values in another layout"
        )
    return Finding("structure", sentences(message, advice), *places)


def _moves_since_they_matched(right: MeetingRun, ends: tuple[Node, Node]) -> list[list[Node]]:
    """The views on each side, latest first, back to where both had one layout."""
    moves: list[list[Node]] = [[], []]
    nodes = list(ends)
    for _ in range(_LOOK_BACK):
        for side, node in enumerate(nodes):
            while is_view(node) and is_tensor(node.args[0]):
                moves[side].append(node)
                node = node.args[0]
            nodes[side] = node
        layout = right.layout_between(*nodes) if all(map(is_tensor, nodes)) else None
        earlier = [
            [used for used in node.all_input_nodes if used in run.flow.dynamic]
            for run, node in zip((right.left, right), nodes, strict=True)
        ]
        if layout is None or layout.is_plain or not all(earlier):
            break
        nodes = [earlier[0][0], earlier[1][0]]
    return moves


def _user_like(run: Run, node: Node, model: Node | None) -> Node | None:
    users = run.flow.users(node)
    alike = [user for user in users if model and user.target is model.target]
    return next(iter(alike or users), None)


def _are_identical(right: MeetingRun, left: Node, node: Node) -> bool:
    layout = right.layout_between(left, node)
    return layout is not None and layout.is_plain and left.spec.shape == node.spec.shape


def _hold_the_same(right: MeetingRun, left: Node, node: Node) -> bool:
    partners = map(viewed, right.partners_of(node))
    return viewed(left) in partners or right.layout_between(left, node) is not None


def _source(run: Run, node: Node) -> str:
    node = viewed(node)
    if node.op == "placeholder":
        return f"the input {node.name}"
    where = f" in {node.module_path}" if node.module_path else ""
    return f"the result of {describe(run.flow, [node])}{where}"
