"""Arithmetic, activations, reductions and products."""

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn

from tests.paddle_frontend.edge_cases.makers import each, layer, named
from tests.paddle_frontend.tensors import INF, NAN, flags, ints, of, positive, rand, special


def arithmetic(x, y):
    return x + y, x - y, x * y, x / y, x < y, x == y, x >= y


def with_numbers(x):
    return x + 2, 2 - x, x * 2.5, x / 2, x // 2, x > 0.5, x == 1, x + True, x * np.float32(2.5)


ELEMENTWISE = {
    "unary on NaN and infinity": (
        named(
            paddle,
            "exp expm1 log log1p log2 log10 rsqrt erf sin cos atan tanh asinh reciprocal "
            "abs sign square floor ceil round trunc isnan isinf isfinite neg",
        ),
        special(),
    ),
    # Eager gives the root of infinity as NaN in a vector lane, and as infinity after the last one.
    "sqrt": (paddle.sqrt, of(NAN, -1.0, 0.0, 2.0, INF)),
    "unary on integers": (
        named(paddle, "exp sqrt rsqrt sin tanh reciprocal abs sign square floor round isnan"),
        ints(5, low=1),
    ),
    "rounding of ties": (
        each(paddle.round, lambda x: x.round(1), lambda x: x.astype("int32")),
        of(0.5, 1.5, 2.5, -0.5, -1.75, 1.25),
    ),
    "binary on NaN": (
        named(
            paddle,
            "maximum minimum fmax fmin atan2 copysign heaviside equal logical_and logical_xor",
        ),
        special(),
        special().flip(0),
    ),
    "floats of two widths": (arithmetic, rand(3), rand(3, dtype="float64")),
    "float16 with float32": (arithmetic, rand(3, dtype="float16"), rand(3)),
    "a 0-d float64 yields": (arithmetic, rand(3), rand(dtype="float64")),
    "a 0-d float lifts integers": (arithmetic, ints(3), rand(dtype="float64")),
    "a 0-d int64 yields": (arithmetic, ints(3, dtype="int32"), ints(low=1)),
    "two 0-d integers": (arithmetic, ints(dtype="int32"), ints(low=1)),
    **{
        f"numbers beside {dtype}": (with_numbers, ints(6, low=0, dtype=dtype))
        for dtype in ("int32", "int64", "float32", "float64")
    },
    **{
        f"narrow {dtype}": (
            lambda x: (x + 100, x * 50, 3 - x, x / 4, x * 0.3, x // 2, x >= 2, x.sum()),
            ints(6, low=0, dtype=dtype),
        )
        for dtype in ("uint8", "int8", "int16")
    },
    **{
        f"half {dtype}": (
            lambda x: (x + 0.1, x * 0.3, 1 - x, x / 3, x == 0.1, -x),
            of(0.1, 2.3, -7.0).astype(dtype),
        )
        for dtype in ("float16", "bfloat16")
    },
    "booleans": (
        lambda x, y: (x + y, x * y, x + 1, x * 0.5, x & y, x | y, x ^ y, ~x, x == y, x.sum()),
        flags(8),
        flags(8),
    ),
    "integer division": (
        lambda x, y: (
            x / y,
            x // y,
            x % y,
            -7 // y,
            7 % y,
            paddle.divide(x, y, rounding_mode="trunc"),
        ),
        of(7, -7, 7, -7, 0),
        of(2, 2, -2, -2, 3),
    ),
    "float remainders": (
        lambda x, y: (x // y, x % y, x % 2, x // -2),
        of(7.5, -7.5, 7.5, -7.5),
        of(2.0, 2.0, -2.0, -2.0),
    ),
    "large integers": (
        lambda x: (x + 1, x * 3, x - (2**53 + 1), x // 7, paddle.full_like(x, 2**53 + 1)),
        of(2**53 + 1, -(2**60)),
    ),
    "float64 keeps its digits": (
        lambda x: (
            x * 0.1 + 0.3,
            x**0.1,
            x.clip(0.1, 0.7),
            F.leaky_relu(-x, 0.1),
            paddle.full_like(x, 0.1),
        ),
        positive(5).astype("float64"),
    ),
    "powers": (
        lambda x, n: (x**2, x**-0.5, 2**x, x**x, n**2, n**0.5, paddle.pow(n, 2.5), 2**n),
        positive(4),
        ints(4, low=0, high=5),
    ),
    "add with alpha": (lambda x: paddle.add(x, x, alpha=2), rand(3)),
    "scale": (
        lambda x, n: (
            paddle.scale(x, 2, 3, False),
            paddle.scale(n, 1.5, 1.6),
            paddle.scale(x, x[0]),
        ),
        rand(3),
        ints(3),
    ),
    "clip": (lambda x: (x.clip(0, 1), x.clip(min=0), x.clip(max=x[6])), special()),
    "clip of integers": (lambda x: (x.clip(1, 3), x.clip(1.5, 3.5), x.clip(min=0)), ints(8)),
    "where": (
        lambda c, x: (
            paddle.where(c, x, 0.0),
            paddle.where(c, 1, 2),
            paddle.where(c[:, None], x, x[0]),
            x.masked_fill(c, -INF),
        ),
        flags(4),
        rand(4),
    ),
    "shifts": (
        lambda x, n: (x << n, x >> n, x.bitwise_right_shift(n, False)),
        of(-8, 8, -1, 5),
        of(1, 2, 0, 63),
    ),
    "casts": (
        lambda x: [
            x.astype(d) for d in ("bool", "int8", "int32", "float16", "bfloat16", "float64")
        ],
        of(0.0, -1.7, 2.9, 100.5),
    ),
    "closeness": (
        named(paddle, "isclose allclose equal_all"),
        of(1.0, NAN, INF, 2.0),
        of(1.000001, NAN, INF, 3.0),
    ),
    "an array as an operand": (
        lambda x: (x + np.ones(3), np.arange(3.0, dtype="float32") * x),
        rand(3),
    ),
    "Torch's keywords": (
        lambda x: (
            paddle.sum(input=x, dim=1),
            paddle.matmul(input=x, other=x.T),
            x.amax(dim=0),
            paddle.roll(x, 1, dims=1),
            paddle.diagonal(x, dim1=1, dim2=0),
        ),
        rand(2, 3),
    ),
}

ACTIVATION = {
    "on NaN and infinity": (
        named(
            F,
            "relu relu6 leaky_relu elu selu celu gelu silu swish mish sigmoid hardswish "
            "hardsigmoid hardtanh softplus softsign tanhshrink hardshrink softshrink "
            "thresholded_relu",
        ),
        special(),
    ),
    "as layers": layer(
        nn.Sequential(nn.GELU(), nn.Tanh(), nn.Sigmoid(), nn.Softplus(), nn.Softmax()), rand(4)
    ),
    "with arguments": (
        lambda x: (
            F.gelu(x, True),
            F.gelu(x, approximate="tanh"),
            F.leaky_relu(x, 0.3),
            F.elu(x, 2.0),
            F.celu(x, 0.5),
            F.softplus(x, 2, 1),
            F.hardsigmoid(x, 0.2, 0.4),
            F.hardtanh(x, -0.2, 0.5),
            F.log_sigmoid(x * 30),
            F.rrelu(x, training=False),
            F.glu(x),
            F.thresholded_relu(x, 0.2, 3.0),
        ),
        rand(3, 4),
    ),
    "softmax": (
        lambda x: (
            F.softmax(x),
            F.softmax(x, 0, "float64"),
            F.log_softmax(x, 0),
            F.softmax(x[0, 0]),
        ),
        rand(3, 4),
    ),
    "log_softmax floors at -64": (F.log_softmax, of([0.0, -100.0, -INF], [5.0, 4.0, 3.0])),
    "softmax of a masked row": (F.softmax, of([-INF, -INF], [0.0, -INF])),
    "prelu": layer(
        nn.Sequential(nn.PReLU(3), nn.PReLU(4, data_format="NHWC"), nn.PReLU()), rand(2, 3, 2, 4)
    ),
    "maxout": (lambda x: F.maxout(x, 2), rand(1, 4, 2, 2)),
    "dropout scales in inference": layer(
        nn.Sequential(
            nn.Dropout(0.3, mode="downscale_in_infer"),
            nn.Dropout(0.5),
            nn.Dropout2D(),
            nn.AlphaDropout(),
        ),
        rand(1, 2, 2, 2),
    ),
}

REDUCTION = {
    "over all": (
        named(paddle, "sum mean prod max min amax logsumexp var std argmax argmin norm"),
        rand(3, 4),
    ),
    "over axes": (
        lambda x: [
            f(x, axis=a, keepdim=k)
            for f in (
                paddle.sum,
                paddle.mean,
                paddle.max,
                paddle.prod,
                paddle.logsumexp,
                paddle.var,
            )
            for a, k in ((-1, False), ([0, 2], True))
        ],
        rand(2, 3, 4),
    ),
    "of no dimensions": (
        lambda x: (x.sum(0), x.mean(), x.max(-1), x.argmax(0), x.cumsum(0), x.sort(), x.topk(1)),
        rand(),
    ),
    "of nothing": (
        lambda x: (
            x.sum(),
            x.sum(0),
            x.sum(1),
            x.mean(),
            x.prod(),
            (x > 0).all(),
            (x > 0).any(0),
            x.cumsum(0),
        ),
        rand(0, 3),
    ),
    "of NaN": (
        lambda x: (
            x.max(),
            x.min(),
            x.sum(),
            x.argmax(),
            x.argmin(),
            x.nansum(),
            x.flip(0).argmax(),
        ),
        of(1.0, NAN, 3.0, -2.0),
    ),
    "of minus infinity": (lambda x: (x.max(), x.argmax()), of(-INF, -INF)),
    "of integers": (
        lambda x: (
            x.sum(),
            x.prod(),
            x.mean(),
            x.max(),
            x.cumsum(),
            x.sum(dtype="float32"),
            x.argmin(dtype="int32"),
        ),
        ints(5, dtype="int32"),
    ),
    "with a large mean": (lambda x: (x.var(), x.std(unbiased=False)), rand(64) + 300),
    "norms": (
        lambda x: (
            x.norm(1, 0),
            x.norm(INF, 1),
            x.norm(3, -1, True),
            x.norm("fro"),
            x.norm(0, 1),
            F.normalize(x),
            F.cosine_similarity(x, x + 1),
            paddle.dist(x, x[0], 1),
        ),
        rand(3, 4),
    ),
    "scans": (
        lambda x: (x.cumsum(), x.cumsum(1), x.cumprod(0), x.cummax(1), x.cummin(0)),
        ints(3, 6, low=-2, high=3).astype("float32"),
    ),
    "sorting": (
        lambda x: (
            x.sort(),
            x.argsort(descending=True),
            x.topk(3),
            x.topk(2, largest=False),
            x.kthvalue(2),
        ),
        of(0.5, NAN, -INF, 2.0, 1.0, INF),
    ),
    "sorting ties": (
        lambda x: (
            x.argsort(stable=True),
            x.argsort(descending=True, stable=True),
            x.argmax(),
            x.argmin(),
        ),
        of(1, 0, 1, 0, 1),
    ),
    "median of even length": (
        lambda x: (x.median(), x.median(1), x.median(0, mode="min")),
        rand(4, 6),
    ),
}

LINALG = {
    "matmul": (
        lambda x, v: (
            x @ v,
            v @ v,
            paddle.matmul(x, x, True),
            paddle.matmul(x, x[0], False, True),
            paddle.bmm(x, x.mT),
            paddle.dot(v, v),
            paddle.outer(v, v),
            paddle.mv(x[0], v),
            paddle.addmm(v, x[0].T, x[0], 2, 3),
            paddle.kron(x[0], v),
            paddle.cross(x, x + 1),
        ),
        rand(2, 3, 4),
        rand(4),
    ),
    "integer matmul": (lambda x: x @ x, ints(3, 3)),
    "einsum with capitals": (lambda x: paddle.einsum("Ba", x), rand(3, 4)),
    "sum in Torch's order": (
        lambda x: (x.sum(1, True), paddle.sum(x, 1, True, "float64")),
        rand(2, 3),
    ),
    "floor division of a scalar": (lambda n: (n[0] // 2, 7 // n[0], n[0] % 2), of(5)),
    "einsum": (
        lambda x, y: (
            paddle.einsum("bij,jk->bik", x, y),
            paddle.einsum("...j,jj", x, y),
            paddle.einsum("bij,jk,kl->bl", x, y, y),
        ),
        rand(2, 3, 4),
        rand(4, 4),
    ),
    "the weight is [in, out]": layer(
        nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 2, bias_attr=False)), rand(2, 4, 3)
    ),
    "bilinear": layer(nn.Bilinear(3, 2, 4), rand(2, 3), rand(2, 2)),
}
