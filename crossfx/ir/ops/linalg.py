"""Matrix products."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from crossfx.ir import dims, dtypes
from crossfx.ir.canonical.builder import OPERATORS, Value
from crossfx.ir.canonical.op import composite, in_float32, primitive, require
from crossfx.ir.ops import elementwise as el, shape as sh
from crossfx.ir.ops.reduction import sum_
from crossfx.ir.specs import Shaped, TensorSpec


def _matmul(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    dtype = dtypes.widened(x.dtype.name)
    return np.matmul(x.astype(dtype, copy=False), y.astype(dtype, copy=False))


@primitive(_matmul)
def matmul(x: Shaped, y: Shaped) -> TensorSpec:
    """Of matrices, whose leading axes broadcast: see `matrix_product` for vectors."""
    dtype = el.common_dtype([x, y], dtypes.NUMBERS)
    require(x.ndim >= 2 and y.ndim >= 2, "both operands need two dimensions or more")
    require(dims.equal(x.shape[-1], y.shape[-2]), "the inner sizes differ")
    batch = el.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    return TensorSpec((*batch, x.shape[-2], y.shape[-1]), dtype)


def matrix_product(x: Value, y: Value) -> Value:
    """Python's ``@``, where either side may be a vector."""
    product = matmul(
        x if x.ndim > 1 else sh.unsqueeze(x, 0), y if y.ndim > 1 else sh.unsqueeze(y, 1)
    )
    *batch, rows, columns = product.shape
    return sh.reshape(product, shape=[*batch, *[rows][: x.ndim - 1], *[columns][: y.ndim - 1]])


OPERATORS[operator.matmul] = matrix_product


@composite
@in_float32
def linear(x: Value, weight: Value, bias: Value | None = None) -> Value:
    """`weight` is [out, in]."""
    require(weight.ndim == 2, "the weight of a linear must be a matrix")
    product = matrix_product(x, sh.swap_axes(weight, 0, 1))
    return product if bias is None else product + bias


def einsum(equation: str, operands: Sequence[Value]) -> Value:
    """NumPy's notation, contracted from left to right as batched matrix products."""
    terms, output = _parse_einsum(equation, operands)
    labelled = [_merge_repeats(x, labels) for x, labels in zip(operands, terms, strict=True)]
    x, labels = labelled[0]
    for position, (y, y_labels) in enumerate(labelled[1:], start=2):
        needed = {*output, *(label for _, later in labelled[position:] for label in later)}
        x, labels = _contract(x, labels, y, y_labels, needed)
    x, labels = _sum_unless(x, labels, set(output))
    return sh.transpose(x, permutation=[labels.index(label) for label in output])


Labels = list[str]


def _parse_einsum(equation: str, operands: Sequence[Value]) -> tuple[list[Labels], Labels]:
    """Axes under an ellipsis are labelled by their distance from its end."""

    def spell(term: str, hidden: int) -> Labels:
        before, ellipsis, after = term.partition("...")
        return [*before, *(f".{n}" for n in range(hidden, 0, -1) if ellipsis), *after]

    inputs, arrow, output = equation.replace(" ", "").partition("->")
    written = inputs.split(",")
    require(len(written) == len(operands), f"{equation!r} has another number of operands")
    hidden = [
        x.ndim - len(term.replace("...", "")) for term, x in zip(written, operands, strict=True)
    ]
    terms = [spell(term, count) for term, count in zip(written, hidden, strict=True)]
    require([len(term) for term in terms] == [x.ndim for x in operands], "the ranks do not fit")
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    return terms, spell(output, max(hidden))


def _merge_repeats(x: Value, labels: Labels) -> tuple[Value, Labels]:
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            x = sh.diagonal(x, 0, first, second)
            labels = [*(n for axis, n in enumerate(labels) if axis not in (first, second)), label]
    return x, labels


def _sum_unless(x: Value, labels: Labels, needed: set[str]) -> tuple[Value, Labels]:
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    return sum_(x, axes=axes), [label for label in labels if label in needed]


def _contract(
    x: Value, x_labels: Labels, y: Value, y_labels: Labels, needed: set[str]
) -> tuple[Value, Labels]:
    x, x_labels = _sum_unless(x, x_labels, needed | set(y_labels))
    y, y_labels = _sum_unless(y, y_labels, needed | set(x_labels))
    batch = [label for label in x_labels if label in y_labels and label in needed]
    inner = [label for label in x_labels if label in y_labels and label not in needed]
    rows = [label for label in x_labels if label not in y_labels]
    columns = [label for label in y_labels if label not in x_labels]
    x_sizes = dict(zip(x_labels, x.shape, strict=True))
    y_sizes = dict(zip(y_labels, y.shape, strict=True))
    summed = el.broadcast_shapes(*(tuple(s[label] for label in inner) for s in (x_sizes, y_sizes)))

    def as_matrices(z: Value, labels: Labels, outer: Labels) -> Value:
        z = sh.transpose(z, permutation=[labels.index(label) for label in batch + outer + inner])
        kept = z.shape[: len(batch) + len(outer)]
        z = sh.broadcast_to(z, shape=(*kept, *summed))
        matrix = (dims.product(kept[len(batch) :]), dims.product(summed))
        return sh.reshape(z, shape=(*kept[: len(batch)], *matrix))

    right = sh.swap_axes(as_matrices(y, y_labels, columns), -1, -2)
    product = matmul(as_matrices(x, x_labels, rows), right)
    sizes = [*(x_sizes[label] for label in rows), *(y_sizes[label] for label in columns)]
    return sh.reshape(product, shape=(*product.shape[:-2], *sizes)), batch + rows + columns
