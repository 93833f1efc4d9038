"""Which ATen ops lower, read from the tables."""

from __future__ import annotations

from crossfx.frontends.torch.rules.table import DECOMPOSITIONS, RULES
from crossfx.ir.canonical.op import family_of


def supported_ops() -> dict[str, str]:
    found = {name: rule.family for name, rule in RULES.items()}
    found |= {name: family_of(function) for name, function in DECOMPOSITIONS.items()}
    return {
        f"torchvision.{name.partition('::')[2]}" if "::" in name else f"aten.{name}": family
        for name, family in sorted(found.items())
    }
