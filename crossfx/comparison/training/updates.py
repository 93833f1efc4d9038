"""Says why two optimizers make different updates from the same weights and gradients."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from crossfx.comparison.explain.wording import Labels
from crossfx.comparison.numerics.tolerance import coarsest, difference, epsilon, typical_size
from crossfx.comparison.report.findings import Finding, listed
from crossfx.comparison.report.sides import Both
from crossfx.comparison.training.mapping import PairedWeight
from crossfx.frontends.common.optimizers import Hyperparameters

# Rounding, as a share of a typical update. Paddle keeps Adam's betas and their powers in float32.
_UPDATE_ROUNDING = 2e-4
_RMSPROP_NOTE = "Paddle's RMSProp adds epsilon under the root, and Torch's after it"


@attrs.frozen
class Update:
    """One step of one weight, from the same value `before`, under each optimizer's settings."""

    weight: PairedWeight
    before: np.ndarray
    after: Both[np.ndarray]
    settings: Both[Hyperparameters | None]

    @property
    def excess(self) -> np.ndarray:
        """By how much the new values differ, beyond their own rounding."""
        ulp = epsilon(coarsest({x.dtype.name for x in self.after}))
        sizes = np.abs(self.before.astype(float)) + self._size
        return np.maximum(difference(*self.after) - 4 * ulp * np.nan_to_num(sizes), 0)

    @property
    def error(self) -> float:
        return typical_size(np.nan_to_num(self.excess, posinf=1e30)) / (self._size or 1.0)

    @property
    def _size(self) -> float:
        return max(typical_size(difference(x, self.before)) for x in self.after)


@attrs.frozen
class Cause:
    """A difference, under a `key` that stays the same from step to step."""

    key: object
    finding: Finding
    is_note: bool = False


def update_causes(
    updates: Sequence[Update], norms: Both[float], unclipped: float, labels: Labels
) -> Iterator[Cause]:
    """`norms` are those of the gradients that each optimizer used. Both were given `unclipped`."""
    found: dict[tuple[str, str], list[Update]] = {}
    for update in updates:
        for name, message in _differences(update.settings, labels):
            found.setdefault((name, message), []).append(update)
    for (name, message), affected in found.items():
        names = [x for update in affected for x in update.weight.slots.right.names]
        is_local = len(affected) < len(updates)
        message += f", for {listed(list(dict.fromkeys(names)), 3)}" * is_local
        finding = Finding("attribute", message, *affected[0].weight.places * is_local)
        yield Cause((name, *names), finding, is_note=not any(x.excess.any() for x in affected))
    explained = {id(update) for affected in found.values() for update in affected}
    if not math.isclose(*norms, rel_tol=1e-3):
        shown = norms.map(
            lambda x: (
                "not clipped" if math.isclose(x, unclipped, rel_tol=1e-5) else f"clipped to {x:.4g}"
            )
        )
        message = labels.contrast(f"gradient clipping: a norm of {unclipped:.4g}", *shown)
        yield Cause("clipping", Finding("attribute", message))
    elif others := [x for x in updates if id(x) not in explained and x.error > _UPDATE_ROUNDING]:
        yield _unexplained(max(others, key=lambda update: update.error), labels)


def _differences(
    settings: Both[Hyperparameters | None], labels: Labels
) -> Iterator[tuple[str, str]]:
    ours, theirs = settings
    if ours is None or theirs is None:
        if ours is not theirs:
            yield (
                "held",
                f"the optimizer in {labels.names[ours is not None]} leaves a weight frozen",
            )
        return
    is_other_algorithm = ours["algorithm"] != theirs["algorithm"]
    for name in ["algorithm"] if is_other_algorithm else ours | theirs:
        values = settings.map(lambda x: (x or {}).get(name, 0))  # noqa: B023
        if name == "decoupled weight decay":
            if "weight decay" in ours.keys() & theirs.keys() and values.left != values.right:
                shown = values.map(lambda x: "decoupled (AdamW)" if x else "coupled (L2)")
                yield name, labels.contrast("weight decay", *shown)
        elif not _are_equal(*values):
            is_switch = any(isinstance(x, bool) for x in values)
            yield name, labels.contrast(name, *(values.map(bool) if is_switch else values))


def _are_equal(ours: object, theirs: object) -> bool:
    if isinstance(ours, float | int) and isinstance(theirs, float | int):
        return math.isclose(ours, theirs, rel_tol=1e-6)
    return ours == theirs


def _unexplained(update: Update, labels: Labels) -> Cause:
    settings = update.settings.left or {}
    if settings.get("algorithm") == "RMSprop" and len({*labels.frameworks}) > 1:
        message = f"the updates differ by {update.error:.1e}. {_RMSPROP_NOTE}"
        return Cause("epsilon's place", Finding("value", message), is_note=True)
    message = (
        f"the same gradients give updates that differ by {update.error:.1e}, and the cause is not "
        "known: the optimizers' settings agree, so check the state that they started with"
    )
    return Cause("unknown", Finding("value", message, *update.weight.places))
