"""Idioms that bring a layer's weights into view, as the layer stores them."""

from __future__ import annotations

import itertools
import operator

from crossfx.ir import nest
from crossfx.ir.node import Node
from crossfx.porting.selection.matches import (
    Match,
    fill_of,
    idiom,
    inner,
    is_weight,
    op_of,
    same_call,
    same_layer,
    shape_of,
    weight_of,
)

RECURRENT = ("rnn", "gru", "lstm")


@idiom("linear")
def linear(node: Node) -> Match:
    x, weight, bias = node.args
    stored, is_transposed = _matrix(weight)
    return Match("linear", (x, stored, bias), {"input_first": is_transposed})


@idiom("matmul")
def product(node: Node) -> Match | None:
    stored, is_transposed = _matrix(node.args[1])
    if not is_weight(stored) or len(shape_of(stored)) != 2:
        return None
    return Match("linear", (node.args[0], stored, None), {"input_first": not is_transposed})


@idiom("add")
def product_with_bias(node: Node) -> Match | None:
    for term, bias in (node.args, node.args[::-1]):
        matmul = inner(node, term, "matmul")
        found = matmul and product(matmul)
        if found and is_weight(bias) and shape_of(bias) == shape_of(node)[-1:]:
            return Match("linear", (*found.operands[:2], bias), found.attributes)
    return None


@idiom("reshape")
def product_of_rows(node: Node) -> Match | None:
    """A linear layer that merges its leading axes first, and then restores them."""
    total = inner(node, node.args[0], "add")
    found = total and product_with_bias(total)
    rows = found and found.operands[0]
    if not found or not isinstance(rows, Node) or op_of(rows) != "reshape":
        return None
    x = rows.args[0]
    fits = shape_of(x) == (*shape_of(node)[:-1], shape_of(rows)[-1]) and same_layer(rows, node)
    return Match("linear", (x, *found.operands[1:]), found.attributes) if fits else None


def _matrix(node: Node) -> tuple[Node, bool]:
    is_transposed = op_of(node) == "transpose" and len(shape_of(node)) == 2
    return (node.args[0], True) if is_transposed else (node, False)


@idiom("layer_norm")
def layer_norm(node: Node) -> Match:
    """Paddle stores these weights flat."""
    x, *affine = node.args
    attributes = {**node.kwargs, "frozen": has_frozen_scale(node)}
    return Match("layer_norm", (x, *map(_unshaped, affine)), attributes)


def has_frozen_scale(norm: Node) -> bool:
    scale = _unshaped(norm.args[1])
    weight = weight_of(scale) if scale else None
    return weight is not None and not weight.trainable


@idiom("batch_norm", "instance_norm")
def channel_norm(node: Node) -> Match:
    return Match(op_of(node), node.args, {**node.kwargs, "half_frozen": is_half_frozen(node)})


def is_half_frozen(norm: Node) -> bool:
    """Whether just one of its scale and its shift takes a gradient. A computed one may."""
    weights = [weight_of(part) for part in norm.args[-2:] if part is not None]
    return sum(weight is None or weight.trainable for weight in weights) == 1


@idiom("prelu")
def prelu(node: Node) -> Match | None:
    x, slope = node.args
    shape, size = (1,) * len(shape_of(x)) + shape_of(slope), slope.tensor_spec.size
    is_per_channel = len(shape_of(x)) > 1 and shape[1 - len(shape_of(x))] == size
    stored = slope.args[0] if op_of(slope) == "reshape" else slope
    if (size == 1 or is_per_channel) and len(shape_of(stored)) == 1:
        return Match("channel_prelu", (x, stored))
    return None


def _unshaped(node: Node | None) -> Node | None:
    return node.args[0] if node and op_of(node) == "reshape" and is_weight(node.args[0]) else node


@idiom("embedding")
def embedding(node: Node) -> Match:
    return _embedding(node, zeroes_padding=False)


@idiom("where")
def zeroed_padding(node: Node) -> Match | None:
    """Paddle's embedding gives zeros at its padding index."""
    _, zero, rows = node.args
    if not inner(node, rows, "embedding") or not same_call(rows, node) or isinstance(zero, Node):
        return None
    is_padded = zero == 0 and rows.kwargs["padding_idx"] is not None
    return _embedding(rows, zeroes_padding=True) if is_padded else None


