"""Idioms for reshapes, repeats and joins. They prefer the forms that name no size."""

from __future__ import annotations

from collections.abc import Sequence

from crossfx.ir import dims
from crossfx.ir.dims import Shape
from crossfx.ir.node import Node
from crossfx.porting.selection.matches import (
    Match,
    fill_of,
    identity,
    idiom,
    inner,
    op_of,
    same_call,
    shape_of,
)


@idiom("reshape", "broadcast_to", "cast")
def filled(node: Node) -> Match | None:
    spec, value = node.tensor_spec, fill_of(node)
    if value is None:
        return None
    return Match("full", (), {"shape": spec.shape, "value": value, "dtype": spec.dtype})


@idiom("reshape")
def repeat(node: Node) -> Match | None:
    """``tile`` and ``repeat_interleave`` broadcast along new axes, and merge those away."""
    spread = inner(node, node.args[0], "broadcast_to")
    widened = spread and inner(spread, spread.args[0], "reshape")
    if not spread or not widened:
        return None
    source, result = widened.args[0], shape_of(node)
    before, narrow, wide = shape_of(source), shape_of(widened), shape_of(spread)
    padded = (1,) * (len(result) - len(before)) + before
    if narrow[1::2] == wide[1::2] == padded and set(narrow[::2]) == {1} and len(wide) % 2 == 0:
        repeats = wide[::2]
        if result == tuple(count * size for count, size in zip(repeats, padded, strict=True)):
            return Match("tile", (source,), {"repeats": repeats})
    for axis, size in enumerate(before if len(wide) == len(before) + 1 else ()):
        head, count, tail = before[:axis], wide[axis + 1], before[axis + 1 :]
        expected = (
            (*head, size, 1, *tail),
            (*head, size, count, *tail),
            (*head, size * count, *tail),
        )
        if (narrow, wide, result) == expected:
            return Match("repeat_each", (source,), {"count": count, "axis": axis})
    return None


@idiom("reshape")
def pixel_shuffle(node: Node) -> Match | None:
    """Channels that are spread over squares of pixels, or gathered from them."""
    moved = inner(node, node.args[0], "transpose")
    cut = moved and inner(moved, moved.args[0], "reshape")
    if not moved or not cut:
        return None
    for op, order, deep, wide, squares in (
        ("pixel_shuffle", (0, 1, 4, 2, 5, 3), cut.args[0], node, shape_of(cut)),
        ("pixel_unshuffle", (0, 1, 3, 5, 2, 4), node, cut.args[0], shape_of(moved)),
    ):
        if moved.kwargs["permutation"] == order and squares[2] == squares[3]:
            batch, channels, factor, _, height, width = squares
            is_deep = shape_of(deep) == (batch, channels * factor * factor, height, width)
            if is_deep and shape_of(wide) == (batch, channels, height * factor, width * factor):
                return Match(op, cut.args, {"factor": factor})
    return None


@idiom("reshape")
def split_heads(node: Node) -> Match | None:
    """Torch's MultiheadAttention merges the heads with the batch, and then parts them again."""
    moved = inner(node, node.args[0], "transpose")
    cut = moved and inner(moved, moved.args[0], "reshape")
    if not moved or not cut or moved.kwargs["permutation"] != (1, 0, 2) or len(shape_of(node)) != 4:
        return None
    batch, heads, length, depth = shape_of(node)
    expected = (length, batch, heads * depth), (length, batch * heads, depth)
    if (shape_of(cut.args[0]), shape_of(cut)) != expected:
        return None
    return Match("split_heads", cut.args, {"sizes": (heads, depth)})


@idiom("reshape")
def pad_of_fewer_axes(node: Node) -> Match | None:
    """Paddle pads a sequence or an image as a volume, with further axes of size 1."""
    padded = inner(node, node.args[0], "pad", "pad_edges")
    volume = padded and inner(padded, padded.args[0], "reshape")
    if not padded or not volume:
        return None
    x, widths = volume.args[0], padded.kwargs["widths"]
    idle = [axis for axis, pair in enumerate(widths) if axis > 1 and pair == (0, 0)]
    added = [axis for axis in idle if shape_of(volume)[axis] == 1]
    added = added[: len(widths) - len(shape_of(x))]

    def kept(values: Sequence[object]) -> tuple[object, ...]:
        return tuple(value for axis, value in enumerate(values) if axis not in added)

    if (kept(shape_of(volume)), kept(shape_of(padded))) != (shape_of(x), shape_of(node)):
        return None
    return Match(op_of(padded), (x,), {**padded.kwargs, "widths": kept(widths)})


@idiom("reshape")
def pool_of_a_sequence(node: Node) -> Match | None:
    """Paddle pools a sequence as an image of one row."""
    pool = inner(
        node, node.args[0], "max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool"
    )
    image = pool and inner(pool, pool.args[0], "reshape")
    if not pool or not image or len(shape_of(node)) != 3:
        return None
    for flat, wide in ((image.args[0], image), (node, pool)):
        if shape_of(wide) != (*shape_of(flat)[:2], 1, *shape_of(flat)[2:]):
            return None
    if "size" in pool.kwargs:
        return Match(op_of(pool), image.args, {"size": pool.kwargs["size"][-1:]})
    return Match(op_of(pool), image.args, pool.kwargs) if len(pool.kwargs["kernel"]) == 1 else None


