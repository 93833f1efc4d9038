"""Writes a model as source code in Torch or Paddle, and proves it equal to the original."""

from crossfx.porting.api import Ported, port

__all__ = ["Ported", "port"]
