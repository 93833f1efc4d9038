"""Says how two attention masks differ, from what each adds to the scores."""

from __future__ import annotations

import numpy as np

from crossfx.comparison.explain.wording import Labels
from crossfx.comparison.report.findings import Kind, counted
from crossfx.comparison.report.sides import Both, Side

# A key whose score is lowered by this much gets no weight. Swin's masks add only -100.
_HIDDEN = -50.0


def is_seen(bias: np.ndarray) -> np.ndarray:
    return bias > _HIDDEN


def mask_difference(
    biases: Both[np.ndarray], labels: Labels, bar: float
) -> tuple[Kind, str] | None:
    """`biases` are [groups, queries, keys]. Biases that are within `bar` are equal."""
    seen, names = biases.map(is_seen), labels.names
    if (seen.left[:, -1] != seen.right[:, -1]).all():
        return "attribute", (
            f"the padding mask is inverted: the keys that {names[0]} attends to are those that "
            f"{names[1]} hides. Check whether 1 and True mean keep or ignore on each side."
        )
    live = seen.left.any(-1, keepdims=True) & seen.right.any(-1, keepdims=True)
    seen = seen.map(lambda visible: visible & live)
    if not np.array_equal(*seen):
        for side in Side:
            if (seen[side] <= seen[side.other]).all() and (
                found := _narrower(side, seen, biases, labels)
            ):
                return found
        group, query, key = np.argwhere(seen.left != seen.right)[0]
        side = Side(bool(seen.right[group, query, key]))
        return "attribute", (
            f"the attention masks differ: query {query} sees key {key} in {names[side]} and not in "
            f"{names[side.other]}, and so on in {np.mean(seen.left != seen.right):.0%} of them"
        )
    if found := _bias_difference(biases, seen.left, labels, bar):
        return found
    if live.all():
        return None
    return "value", (
        "some queries attend to nothing, since the mask hides all of their keys, as with padding "
        "on the left, and each model fills those rows in its own way. All other rows agree: pass "
        "outputs= to leave the padded positions out."
    )


def _narrower(
    side: Side, seen: Both[np.ndarray], biases: Both[np.ndarray], labels: Labels
) -> tuple[Kind, str] | None:
    """The rule by which one side hides keys that the other attends to."""
    narrow, wide = seen[side], seen[side.other]
    own, other = labels.names[side], labels.names[side.other]
    queries, keys = narrow.shape[1:]
    behind = np.arange(queries)[:, None] - np.arange(keys)
    if any(np.array_equal(narrow, wide & (behind + past >= 0)) for past in (0, keys - queries)):
        return "structure", f"the causal mask is in {own} but missing from {other}"
    kept = narrow.any(1, keepdims=True)
    if np.array_equal(narrow, wide & kept):
        if np.array_equal(np.where(wide, biases[side.other], 0), wide & kept):
            return "attribute", (
                f"{other} adds the padding mask's ones and zeros to the scores, where {own} hides "
                f"the padded keys. Give {other} an additive mask, such as (mask - 1) * 1e4."
            )
        return "structure", f"the padding mask is in {own} but missing from {other}"
    distance = np.abs(behind + keys - queries)
    windows = seen.map(lambda visible: int((distance * visible).max()) + 1)
    if not np.array_equal(narrow, wide & (distance < windows[side])):
        return None
    if windows[side.other] < keys:
        return "attribute", labels.contrast("the mask's sliding window", *windows)
    window = f"a sliding window of {counted(windows[side], 'key')}"
    return "structure", f"{window} is in the attention mask in {own} but missing from {other}"


def _bias_difference(
    biases: Both[np.ndarray], seen: np.ndarray, labels: Labels, bar: float
) -> tuple[Kind, str] | None:
    """What is the same for every key of a row changes nothing."""

    def centred(bias: np.ndarray) -> np.ndarray:
        bias = np.where(seen, bias, 0)
        return np.where(
            seen, bias - bias.sum(-1, keepdims=True) / seen.sum(-1, keepdims=True).clip(1), 0
        )

    ours, theirs = both = biases.map(centred)
    gap, sizes = np.abs(ours - theirs).max(), both.map(lambda bias: np.abs(bias).max())
    if gap <= bar * max(1, *sizes):
        return None
    for side in Side:
        if sizes[side.other] <= bar:
            names = labels.names[side], labels.names[side.other]
            return (
                "structure",
                "a bias on the attention scores is in {} but missing from {}".format(*names),
            )
    return (
        "attribute",
        f"the bias that is added to the attention scores differs, by up to {gap:.2g}",
    )