@idiom("mean", "sum")
def total(node: Node) -> Match | None:
    """The shape of what is reduced to one number does not matter."""
    reshaped = inner(node, node.args[0], "reshape")
    if reshaped is None or shape_of(node) or not shape_of(reshaped.args[0]):
        return None
    axes = tuple(range(len(shape_of(reshaped.args[0]))))
    return Match(op_of(node), reshaped.args, {"axes": axes, "keepdims": False})


@idiom("reshape", general=True)
def reshape(node: Node) -> Match:
    source = node.args[0]
    while inner(node, source, "reshape") and _merges(source, node):
        source = source.args[0]
    before, after = shape_of(source), shape_of(node)
    if before == after:
        return identity(source)
    label = node.origins[0].label if node.origins else ""
    forms = [_flatten, _squeeze, _unsqueeze, _unflatten]
    if label.startswith("squeeze"):
        forms.insert(0, _squeeze)
    elif label in ("view", "reshape"):
        # Where a size happens to be 1, calls that are alike would get different forms.
        last = min(len(before), len(after)) - 1
        start = last if before[:last] == after[:last] else 1
        is_clear = last < 2 or 1 not in (*before[start:], *after[start:])
        forms = [_flatten, _unflatten, _unsqueeze] if is_clear else []
    for form in forms if 0 not in before else ():
        if found := form(before, after):
            return Match(found[0], (source,), found[1])
    return Match("reshape", (source,), {"shape": after})


def _merges(first: Node, second: Node) -> bool:
    """Two reshapes in a row become one, unless the first belongs to an idiom."""
    ahead = first.args[0]
    return same_call(first, second) and not inner(first, ahead, "slice", "broadcast_to")


Found = tuple[str, dict[str, object]] | None


def _merged_axes(many: Shape, few: Shape) -> tuple[int, int] | None:
    """The first and last of the axes that merge into one. The batch axis is the last resort."""
    count = len(many) - len(few)
    for first in (*range(1, len(few)), 0) if count > 0 and few else ():
        last = first + count
        if (*many[:first], dims.product(many[first : last + 1]), *many[last + 1 :]) == few:
            return first, last
    return None


def _flatten(before: Shape, after: Shape) -> Found:
    axes = _merged_axes(before, after)
    return ("flatten", {"first": axes[0], "last": axes[1]}) if axes else None


def _unflatten(before: Shape, after: Shape) -> Found:
    axes = _merged_axes(after, before)
    if not axes or axes[0] == 0:
        return None
    sizes = after[axes[0] : axes[1] + 1]
    if sum(size != 1 for size in sizes) < 2:
        return None
    return "unflatten", {"axis": axes[0], "sizes": sizes}


def _unit_axes(many: Shape, few: Shape) -> list[int]:
    """The axes of size 1 without which `many` is `few`, or none."""
    axes, matched = [], 0
    for axis, size in enumerate(many):
        if matched < len(few) and size == few[matched]:
            matched += 1
        else:
            axes.append(axis)
    return axes if matched == len(few) and all(many[axis] == 1 for axis in axes) else []


def _squeeze(before: Shape, after: Shape) -> Found:
    axes = _unit_axes(before, after)
    return ("squeeze", {"axes": axes}) if axes else None


def _unsqueeze(before: Shape, after: Shape) -> Found:
    axes = _unit_axes(after, before)
    return ("unsqueeze", {"axes": axes}) if axes and before else None


@idiom("transpose", general=True)
def transposes(node: Node) -> Match | None:
    first = inner(node, node.args[0], "transpose")
    if first is None:
        return None
    order = tuple(first.kwargs["permutation"][axis] for axis in node.kwargs["permutation"])
    if order == tuple(range(len(order))):
        return identity(first.args[0])
    return Match("transpose", first.args, {"permutation": order})


@idiom("concat", general=True)
def stack(node: Node) -> Match | None:
    pieces, axis, shape = node.args[0], node.kwargs["axis"], shape_of(node)
    row = (*shape[:axis], *shape[axis + 1 :])
    if all(
        op_of(piece) == "reshape" and same_call(piece, node) and shape_of(piece.args[0]) == row
        for piece in pieces
    ):
        return Match("stack", (tuple(piece.args[0] for piece in pieces),), {"axis": axis})
    return None


@idiom("concat", general=True)
def roll(node: Node) -> Match | None:
    shifts: dict[int, dims.Dim] = {}
    source = node
    while same_call(source, node) and (found := _rolled(source)) and found[1] not in shifts:
        source, axis, shifts[axis] = found[0], found[1], found[2]
        if len(source.users) > 2:
            break
    return Match("roll", (source,), {"shifts": dict(sorted(shifts.items()))}) if shifts else None


def _rolled(node: Node) -> tuple[Node, int, dims.Dim] | None:
    """The tensor whose two ends `node` swaps, the axis, and the shorter way round."""
    pieces: Sequence[Node] = node.args[0] if op_of(node) == "concat" else ()
    if len(pieces) != 2 or not all(inner(node, piece, "slice") for piece in pieces):
        return None
    tail = pieces[0]
    source, axis, shift, rest = tail.args[0], node.kwargs["axis"], *map(_size, pieces)
    places = [
        (piece.args[0], *map(piece.kwargs.get, ("axis", "start", "step"))) for piece in pieces
    ]
    if places != [(source, axis, rest, 1), (source, axis, 0, 1)] or source.spec != node.spec:
        return None
    goes_back = isinstance(rest, int) and (not isinstance(shift, int) or rest < shift)
    return source, axis, -rest if goes_back else shift


def _size(piece: Node) -> dims.Dim:
    return piece.kwargs["size"]
