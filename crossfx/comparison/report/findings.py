"""What a comparison found, and its forms as text, JSON and HTML."""

from __future__ import annotations

import html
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
    """Somewhere in one model. `label` is what its author would call the operation there.

    `source` is the line that runs it, and `built` the one that builds its layer, where known.
    """

    module_path: str
    source: Source | None = None
    label: str = ""
    built: Source | None = attrs.field(default=None, eq=False)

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

    `notes` are differences that have no effect on the given inputs, and those that were `accepted`
    with ``ignore``. `warnings` say why a match may prove less than it seems to. `error` is the
    largest difference between the outputs, relative to the largest output; it is None when the
    models could not be run or the shapes differ.

    `losses` has both models' loss at each step of `compare_training`.

    A report is `ok` if it has no findings. It is true if it is also `conclusive`, which it is not
    when there were no values to compare.
    """

    names: tuple[str, str]
    findings: list[Finding] = attrs.Factory(list)
    notes: list[Finding] = attrs.Factory(list)
    warnings: list[str] = attrs.Factory(list)
    rows: list[Row] = attrs.Factory(list)
    error: float | None = None
    tolerance: float | None = None
    conclusive: bool = True
    accepted: list[Finding] = attrs.Factory(list)
    losses: list[tuple[float, float]] = attrs.Factory(list)

    @property
    def ok(self) -> bool:
        return not self.findings

    @property
    def verdict(self) -> str:
        if self.ok and not self.conclusive:
            return (
                "The comparison is inconclusive: it found no difference, but had no values to test."
            )
        if self.ok and self.accepted:
            return f"The models differ only in {counted(len(self.accepted), 'accepted way')}."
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
        text += f" Trained for {counted(len(self.losses), 'step')}." * bool(self.losses)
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

    def __bool__(self) -> bool:
        return self.ok and self.conclusive

    def _repr_html_(self) -> str:
        """In a frame, so that the page's styles do not reach the notebook."""
        from crossfx.comparison.report.page import render_page

        style = "width: 100%; height: 32rem; border: 0"
        return (
            f'<iframe sandbox srcdoc="{html.escape(render_page(self))}" style="{style}"></iframe>'
        )

    def __str__(self) -> str:
        notes = list(self._entries([x for x in self.notes if x not in self.accepted], "note"))
        if len(notes) > _NOTES_SHOWN:
            notes[_NOTES_SHOWN:] = [f"The JSON and HTML reports list all {len(self.notes)} notes."]
        paragraphs = [
            f"{self.verdict}\n{self.summary}".strip(),
            *(f"warning    {warning}" for warning in self.warnings),
            *self._entries(self.findings),
            *self._entries(self.accepted, "accepted"),
            *notes,
        ]
        return "\n\n".join(paragraphs)

    def __repr__(self) -> str:
        return f"<Report: {self.verdict}>"

    def _entries(self, findings: Iterable[Finding], heading: str = "") -> Iterator[str]:
        for first, *repeats in grouped(findings):
            lines = [f"{first.title}   {first.message}".strip(), *self._source_lines(first)]
            if repeats:
                lines.append(f"and in {listed([f.title for f in repeats], _REPEATS_NAMED)}")
            yield f"{heading or first.kind:<11}" + f"\n{'':<11}".join(lines)

    def _source_lines(self, finding: Finding) -> Iterator[str]:
        places = zip(self.names, (finding.left, finding.right), strict=True)
        lines = [
            (heading, source)
            for name, place in places
            for heading, source in sources_of(finding, place, name.lower())
        ]
        widths = [
            max(map(len, column), default=0)
            for column in ([x for x, _ in lines], [x.brief for _, x in lines])
        ]
        for heading, source in lines:
            yield f"{heading:<{widths[0]}} {source.brief:<{widths[1]}}   {source.text}".rstrip()


def grouped(findings: Iterable[Finding]) -> list[list[Finding]]:
    """One group for each line of code at fault, however many layers run that line.

    Structure comes first, since mending it may change the rest.
    """
    groups: dict[object, list[Finding]] = {}
    for finding in sorted(findings, key=lambda finding: finding.kind != "structure"):
        sources = [place and place.source for place in (finding.left, finding.right)]
        groups.setdefault((finding.kind, finding.message, *sources), []).append(finding)
    return list(groups.values())


def sources_of(finding: Finding, place: Place | None, name: str) -> list[tuple[str, Source]]:
    """The lines to show, with a heading each. A setting is mended where its layer is built."""
    if place is None:
        return []
    lines = [(name, place.source)] if place.source else []
    if place.built and place.built != place.source and (finding.kind == "attribute" or not lines):
        lines.append((f"{name}, built at", place.built))
    return lines


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def listed(items: Sequence[str], limit: int = 6) -> str:
    """For example ``a, b and c``, or ``a, b and 7 more``."""
    if len(items) > limit:
        return f"{', '.join(items[:limit])} and {len(items) - limit} more"
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def _finite(instance: object, field: object, value: object) -> Any:
    """JSON has no infinity, which is the error where only one side gives NaN."""
    return None if isinstance(value, float) and not math.isfinite(value) else value
