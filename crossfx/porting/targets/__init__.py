"""The frameworks that a port can be written in. They are only text here, and never imported."""

from crossfx.porting.targets.base import Target
from crossfx.porting.targets.paddle import PADDLE
from crossfx.porting.targets.torch import TORCH

TARGETS: dict[str, Target] = {target.name: target for target in (TORCH, PADDLE)}
