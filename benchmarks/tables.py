"""What a suite is asked for, and what it answers with."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Sequence
from typing import Any

import attrs
from tabulate import tabulate
from tqdm import tqdm

Row = dict[str, Any]


@attrs.frozen
class Options:
    names: Sequence[str]
    batches: Sequence[int]
    threads: Sequence[int]
    seconds: float

    def chosen(self, names: Iterable[str]) -> Iterable[str]:
        """Those of `names` that the filters leave, with a progress bar."""
        kept = [name for name in names if not self.names or any(n in name for n in self.names)]
        return tqdm(kept, disable=None, leave=False)


@attrs.frozen
class Table:
    """Where rows have a "ratio", the table ends with its geometric mean and its worst."""

    title: str
    rows: Sequence[Row]

    def __str__(self) -> str:
        cells = [{key: _shown(value) for key, value in row.items()} for row in self.rows]
        parts = [self.title, tabulate(cells, "keys", "github", disable_numparse=True)]
        if ratios := [row["ratio"] for row in self.rows if row.get("ratio")]:
            mean = statistics.geometric_mean(ratios)
            parts.append(f"Ratio: geometric mean {mean:.2f}, worst {max(ratios):.2f}.")
        return "\n\n".join(parts) + "\n"


def _shown(value: Any) -> str:
    if not isinstance(value, float):
        return "-" if value is None else str(value)
    if value < 0.1:
        return f"{value:.3f}"
    return f"{value:.2f}" if value < 10 else f"{value:.1f}" if value < 100 else f"{value:.0f}"
