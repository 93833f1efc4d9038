"""The Paddle frontend.

`trace` patches Paddle's entry points and records the model's calls as written. `fake` runs each on
tensors without data, through Paddle's own eager code down to the kernel-level ops, which the
`rules` map to canonical ops. `saved` reads inference programs.
"""

from crossfx.frontends.paddle.framework import PaddleFramework

FRAMEWORK = PaddleFramework()
