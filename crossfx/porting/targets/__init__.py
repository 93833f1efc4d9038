"""The frameworks that a port can be written in. They are only text here, and never imported."""

from crossfx.porting.targets.base import Target
from crossfx.porting.targets.paddle import PaddleTarget
from crossfx.porting.targets.torch import TorchTarget

TARGETS: dict[str, Target] = {target.name: target for target in (TorchTarget(), PaddleTarget())}
