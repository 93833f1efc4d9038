"""The schedule for sorting, which finds no more positions than are used."""

from __future__ import annotations

from crossfx.backends.relax.cpu.fusion import Fusion
from crossfx.backends.relax.cpu.kernels.sort import MOST_INSERTED, Sort
from crossfx.backends.relax.cpu.launch import is_worth_threads, kernel
from crossfx.backends.relax.cpu.views import View
from crossfx.ir import dims, ops
from crossfx.ir.canonical.builder import Value
from crossfx.ir.node import Node
from crossfx.ir.specs import TensorSpec


def argsort(node: Node, x: Value, fusion: Fusion) -> View:
    """Only the start of it is stored if its one user, a slice as in `topk`, reads no more."""
    axis, (user, *others) = node.kwargs["axis"], node.users
    length = count = x.shape[axis]
    if not others and user.target is ops.slice and not fusion.escapes(node):
        is_head = [user.kwargs[key] for key in ("axis", "start", "step")] == [axis, 0, 1]
        size = user.kwargs["size"]
        # Another size may depend on data that comes later.
        count = size if is_head and dims.symbols_of(size) <= dims.symbols_of(length) else length
    outer, inner = dims.product(x.shape[:axis]), dims.product(x.shape[axis + 1 :])
    template = Sort(
        key_bits=64 if x.dtype in ("int64", "float64") else 32,
        descending=node.kwargs["descending"],
        inserts=dims.bounds(count)[1] <= MOST_INSERTED,
        parallel=outer * inner != 1 and is_worth_threads(x.size),
    )
    positions = kernel(
        ops.reshape(x, shape=[x.size]),
        template=template,
        sizes=(outer, length, inner, count),
        spec=TensorSpec([outer * count * inner], "int64"),
    )
    return View.dense(positions, ops.replaced(x.shape, axis, count))
