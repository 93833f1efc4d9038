"""Every error and warning that crossfx raises on purpose."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

import attrs
from tabulate import tabulate

if TYPE_CHECKING:
    from crossfx.ir.source import Source

INTERCEPT_REMEDY = (
    "Keep the layer whole with trace(..., intercept=[TheLayer]) "
    "and pass converters={TheLayer: ...}."
)
RANDOM_REMEDY = "Call .eval() on the model, or draw the numbers beforehand and pass them in."
EVAL_REMEDY = "Call .eval() on the model, then trace it again."
OPERANDS_REMEDY = "Check the shapes and dtypes of the inputs, and cast them to those of the model."
_CALL_EVAL = re.compile(r"Call \.eval\(\) on the model, (?:or|and) (.)")


class CrossfxError(Exception):
    """The base of all refusals. The message gives the cause, the place and the remedy."""


class CrossfxWarning(UserWarning):
    """Something that is allowed but is probably a mistake."""


class TraceError(CrossfxError):
    """The model did something that a graph cannot record."""

    @classmethod
    def at(cls, cause: str, remedy: str, module_path: str, source: Source | None) -> TraceError:
        place = describe_place(module_path, source)
        return cls(f"{cause}\n  {place}\n{remedy_at(module_path, remedy)}")


class GraphError(CrossfxError):
    """A graph, or an edit to one, is not well formed."""


class ShapeError(GraphError):
    """A canonical op was given operands or attributes that its shape rule rejects."""


class InputError(CrossfxError):
    """An argument is not of the kind, shape or dtype that was expected."""


class FileFormatError(CrossfxError):
    """A file is not one that this release can read, or a graph is not one that it can write."""


class MissingExtraError(CrossfxError):
    """An optional dependency is needed and is not installed."""


class Unsupported(CrossfxError):
    """Raised by a rule that cannot honour its arguments. Whoever runs the rule adds the place."""

    def __init__(self, reason: str = "", remedy: str = INTERCEPT_REMEDY) -> None:
        super().__init__(reason)
        self.reason = reason
        self.remedy = remedy


@attrs.frozen
class Refusal:
    """One operation that has no lowering."""

    op: str
    reason: str = ""
    module_path: str = ""
    source: Source | None = None
    remedy: str = INTERCEPT_REMEDY


class UnsupportedOpError(CrossfxError):
    """Lists every operation that has no lowering."""

    def __init__(self, refusals: Iterable[Refusal]) -> None:
        self.refusals = tuple(dict.fromkeys(refusals))
        super().__init__(self.refusals)

    def __str__(self) -> str:
        # A layer that repeats would otherwise bury the other operations.
        places: dict[tuple[str, str, Source | None], list[Refusal]] = {}
        for refusal in self.refusals:
            places.setdefault((refusal.op, refusal.reason, refusal.source), []).append(refusal)
        rows = [
            (
                f"{first.op}: {first.reason}" if first.reason else first.op,
                describe_place(first.module_path, first.source),
                f"(and {len(others)} more)" if others else "",
            )
            for first, *others in places.values()
        ]
        count = len(self.refusals)
        heading = "1 operation has" if count == 1 else f"{count} operations have"
        table = tabulate(rows, tablefmt="plain", disable_numparse=True).splitlines()
        remedies = dict.fromkeys(remedy_at(one.module_path, one.remedy) for one in self.refusals)
        return "\n".join([f"{heading} no lowering", *(f"  {row}" for row in table), *remedies])


def remedy_at(module_path: str, remedy: str) -> str:
    """The model itself cannot be intercepted, so at its top level a function takes that part."""
    if module_path:
        return remedy
    remedy = remedy.replace("the layer whole", "that code whole, as a function of its own,")
    return remedy.replace("TheLayer", "the_function")


def remedy_in_eval_mode(remedy: str) -> str:
    """For a place that ``.eval()`` does not reach, or has reached already."""
    if remedy == EVAL_REMEDY:
        return (
            "This call trains in eval mode too. Pass it training=False, or training=self.training."
        )
    return _CALL_EVAL.sub(lambda match: match[1].upper(), remedy)


def describe_place(module_path: str, source: Source | None) -> str:
    """For example ``in head   model.py:77   y = self.fc(x)``."""
    parts = [f"in {module_path or 'the top level'}"]
    if source is not None:
        parts += [source.brief, source.text]
    return "   ".join(part for part in parts if part)
