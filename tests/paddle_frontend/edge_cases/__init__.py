"""Small programs on awkward values: each case is a function or layer, then its inputs."""

from tests.paddle_frontend.edge_cases import neural, numeric, structural

FAMILIES = {
    "elementwise": numeric.ELEMENTWISE,
    "activation": numeric.ACTIVATION,
    "reduction": numeric.REDUCTION,
    "linalg": numeric.LINALG,
    "shape": structural.SHAPE,
    "indexing": structural.INDEXING,
    "creation": structural.CREATION,
    "conv_pool": neural.CONV_POOL,
    "norm": neural.NORM,
    "resize": neural.RESIZE,
    "attention": neural.ATTENTION,
    "recurrent": neural.RECURRENT,
    "loss": neural.LOSS,
}
CASES = {
    f"{family}: {name}": case for family, cases in FAMILIES.items() for name, case in cases.items()
}
