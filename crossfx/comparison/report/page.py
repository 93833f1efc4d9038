"""The HTML report: both models side by side by module, and a plot of error against depth."""

from __future__ import annotations

import itertools
import linecache
import math
import os

import attrs
import jinja2

from crossfx.comparison.report.findings import Finding, Place, Report, Row, grouped, sources_of
from crossfx.ir.source import Source, shared_depth
from crossfx.storage.files import replacing

_CONTEXT_LINES = 3
_WIDTH, _HEIGHT, _LEFT_MARGIN, _MARGIN = 960, 240, 56, 18
_SMALLEST_EXPONENT, _LARGEST_EXPONENT = -16, 2


@attrs.define
class _Line:
    """A row of the table, with the findings and notes that link to it."""

    number: int
    row: Row
    entries: list[_Entry] = attrs.Factory(list)

    @property
    def module(self) -> tuple[str, ...]:
        places = (self.row.left, self.row.right)
        return tuple(place.module_path.rpartition(".")[0] if place else "" for place in places)

    @property
    def at_fault(self) -> bool:
        return any(not entry.is_note for entry in self.entries)

    @property
    def point(self) -> float | None:
        return None if self.row.error is None else _height_of(self.row.error)


@attrs.define(eq=False)
class _Entry:
    """A finding or a note with its `repeats`, under a `heading`. `line` is its first row."""

    id: str
    heading: str
    finding: Finding
    repeats: list[Finding]
    is_note: bool
    line: _Line | None = None


def save_page(report: Report, path: str | os.PathLike[str]) -> None:
    with replacing(path) as draft:
        draft.write_text(render_page(report), encoding="utf-8")


def render_page(report: Report) -> str:
    lines = [_Line(number, row) for number, row in enumerate(report.rows, 1)]
    sections = {
        "finding": ("Findings", report.findings),
        "accepted": ("Accepted differences", report.accepted),
        "note": (
            "Differences with no effect on these inputs",
            [note for note in report.notes if note not in report.accepted],
        ),
    }
    entries = [
        _Entry(f"{prefix}-{number}", heading, first, repeats, is_note=prefix != "finding")
        for prefix, (heading, findings) in sections.items()
        for number, (first, *repeats) in enumerate(grouped(findings), 1)
    ]
    for entry in entries:
        for finding in reversed([entry.finding, *entry.repeats]):
            entry.line = _line_for(finding, lines)
            entry.line.entries += [] if entry in entry.line.entries else [entry]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    step = (_WIDTH - _LEFT_MARGIN - _MARGIN) / max(len(lines), 1)
    exponents = range(_SMALLEST_EXPONENT, _LARGEST_EXPONENT, 4)
    return environment.get_template("page.html.jinja").render(
        report=report,
        entries=entries,
        modules=[(key, list(run)) for key, run in itertools.groupby(lines, lambda x: x.module)],
        points=[
            (round(_LEFT_MARGIN + step * (index + 0.5), 1), line)
            for index, line in enumerate(lines)
            if line.point is not None
        ],
        ticks=[(f"1e{exponent}", _height_of(10.0**exponent)) for exponent in exponents],
        threshold=report.tolerance and _height_of(report.tolerance),
        plot={"width": _WIDTH, "height": _HEIGHT, "left": _LEFT_MARGIN},
        losses=_loss_plot(report.losses),
        excerpt=_excerpt,
        sources_of=sources_of,
    )


def _line_for(finding: Finding, lines: list[_Line]) -> _Line:
    """The row of the finding's layers. An operation without weights gets a row of its own."""
    for line in lines:
        pairs = ((finding.left, line.row.left), (finding.right, line.row.right))
        same = [ours == theirs for ours, theirs in pairs if ours and theirs]
        if same and all(same):
            return line
    added = _Line(len(lines) + 1, Row(finding.left, finding.right))
    nearness = [
        _nearness(finding.left, line.row.left) + _nearness(finding.right, line.row.right)
        for line in lines
    ]
    last_nearest = max(range(len(lines)), key=lambda index: (nearness[index], index), default=-1)
    lines.insert(last_nearest + 1, added)
    return added


def _nearness(place: Place | None, other: Place | None) -> float:
    """Grows with the modules that two places share, and if `other` is earlier in the same file."""
    if place is None or other is None:
        return 0
    shared = shared_depth(place.module_path, other.module_path)
    ours, theirs = place.source, other.source
    is_earlier = ours and theirs and ours.file == theirs.file and theirs.line <= ours.line
    return shared + (0.5 if is_earlier else 0)


def _loss_plot(losses: list[tuple[float, float]]) -> dict[str, object] | None:
    """Each model's finite points as (x, y, step, loss), and the ticks."""
    finite = [loss for both in losses for loss in both if math.isfinite(loss)]
    if not finite:
        return None
    low, high = min(finite), max(finite)
    pitch = (_WIDTH - _LEFT_MARGIN - _MARGIN) / len(losses)

    def height_of(loss: float) -> float:
        share = (loss - low) / (high - low) if high > low else 0.5
        return round(_HEIGHT - _MARGIN - share * (_HEIGHT - 2 * _MARGIN), 1)

    curves = [
        [
            (round(_LEFT_MARGIN + pitch * (step - 0.5), 1), height_of(loss), step, loss)
            for step, loss in enumerate(curve, 1)
            if math.isfinite(loss)
        ]
        for curve in zip(*losses, strict=True)
    ]
    ticks = {f"{loss:.4g}": height_of(loss) for loss in (low, (low + high) / 2, high)}
    return {"curves": curves, "ticks": ticks.items()}


def _height_of(error: float) -> float:
    exponent = math.log10(error) if error > 0 else _SMALLEST_EXPONENT
    exponent = min(max(exponent, _SMALLEST_EXPONENT), _LARGEST_EXPONENT)
    share = (exponent - _SMALLEST_EXPONENT) / (_LARGEST_EXPONENT - _SMALLEST_EXPONENT)
    return round(_HEIGHT - _MARGIN - share * (_HEIGHT - 2 * _MARGIN), 1)


def _excerpt(source: Source) -> list[tuple[int, str]]:
    """The lines around `source`, if its file is still the one that was traced."""
    is_python = source.file.endswith(".py") and os.path.isfile(source.file)
    if not (is_python and source.text) or (
        linecache.getline(source.file, source.line).strip() != source.text
    ):
        return [(source.line, source.text)]
    numbers = range(max(source.line - _CONTEXT_LINES, 1), source.line + _CONTEXT_LINES + 1)
    texts = [(number, linecache.getline(source.file, number)) for number in numbers]
    return [(number, text.rstrip()) for number, text in texts if text]
