"""The last step of a comparison: points its findings at the right lines, and applies `ignore`."""

from __future__ import annotations

import fnmatch
from collections.abc import Callable, Iterable, Sequence

import attrs

from crossfx.comparison.models.bound import BoundModel
from crossfx.comparison.models.construction import built_at
from crossfx.comparison.report.findings import Finding, Place, Report, Row
from crossfx.comparison.report.sides import Both
from crossfx.errors import InputError
from crossfx.ir.source import find_source

# A glob over module paths, or a predicate.
IgnoreRule = str | Callable[[Finding], object]
Ignore = IgnoreRule | Iterable[IgnoreRule]


def rules_of(ignore: Ignore) -> list[IgnoreRule]:
    rules = [*ignore] if isinstance(ignore, Iterable) and not isinstance(ignore, str) else [ignore]
    valid = [x for x in rules if isinstance(x, str) or (callable(x) and not isinstance(x, type))]
    if len(valid) < len(rules):
        raise InputError(
            f'ignore is {ignore!r}. Give module paths such as "encoder.*.norm", or functions that '
            "take a Finding."
        )
    return valid


def finished(report: Report, models: Both[BoundModel], rules: Sequence[IgnoreRule]) -> Report:
    caller = find_source()

    def pointed(place: Place | None, model: BoundModel | None = None) -> Place | None:
        """A built-in container has no line of the user's, and the call of `compare` is none."""
        if place is None:
            return None
        built = built_at(model.given, place.module_path) if model else None
        return attrs.evolve(
            place, source=None if place.source == caller else place.source, built=built
        )

    def located(finding: Finding) -> Finding:
        return Finding(
            finding.kind, finding.message, *map(pointed, (finding.left, finding.right), models)
        )

    findings = [located(finding) for finding in report.findings]
    accepted = [x for x in findings if any(_matches(rule, x) for rule in rules)]
    idle = [x for x in rules if isinstance(x, str) and not any(_matches(x, y) for y in findings)]
    return attrs.evolve(
        report,
        findings=[finding for finding in findings if finding not in accepted],
        notes=[*accepted, *map(located, report.notes)],
        accepted=accepted,
        warnings=[*report.warnings, *(f"ignore={glob!r} matches no finding." for glob in idle)],
        rows=[Row(pointed(row.left), pointed(row.right), row.error) for row in report.rows],
    )


def _matches(rule: IgnoreRule, finding: Finding) -> bool:
    """A glob matches a module of either model, and whatever is inside it."""
    if not isinstance(rule, str):
        return bool(rule(finding))
    paths = [place.module_path for place in (finding.left, finding.right) if place]
    return any(fnmatch.fnmatchcase(path, glob) for path in paths for glob in (rule, f"{rule}.*"))
