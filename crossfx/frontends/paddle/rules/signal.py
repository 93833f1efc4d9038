"""Cutting a signal into frames and joining them again, as `stft` and `istft` do."""

from __future__ import annotations

from crossfx.frontends.paddle.rules.table import KERNELS
from crossfx.ir import ops
from crossfx.ir.canonical.builder import Value


@KERNELS.rule()
def frame(x: Value, frame_length: int, hop_length: int, axis: int = -1) -> Value:
    """The frames are counted by the outermost axis, at whichever end that is."""
    frames = ops.windows(x, axis=axis, size=frame_length, step=hop_length)
    return ops.move_axis(frames, -1, 1 if axis == 0 else -2)


@KERNELS.rule()
def overlap_add(x: Value, hop_length: int, axis: int = -1) -> Value:
    frames = x if axis == 0 else ops.move_axis(ops.move_axis(x, -2, 0), -1, 0)
    signal = ops.overlap_add(frames, hop_length)
    return signal if axis == 0 else ops.move_axis(signal, 0, -1)
