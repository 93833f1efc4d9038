"""The Paddle frontend.

`patches` reroutes Paddle's entry points. The `tracer` records the model's calls as written, and
hands each to the `symbolic` machine, which runs Paddle's own eager code on tensors without data
down to the kernel-level ops. Those are mapped to canonical ops by the `rules`.
"""

from crossfx.frontends.paddle.framework import PaddleFramework

FRAMEWORK = PaddleFramework()