def _embedding(node: Node, zeroes_padding: bool) -> Match:
    """`zeroes_padding` becomes None if the row for padding is zero, and so both kinds will do."""
    weight, row = weight_of(node.args[0]), node.kwargs["padding_idx"]
    is_zero = row is not None and weight is not None and not weight.array()[row].any()
    attributes = {"padding_idx": row, "zeroes_padding": None if is_zero else zeroes_padding}
    return Match("embedding", node.args, attributes)


@idiom("ctc_loss")
def ctc_loss(node: Node) -> Match:
    """Where an infinite loss is then replaced, its gradient must not be NaN either."""
    users = [*node.users, *(later for user in node.users for later in user.users)]
    is_replaced = any(op_of(user) == "equal" and same_call(user, node) for user in users)
    return Match("ctc_loss", node.args, {**node.kwargs, "zero_infinity": is_replaced})


@idiom("concat", "reshape", "transpose", "")
def recurrent(node: Node) -> Match | None:
    """All the layers and directions of one call of an RNN, with its outputs and last states."""
    cells = _cells_behind(node)
    if not cells:
        return None
    count = 1 + (op_of(cells[0]) == "lstm")
    directions = 1 + any(cell.kwargs["reverse"] for cell in cells)
    layers = [cells[first : first + directions] for first in range(0, len(cells), directions)]
    weights = tuple(cell.args[1 + count : 5 + count] for cell in cells)
    is_plain = all(
        [cell.kwargs["reverse"] for cell in layer] == [False, True][:directions] for layer in layers
    ) and all(extra is None for cell in cells for extra in cell.args[5 + count :])
    if not is_plain or not all(map(is_weight, nest.leaves(weights, Node))):
        return None
    x, output = cells[0].args[0], _joined(layers[-1], 0)
    rates = set()
    for below, above in itertools.pairwise(layers):
        given = above[0].args[0]
        rates.add(given.kwargs["rate"] if op_of(given) == "dropout" else 0.0)
        if (given.args[0] if op_of(given) == "dropout" else given) is not _joined(below, 0):
            return None
    users = list(output.users) if output else []
    batch_first = _swaps_time(x, cells[0]) and len(users) <= 1
    batch_first = batch_first and all(_swaps_time(user, cells[0]) for user in users)
    if batch_first:
        x, output = x.args[0], users[0] if users else None
    states = [_initial_state(cells, position) for position in range(1, 1 + count)]
    results = (output, *(_joined(cells, position) for position in range(1, 1 + count)))
    if node not in results or None in states or len(rates) > 1:
        return None
    is_zero = all(state and fill_of(state) == 0 for state in states)
    attributes = {
        "kind": cells[0].kwargs.get("activation", op_of(cells[0])),
        "directions": directions,
        "batch_first": batch_first,
        "dropout": rates.pop() if rates else 0.0,
    }
    return Match(
        "recurrent", (x, () if is_zero else (*states,), weights), attributes, results, cells[0]
    )


def _swaps_time(node: Node, cell: Node) -> bool:
    is_swap = op_of(node) == "transpose" and node.kwargs["permutation"] == (1, 0, 2)
    return is_swap and same_call(node, cell)


def _cells_behind(node: Node) -> list[Node]:
    """The recurrent ops of the call whose result `node` may be."""
    step = node
    while op_of(step) not in RECURRENT:
        passes = step.target is operator.getitem or op_of(step) in (
            "concat",
            "reshape",
            "transpose",
        )
        if not passes or not same_call(step, node):
            return []
        step = step.all_input_nodes[0]
    return [cell for cell in node.graph.nodes if op_of(cell) in RECURRENT and same_call(cell, step)]


def _joined(cells: list[Node], position: int) -> Node | None:
    """The outputs of `cells` side by side, or for a later `position` their states stacked."""
    parts = [next((u for u in cell.users if u.args[1] == position), None) for cell in cells]
    if position:
        parts = [part and next(iter(part.users)) for part in parts]
    if len(parts) == 1 or parts[0] is None:
        return parts[0]
    joins = (user for user in parts[0].users if op_of(user) == "concat")
    return next((join for join in joins if list(join.args[0]) == parts), None)


def _initial_state(cells: list[Node], position: int) -> Node | None:
    """The tensor of which each cell takes one row."""
    rows = [cell.args[position] for cell in cells]
    if any(op_of(row) != "reshape" for row in rows):
        return None
    sources = {row.args[0] if len(cells) == 1 else row.args[0].args[0] for row in rows}
    return sources.pop() if len(sources) == 1 else None
