"""The Torch frontend."""

from crossfx.frontends.torch.framework import Torch

FRAMEWORK = Torch()
