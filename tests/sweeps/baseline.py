"""Each sweep's stored verdicts, one line for each case, against which a run is held."""

from pathlib import Path

FOLDER = Path(__file__).parent / "verdicts"
# A case may only move towards the front. One that was right and is now skipped is lost coverage.
BEST_FIRST = ("right", "refused", "skipped", "wrong", "crashed")


def read(sweep):
    path = FOLDER / f"{sweep}.txt"
    lines = path.read_text().splitlines() if path.exists() else []
    return {name: verdict for verdict, name in (line.split(maxsplit=1) for line in lines)}


def write(sweep, verdicts):
    lines = [f"{verdicts[name]:8}{name}\n" for name in sorted(verdicts)]
    (FOLDER / f"{sweep}.txt").write_text("".join(lines))


def regressions(stored, verdicts):
    """The cases that are worse than stored. A new case may be refused or skipped, but no worse."""
    return [
        f"{name} is {verdict}, and was {stored.get(name, 'not stored')}"
        for name, verdict in verdicts.items()
        if BEST_FIRST.index(verdict) > BEST_FIRST.index(stored.get(name, "skipped"))
    ]
