"""The samples of `paddle_ops` again, with each other dtype in place of float32."""

from crossfx.ir import dtypes
from tests.sweeps import paddle_ops


def cases():
    return {
        f"{name}-{dtype}": case
        for dtype in dtypes.ALL
        if dtype != "float32"
        for name, case in paddle_ops.cases(dtype).items()
    }
