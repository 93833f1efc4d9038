"""Idioms for subscripts, splits and assignments to a part of a tensor."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable

from crossfx.ir.dims import Dim
from crossfx.ir.node import Node
from crossfx.porting.selection.matches import (
    Match,
    fill_of,
    idiom,
    inner,
    op_of,
    same_call,
    same_line,
    shape_of,
)

# A position or a range for each axis that is not taken whole.
Subscripts = dict[int, Dim | slice]
# More rows than this are picked one by one, which a loop can do.
_MOST_UNBOUND = 4
_DIVIDING = ("concat", "reshape", "slice", "fmod", "trunc_divide")


@idiom("slice")
def split(node: Node) -> Match | None:
    pieces = _pieces(node, same_call)
    if not pieces:
        return None
    axis = node.kwargs["axis"]
    attributes = {"sizes": [piece.kwargs["size"] for piece in pieces], "axis": axis}
    return Match("split", node.args, attributes, tuple(pieces), pieces[0])


@idiom("reshape")
def unbind(node: Node) -> Match | None:
    pieces = _pieces(node.args[0], same_line) if _is_selection(node) else []
    rows = [next(iter(piece.users)) for piece in pieces]
    if not 0 < len(rows) <= _MOST_UNBOUND or not all(map(_is_selection, rows)):
        return None
    first, width = pieces[0], shape_of(node)[-1:]
    if first.kwargs["axis"] == 0 and (packed := _packed(first.args[0])):
        attributes = {"sizes": [*width] * len(rows), "axis": len(shape_of(node)) - 1}
        return Match("split", (packed,), attributes, tuple(rows), first)
    return Match("unbind", first.args, {"axis": first.kwargs["axis"]}, tuple(rows), first)


def _packed(stacked: Node) -> Node | None:
    """The tensor whose last axis holds the rows of `stacked` side by side, as a packed QKV does."""
    moved = inner(stacked, stacked.args[0], "transpose") if op_of(stacked) == "reshape" else None
    cut = moved and inner(moved, moved.args[0], "reshape")
    if not moved or not cut or moved.kwargs["permutation"] != (3, 1, 2, 0, 4):
        return None
    unit, length, batch, count, width = shape_of(cut)
    while op_of(cut.args[0]) == "reshape" and same_call(cut.args[0], cut):
        cut = cut.args[0]
    expected = 1, (length, batch, count * width), (count, length, batch, width)
    return cut.args[0] if (unit, shape_of(cut.args[0]), shape_of(stacked)) == expected else None


@idiom("slice", "reshape")
def subscript(node: Node) -> Match | None:
    source, subscripts = _subscripts(node)
    return Match("subscript", (source,), {"subscripts": subscripts}) if subscripts else None


@idiom("take")
def true_positions(node: Node) -> Match | None:
    """They are found with padding behind them, which is then trimmed."""
    padded, steps = node.args
    whole = padded.args[0] if padded.target is operator.getitem else None
    if whole is None or (op_of(whole), op_of(steps)) != ("compact", "dynamic_iota"):
        return None
    return Match("true_positions", whole.args)


@idiom("concat", "reshape")
def nonzero(node: Node) -> Match | None:
    mask, shape = _mask_behind(node, node), shape_of(node)
    is_whole = mask and shape[1:] == (len(shape_of(mask)),) and not isinstance(shape[0], int)
    return Match("nonzero", (mask,)) if is_whole else None


@idiom("index")
def masked(node: Node) -> Match | None:
    x, columns = node.args
    masks = [column and _mask_behind(column, node) for column in columns]
    is_whole = masks[0] and masks == masks[:1] * len(shape_of(masks[0]))
    return Match("index", (x, masks[:1])) if is_whole else None


def _mask_behind(indices: Node, call: Node) -> Node | None:
    """The mask whose flat positions `call` has divided up into these `indices` along its axes."""
    while op_of(indices) in _DIVIDING and same_call(indices, call):
        indices = indices.all_input_nodes[0]
    found = op_of(indices) == "take" and same_call(indices, call) and true_positions(indices)
    flat = found.operands[0] if found else None
    if not isinstance(flat, Node):
        return None
    return flat.args[0] if op_of(flat) == "reshape" and same_call(flat, call) else flat


@idiom("slice_update")
def assign(node: Node) -> Match:
    """A write through several subscripts arrives as one update for each, nested in one another."""
    whole, subscripts = node.args[0], {}
    step, part = node, whole
    while True:
        axis, values = step.kwargs["axis"], step.args[1]
        subscripts[axis] = _range(step, shape_of(values)[axis], shape_of(part)[axis], near=2)
        nested = inner(step, values, "slice_update")
        if not nested or nested.kwargs["axis"] in subscripts or not _reads(nested.args[0], step):
            break
        step, part = nested, nested.args[0]
    fill = fill_of(values)
    value = fill if fill is not None else values
    readers = [user for user in whole.users if user is node or not _only_feeds(user, node)]
    in_place = readers == [node] and op_of(whole) in ("full", "slice_update")
    return Match("assign", (whole, value), {"subscripts": subscripts, "in_place": in_place})


def _only_feeds(part: Node, update: Node) -> bool:
    """Whether `part` is the slice that a nested update reads and writes back."""
    is_nested = all(op_of(user) == "slice_update" or same_call(user, update) for user in part.users)
    return _reads(part, update) and is_nested and same_call(part, update)


def _reads(part: Node, update: Node) -> bool:
    """Whether `part` is the slice that `update` overwrites."""
    return (
        op_of(part) == "slice"
        and part.args[0] is update.args[0]
        and all(part.kwargs[name] == update.kwargs[name] for name in ("axis", "start", "step"))
    )


def _pieces(node: Node, together: Callable[[Node, Node], bool]) -> list[Node]:
    """The slices that were cut `together` with `node`, if they make up all of its operand."""
    source, axis = node.args[0], node.kwargs["axis"]
    pieces = [
        user
        for user in source.users
        if op_of(user) == "slice" and together(user, node) and user.kwargs["axis"] == axis
    ]
    ends = [0, *itertools.accumulate(piece.kwargs["size"] for piece in pieces)]
    is_partition = ends[-1] == shape_of(source)[axis] and all(
        (piece.kwargs["start"], piece.kwargs["step"]) == (start, 1)
        for piece, start in zip(pieces, ends, strict=False)
    )
    return pieces if is_partition and len(pieces) > 1 else []


def _is_selection(node: Node) -> bool:
    """Whether it drops the axis that a slice has cut down to one element."""
    piece = inner(node, node.args[0], "slice") if op_of(node) == "reshape" else None
    if piece is None or not same_call(piece, node):
        return False
    axis, shape = piece.kwargs["axis"], shape_of(piece)
    return shape[axis] == 1 and shape_of(node) == (*shape[:axis], *shape[axis + 1 :])


def _subscripts(node: Node) -> tuple[Node, Subscripts]:
    """A tensor, and the subscripts that pick `node` from it."""
    selects = _is_selection(node)
    if not selects and op_of(node) != "slice":
        return node, {}
    piece = node.args[0] if selects else node
    source, axis, start = piece.args[0], piece.kwargs["axis"], piece.kwargs["start"]
    length = shape_of(source)[axis]
    entry: Dim | slice = _range(piece, piece.kwargs["size"], length)
    if selects:
        # The last of many rows that are picked one by one is counted like the others.
        entry = (
            start if len(source.users) > 2 and isinstance(start, int) else _position(start, length)
        )
    if inner(piece, source, "slice", "reshape") and same_call(source, piece):
        whole, earlier = _subscripts(source)
        kept = [a for a in range(len(shape_of(whole))) if isinstance(earlier.get(a, _ALL), slice)]
        if kept[axis] not in earlier:
            return whole, earlier | {kept[axis]: entry}
    return source, {axis: entry}


_ALL = slice(None)


def _position(position: Dim, length: Dim, near: int = 64) -> Dim:
    """Counted from the end where that needs no size, or within one part in `near` of the end."""
    behind = position - length
    if not isinstance(behind, int) or behind >= 0:
        return position
    is_near = not isinstance(position, int) or (position > 2 and (1 - near) * behind <= position)
    return behind if is_near or (behind == -1 and position not in (0, 1, 2)) else position


def _range(node: Node, size: Dim, length: Dim, near: int = 64) -> slice:
    start, step = node.kwargs["start"], node.kwargs["step"]
    if size == 0:
        return slice(None, 0)
    stop = start + (size - 1) * step + 1
    reaches_the_end = size == (length - start + step - 1) // step
    return slice(
        None if start == 0 else _position(start, length, near),
        None if reaches_the_end else _position(stop, length, near),
        None if step == 1 else step,
    )
