"""Canonical ops and attributes in the words that the frameworks' users know."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import attrs

from crossfx.comparison.graph.flat import FlatGraph, OutputPicker, family, op_name
from crossfx.comparison.numerics.tolerance import MASKED
from crossfx.comparison.report.findings import TOP_LEVEL, Finding, Place, listed
from crossfx.comparison.report.sides import Side
from crossfx.ir import ops
from crossfx.ir.canonical.graph import Opaque
from crossfx.ir.canonical.op import Family
from crossfx.ir.node import Node

_NAMES = {
    "strides": "stride",
    "dilations": "dilation",
    "kernel": "kernel size",
    "axes": "axis",
    "widths": "padding",
    "size": "output size",
    "start": "the start of a slice",
    "ratios": "the step between samples",
    "low": "the lower bound",
    "high": "the upper bound",
    "border": "padding_mode",
    "correction": "the variance's correction (1 is unbiased)",
    "count_include_pad": "count_include_pad (whether padding counts in the average)",
    "approximate": "approximate (the tanh form)",
    "coordinates": "align_corners",
    "permutation": "the order of the axes",
    "momentum": "momentum (the share of each batch in the running statistics)",
}
_COORDINATES = {
    "align_corners": "True",
    "half_pixel": "False",
    "asymmetric": "False with asymmetric sampling",
}
_ARITHMETIC = {
    ops.add: "an addition of",
    ops.subtract: "a subtraction of",
    ops.multiply: "a multiplication by",
    ops.divide: "a division by",
}


Spelling = Callable[[Any], str | None]


def _both(template: str) -> tuple[Spelling, Spelling]:
    return (lambda value: template.format(shown(value)),) * 2


def _coordinates(asymmetric: str | None, half_pixel: str) -> Spelling:
    spellings = {"align_corners": "align_corners=True", "half_pixel": half_pixel}
    return lambda value: spellings.get(value, asymmetric)


# How to ask Torch, and Paddle, for a value of an attribute.
_ARGUMENTS: dict[str, tuple[Spelling, Spelling]] = {
    "epsilon": (lambda value: f"eps={shown(value)}", lambda value: f"epsilon={shown(value)}"),
    "count_include_pad": (
        lambda value: f"count_include_pad={value}",
        lambda value: f"exclusive={not value}",
    ),
    "approximate": (
        lambda value: f"approximate={'tanh' if value else 'none'!r}",
        lambda value: f"approximate={value}",
    ),
    "coordinates": (
        _coordinates(None, "align_corners=False"),
        _coordinates("align_corners=False, align_mode=1", "align_corners=False, align_mode=0"),
    ),
    "correction": (lambda value: f"correction={value:g}", lambda value: f"unbiased={bool(value)}"),
    "momentum": (lambda value: f"momentum={value:g}", lambda value: f"momentum={1 - value:g}"),
    "padding_idx": _both("padding_idx={}"),
    "align_corners": _both("align_corners={}"),
    "ceil_mode": _both("ceil_mode={}"),
}
# Where the two frameworks part when nothing is said: Torch's value, and Paddle's.
_DEFAULTS = {"count_include_pad": (True, False), "align_corners": (False, True)}
# For an op that only Paddle has, by a word of its label.
_PADDLE_NOTES = {
    "dropout": "In eval mode Paddle's dropout scales when mode='downscale_in_infer'. "
    "Set mode='upscale_in_train', which is what Torch does.",
    "embedding": "Paddle zeroes the output at padding_idx, where Torch returns the stored row. "
    "Set padding_idx=None in Paddle, or zero that row.",
}
PICK_OUTPUTS = "If that is meant, pass outputs= to bring the results to one form."
_BATCH_STATISTICS = (
    "Torch uses the batch's with track_running_stats=False, Paddle with use_global_stats=False, "
    "and both in training mode."
)
_AFFINE = (
    "InstanceNorm has weights by default in Paddle and not in Torch: set affine=True in Torch, "
    "or weight_attr=False and bias_attr=False in Paddle."
)
_LAST_WINDOW = (
    "ceil_mode gives one more output in Paddle, which keeps a last window that starts in the "
    "padding, where Torch drops it. Slice it off, or set ceil_mode=False if that gives the size."
)


@attrs.frozen
class Labels:
    """What the two models are called, and the frameworks that they are written in."""

    names: tuple[str, str]
    frameworks: tuple[str, str]

    def contrast(self, subject: str, left: object, right: object) -> str:
        return (
            f"{subject} is {shown(left)} in {self.names[0]} and {shown(right)} in {self.names[1]}"
        )

    def attribute(self, name: str, left: Any, right: Any) -> str:
        if name == "coordinates":
            left, right = _COORDINATES[left], _COORDINATES[right]
        return self.contrast(_NAMES.get(name, name), left, right)

    def advice(self, name: str, left: object, right: object) -> str:
        """Which argument to set on either side, if the frameworks have one."""
        if name not in _ARGUMENTS or not set(self.frameworks) <= {"torch", "paddle"}:
            return ""
        spellings = dict(zip(("torch", "paddle"), _ARGUMENTS[name], strict=True))
        choices = [
            f"{argument} in {self.names[side]}"
            for side, value in ((Side.RIGHT, left), (Side.LEFT, right))
            if (argument := spellings[self.frameworks[side]](value))
        ]
        given = dict(zip(self.frameworks, (left, right), strict=True))
        are_defaults = (given.get("torch"), given.get("paddle")) == _DEFAULTS.get(name)
        start = "The frameworks' defaults differ: set" if are_defaults else "Set"
        return f"{start} {', or '.join(choices)}." if choices else ""

    def reordered_outputs(self, moved: Sequence[tuple[str, str]]) -> Finding:
        """`moved` has the two names of each output that stands elsewhere."""
        pairs = [
            f"{ours} in {self.names[0]} is {theirs} in {self.names[1]}" for ours, theirs in moved
        ]
        message = f"the outputs are in another order: {listed(pairs, 4)}"
        return Finding("structure", sentences(message, PICK_OUTPUTS), *TOP_LEVEL)

    def batch_statistics(self, nodes: Sequence[Node]) -> Finding | None:
        """On two batch norms of which only one uses running statistics."""
        if any(node.target is not ops.batch_norm for node in nodes):
            return None
        ours, theirs = (node.args[1] is None for node in nodes)
        if ours == theirs:
            return None
        own, other = self.names[::-1] if theirs else self.names
        message = (
            f"{own} normalises with the statistics of the batch, and {other} with running ones"
        )
        return Finding("attribute", sentences(message, _BATCH_STATISTICS), *map(Place.of, nodes))

    def affine(self, node: Node) -> str:
        """Why only one side's normalisation has weights."""
        return _AFFINE if node.target is ops.instance_norm and len(set(self.frameworks)) > 1 else ""

    def last_window(self, side: Side, nodes: Sequence[Node]) -> str:
        """Why Paddle's pool is followed by padding."""
        is_padding = all(x.target is ops.pad and "pool" in label(x).lower() for x in nodes)
        return _LAST_WINDOW if is_padding and self.frameworks[side] == "paddle" else ""

    def framework_note(self, side: Side, nodes: Sequence[Node]) -> str:
        """Why a framework has ops here that the other lacks."""
        labels = " ".join(label(node).lower() for node in nodes)
        notes = [text for word, text in _PADDLE_NOTES.items() if word in labels]
        is_scaling = all(node.target is not ops.embedding for node in nodes)
        return notes[0] if notes and is_scaling and self.frameworks[side] == "paddle" else ""


