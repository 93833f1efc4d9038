"""How each op is spelled, by family. Where the targets differ, their rules stand side by side."""

from crossfx.porting.targets.rules import (  # noqa: F401 (importing a family fills the tables)
    activation,
    attention,
    conv,
    creation,
    elementwise,
    indexing,
    linear,
    loss,
    norm,
    pool,
    recurrent,
    reduction,
    resize,
    shape,
)
