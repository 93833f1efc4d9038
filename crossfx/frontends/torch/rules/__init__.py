"""How ATen's ops become canonical ones, by family."""

from crossfx.frontends.torch.rules import (  # noqa: F401 (importing a family fills the tables)
    activation,
    attention,
    complex_numbers,
    conv_pool,
    creation,
    detection,
    elementwise,
    indexing,
    linalg,
    loss,
    norm,
    recurrent,
    reduction,
    resize,
    selection,
    shape,
    solvers,
)