def sentences(first: str, *others: str) -> str:
    """A message is one clause, or sentences if it has more to say."""
    rest = list(dict.fromkeys(filter(None, others)))
    return " ".join([f"{first}.", *rest]) if rest else first


def shown(value: object) -> str:
    """Tuples that repeat one value, as strides and padding mostly do, show it once."""
    if isinstance(value, tuple):
        parts = [shown(item) for item in value]
        return parts[0] if len(set(parts)) == 1 else f"({', '.join(parts)})"
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def label(node: Node) -> str:
    return Place.of(node).label


def describe(flat: FlatGraph, nodes: Sequence[Node]) -> str:
    """The ops as the user wrote them: a call that became several nodes is named once."""
    return listed([_describe_call(flat, members) for members in by_call(nodes)])


def by_call(nodes: Sequence[Node]) -> list[list[Node]]:
    """The nodes, grouped by the user's call that each came from."""
    calls: dict[object, list[Node]] = {}
    for node in nodes:
        origin = node.origins[0] if node.origins else None
        key = origin and (origin.node, origin.module_path, origin.label)
        calls.setdefault(key, []).append(node)
    return list(calls.values())


def _describe_call(flat: FlatGraph, nodes: Sequence[Node]) -> str:
    written = label(nodes[0])
    words = [_describe_op(flat, node) for node in nodes]
    if len(nodes) > 1:
        return f"{written} ({listed(list(dict.fromkeys(words)), 4)})" if written else listed(words)
    if isinstance(nodes[0].target, Opaque):
        return words[0]
    plain = written.lower().replace("_", "")
    name = op_name(nodes[0]).replace("_", "")
    if family(nodes[0]) == Family.ELEMENTWISE and (not plain or name[:3] in plain[:8]):
        return words[0]
    if not plain:
        return words[0]
    return written if name in plain else f"{written} ({words[0]})"


def _describe_op(flat: FlatGraph, node: Node) -> str:
    op, name = node.target, op_name(node)
    if isinstance(op, Opaque):
        return "the outputs function" if isinstance(op, OutputPicker) else str(op)
    if op is ops.cast:
        return f"a cast to {node.tensor_spec.dtype}"
    if op is ops.where and any(isinstance(x, float) and x <= MASKED for x in node.args):
        return "a mask"
    if op not in _ARITHMETIC:
        return name
    numbers = [shown(operand) for operand in node.args if isinstance(operand, int | float)]
    if numbers:
        return f"{_ARITHMETIC[op]} {numbers[0]}"
    operands = flat.in_order(node.all_input_nodes)
    if op is ops.add and len(operands) == 2 and flat.leads_to(*operands):
        return "a residual add"
    if op is ops.add and any(user.target is ops.softmax for user in node.users):
        return "the addition of a mask or bias"
    return "an add" if op is ops.add else f"a {name}"
