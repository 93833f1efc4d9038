"""Tells the faults that reach the outputs from those that touch only values which none uses.

Padded positions are the usual case: two models may differ there, beside a fault that matters.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from crossfx.comparison.graph.run import Run
from crossfx.comparison.locate.divergence import Divergence
from crossfx.comparison.numerics.layouts import likely_layouts
from crossfx.comparison.numerics.tolerance import Tolerance, difference, typical_size
from crossfx.comparison.report.findings import Finding
from crossfx.ir.node import Node


class Effects:
    """Plants each fault on its own in the left model's run, and looks at the outputs."""

    def __init__(self, left: Run, tolerance: Tolerance) -> None:
        self._left, self._tolerance = left, tolerance
        self._faults: dict[Finding, tuple[Node, np.ndarray] | None] = {}

    def note(self, findings: Sequence[Finding], divergence: Divergence) -> None:
        """Only a fault that leaves some whole rows as they should be is worth the test."""
        node, fault = divergence.left.end, None
        ours, theirs = self._left[node], divergence.right.run[divergence.right.end]
        if divergence.is_known and ours.ndim > 1 and ours.size == theirs.size > 0:
            faulty = likely_layouts(theirs, ours)[0].to_right(theirs, ours.shape)
            is_equal = difference(ours, faulty) <= self._tolerance.tight * typical_size(ours)
            is_large = divergence.error > self._tolerance.loose
            fault = (node, faulty) if is_large and is_equal.all(-1).any() else None
        for finding in findings:
            self._faults[finding] = None if finding in self._faults else fault

    def unseen(self, has_other_faults: bool) -> list[Finding]:
        """The findings that change no output. If there is one cause, the outputs have shown it."""
        by_message: dict[str, list[Finding]] = {}
        for finding in self._faults:
            by_message.setdefault(finding.message, []).append(finding)
        if len(by_message) + has_other_faults < 2:
            return []
        groups = [x for x in by_message.values() if not any(map(self._reaches_an_output, x))]
        is_all = len(groups) == len(by_message) and not has_other_faults
        return [] if is_all else [finding for group in groups for finding in group]

    def _reaches_an_output(self, finding: Finding) -> bool:
        if (fault := self._faults[finding]) is None:
            return True
        run = self._left.fork()
        run.pin(*fault)
        pairs = ((self._left[node], run[node]) for node in run.flat.outputs)
        return any(a is None or b is None or not self._tolerance.agree(a, b) for a, b in pairs)
