"""What a comparison found, and its forms as text, JSON and HTML."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import attrs

from crossfx.comparison.report.sides import Both
from crossfx.errors import CrossfxError
from crossfx.ir.node import Node
from crossfx.ir.source import Source

JSON_VERSION = 1
_REPEATS_NAMED = 3
_NOTES_SHOWN = 5

Kind = Literal["structure", "attribute", "weight", "value", "gradient"]


class ModelsDifferError(CrossfxError):
    """Raised by `Report.raise_if_different`."""


@attrs.frozen
class Place:
    """Somewhere in one model. `label` is what its author would call the operation there."""

    module_path: str
    source: Source | None = None
    label: str = ""

    @classmethod
    def of(cls, node: Node) -> Place:
        return cls(node.module_path, node.source, node.origins[0].label if node.origins else "")

    @property
    def title(self) -> str:
        return self.module_path or "(top level)"


TOP_LEVEL = Both(Place(""), Place(""))


@attrs.frozen
class Finding:
    """One difference, with its cause and its place in each model."""

    kind: Kind
    message: str
    left: Place | None = None
    right: Place | None = None

    @classmethod
    def sided(
        cls, kind: Kind, message: str, side: int, place: Place | None, other: Place | None
    ) -> Finding:
        """With `place` on the left for side 0, and on the right for side 1."""
        return cls(kind, message, *Both.sided(side, place, other))

    @property
    def title(self) -> str:
        titles = dict.fromkeys(place.title for place in (self.left, self.right) if place)
        return " | ".join(titles)


@attrs.frozen
class Row:
    """Two layers that correspond, or one with no partner.

    `error` is the relative difference of their results when each model runs on its own.
    """

    left: Place | None
    right: Place | None
    error: float | None = None


@attrs.frozen(repr=False)
class Report:
    """The result of `crossfx.compare`.

    `notes` are differences that have no effect on the given inputs. `warnings` say why a match may
    prove less than it seems to. `error` is the largest difference between the outputs, relative to
    the largest output; it is None when the models could not be run or the shapes differ.
    """

    names: tuple[str, str]
    findings: list[Finding] = attrs.Factory(list)
    notes: list[Finding] = attrs.Factory(list)
    warnings: list[str] = attrs.Factory(list)
    rows: list[Row] = attrs.Factory(list)
    error: float | None = None
    tolerance: float | None = None

    @property
    def ok(self) -> bool:
        return not self.findings

    @property
    def verdict(self) -> str:
        if self.ok:
            return "The models are the same."
        kinds = [finding.kind for finding in self.findings]
        counts = ", ".join(f"{kinds.count(kind)} {kind}" for kind in dict.fromkeys(kinds))
        return f"The models differ: {counted(len(kinds), 'finding')} ({counts})."

    @property
    def summary(self) -> str:
        paired = sum(1 for row in self.rows if row.left and row.right)
        text = f"{paired} of {counted(len(self.rows), 'layer')} paired." if self.rows else ""
        if self.error is not None:
            text += f" The outputs differ by {self.error:.1e} of their largest value"
            text += f"; rounding allows {self.tolerance:.1e}." if self.tolerance else "."
        return text.strip()

    def raise_if_different(self) -> None:
        if not self.ok:
            raise ModelsDifferError(str(self))

    def to_json(self) -> str:
        """The report as JSON text. Its "version" rises only when a field changes or goes."""
        document = {
            "format": "crossfx-comparison",
            "version": JSON_VERSION,
            "ok": self.ok,
            **attrs.asdict(self, value_serializer=_finite),
        }
        return json.dumps(document, indent=2, allow_nan=False)

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Write one page that needs no other file and no network."""
        from crossfx.comparison.report.page import save_page

        save_page(self, path)

    def __str__(self) -> str:
        notes = list(self._entries(self.notes, "note"))
        if len(notes) > _NOTES_SHOWN:
            notes[_NOTES_SHOWN:] = [f"The JSON and HTML reports list all {len(self.notes)} notes."]
        paragraphs = [
            f"{self.verdict}\n{self.summary}".strip(),
            *(f"warning    {warning}" for warning in self.warnings),
            *self._entries(self.findings),
            *notes,
        ]
        return "\n\n".join(paragraphs)

    def __repr__(self) -> str:
        return f"<Report: {self.verdict}>"

    def _entries(self, findings: Iterable[Finding], heading: str = "") -> Iterator[str]:
        """One paragraph for each line of code at fault, however many layers run that line."""
        groups: dict[Any, list[Finding]] = {}
        for finding in findings:
            sources = [place and place.source for place in (finding.left, finding.right)]
            groups.setdefault((finding.kind, finding.message, *sources), []).append(finding)
        for first, *repeats in groups.values():
            lines = [f"{first.title}   {first.message}".strip(), *self._source_lines(first)]
            if repeats:
                lines.append(f"and in {listed([f.title for f in repeats], _REPEATS_NAMED)}")
            yield f"{heading or first.kind:<11}" + f"\n{'':<11}".join(lines)

    def _source_lines(self, finding: Finding) -> Iterator[str]:
        places = zip(self.names, (finding.left, finding.right), strict=True)
        sources = {name: place.source for name, place in places if place and place.source}
        name_width = max(map(len, self.names))
        brief_width = max((len(source.brief) for source in sources.values()), default=0)
        for name, source in sources.items():
            line = f"{name.lower():<{name_width}} {source.brief:<{brief_width}}   {source.text}"
            yield line.rstrip()


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def listed(items: Sequence[str], limit: int = 6) -> str:
    """For example ``a, b and c``, or ``a, b and 7 more``."""
    if len(items) > limit:
        return f"{', '.join(items[:limit])} and {len(items) - limit} more"
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def _finite(instance: Any, field: Any, value: Any) -> Any:
    """JSON has no infinity, which is the error where only one side gives NaN."""
    return None if isinstance(value, float) and not math.isfinite(value) else value
