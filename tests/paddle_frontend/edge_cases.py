"""Small programs on awkward values: each case is a function or layer, then its inputs."""

from functools import partial

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn

from tests.paddle_frontend.tensors import INF, NAN, flags, ints, of, positive, rand, special
from tests.support.oracle import randomise_weights

paddle.seed(0)


def each(*functions):
    return lambda *inputs: [function(*inputs) for function in functions]


def named(namespace, names):
    return each(*(getattr(namespace, name) for name in names.split()))


def layer(made, *inputs):
    return randomise_weights(made), *inputs


def written(key, value):
    def write(x, *others):
        y = x.clone()
        y[key(x, *others)] = value(x, *others)
        return y

    return write


def arithmetic(x, y):
    return x + y, x - y, x * y, x / y, x < y, x == y, x >= y


def with_numbers(x):
    return x + 2, 2 - x, x * 2.5, x / 2, x // 2, x > 0.5, x == 1, x + True, x * np.float32(2.5)


# fmt: off
ELEMENTWISE = {
    "unary on NaN and infinity": (named(paddle, "exp expm1 log log1p log2 log10 rsqrt erf sin cos atan tanh asinh reciprocal abs sign square floor ceil round trunc isnan isinf isfinite neg"), special()),
    # Eager gives the root of infinity as NaN in a vector lane, and as infinity after the last one.
    "sqrt": (paddle.sqrt, of(NAN, -1.0, 0.0, 2.0, INF)),
    "unary on integers": (named(paddle, "exp sqrt rsqrt sin tanh reciprocal abs sign square floor round isnan"), ints(5, low=1)),
    "rounding of ties": (each(paddle.round, lambda x: x.round(1), lambda x: x.astype("int32")), of(0.5, 1.5, 2.5, -0.5, -1.75, 1.25)),
    "binary on NaN": (named(paddle, "maximum minimum fmax fmin atan2 copysign heaviside equal logical_and logical_xor"), special(), special().flip(0)),
    "floats of two widths": (arithmetic, rand(3), rand(3, dtype="float64")),
    "float16 with float32": (arithmetic, rand(3, dtype="float16"), rand(3)),
    "a 0-d float64 yields": (arithmetic, rand(3), rand(dtype="float64")),
    "a 0-d float lifts integers": (arithmetic, ints(3), rand(dtype="float64")),
    "a 0-d int64 yields": (arithmetic, ints(3, dtype="int32"), ints(low=1)),
    "two 0-d integers": (arithmetic, ints(dtype="int32"), ints(low=1)),
    **{f"numbers beside {dtype}": (with_numbers, ints(6, low=0, dtype=dtype)) for dtype in ("int32", "int64", "float32", "float64")},
    **{f"narrow {dtype}": (lambda x: (x + 100, x * 50, 3 - x, x / 4, x * 0.3, x // 2, x >= 2, x.sum()), ints(6, low=0, dtype=dtype)) for dtype in ("uint8", "int8", "int16")},
    **{f"half {dtype}": (lambda x: (x + 0.1, x * 0.3, 1 - x, x / 3, x == 0.1, -x), of(0.1, 2.3, -7.0).astype(dtype)) for dtype in ("float16", "bfloat16")},
    "booleans": (lambda x, y: (x + y, x * y, x + 1, x * 0.5, x & y, x | y, x ^ y, ~x, x == y, x.sum()), flags(8), flags(8)),
    "integer division": (lambda x, y: (x / y, x // y, x % y, -7 // y, 7 % y, paddle.divide(x, y, rounding_mode="trunc")), of(7, -7, 7, -7, 0), of(2, 2, -2, -2, 3)),
    "float remainders": (lambda x, y: (x // y, x % y, x % 2, x // -2), of(7.5, -7.5, 7.5, -7.5), of(2.0, 2.0, -2.0, -2.0)),
    "large integers": (lambda x: (x + 1, x * 3, x - (2**53 + 1), x // 7, paddle.full_like(x, 2**53 + 1)), of(2**53 + 1, -(2**60))),
    "float64 keeps its digits": (lambda x: (x * 0.1 + 0.3, x**0.1, x.clip(0.1, 0.7), F.leaky_relu(-x, 0.1), paddle.full_like(x, 0.1)), positive(5).astype("float64")),
    "powers": (lambda x, n: (x**2, x**-0.5, 2**x, x**x, n**2, n**0.5, paddle.pow(n, 2.5), 2**n), positive(4), ints(4, low=0, high=5)),
    "add with alpha": (lambda x: paddle.add(x, x, alpha=2), rand(3)),
    "scale": (lambda x, n: (paddle.scale(x, 2, 3, False), paddle.scale(n, 1.5, 1.6), paddle.scale(x, x[0])), rand(3), ints(3)),
    "clip": (lambda x: (x.clip(0, 1), x.clip(min=0), x.clip(max=x[6])), special()),
    "clip of integers": (lambda x: (x.clip(1, 3), x.clip(1.5, 3.5), x.clip(min=0)), ints(8)),
    "where": (lambda c, x: (paddle.where(c, x, 0.0), paddle.where(c, 1, 2), paddle.where(c[:, None], x, x[0]), x.masked_fill(c, -INF)), flags(4), rand(4)),
    "shifts": (lambda x, n: (x << n, x >> n, x.bitwise_right_shift(n, False)), of(-8, 8, -1, 5), of(1, 2, 0, 63)),
    "casts": (lambda x: [x.astype(d) for d in ("bool", "int8", "int32", "float16", "bfloat16", "float64")], of(0.0, -1.7, 2.9, 100.5)),
    "closeness": (named(paddle, "isclose allclose equal_all"), of(1.0, NAN, INF, 2.0), of(1.000001, NAN, INF, 3.0)),
    "an array as an operand": (lambda x: (x + np.ones(3), np.arange(3.0, dtype="float32") * x), rand(3)),
    "Torch's keywords": (lambda x: (paddle.sum(input=x, dim=1), paddle.matmul(input=x, other=x.T), x.amax(dim=0), paddle.roll(x, 1, dims=1), paddle.diagonal(x, dim1=1, dim2=0)), rand(2, 3)),
}

ACTIVATION = {
    "on NaN and infinity": (named(F, "relu relu6 leaky_relu elu selu celu gelu silu swish mish sigmoid hardswish hardsigmoid hardtanh softplus softsign tanhshrink hardshrink softshrink thresholded_relu"), special()),
    "as layers": layer(nn.Sequential(nn.GELU(), nn.Tanh(), nn.Sigmoid(), nn.Softplus(), nn.Softmax()), rand(4)),
    "with arguments": (lambda x: (F.gelu(x, True), F.gelu(x, approximate="tanh"), F.leaky_relu(x, 0.3), F.elu(x, 2.0), F.celu(x, 0.5), F.softplus(x, 2, 1), F.hardsigmoid(x, 0.2, 0.4), F.hardtanh(x, -0.2, 0.5), F.log_sigmoid(x * 30), F.rrelu(x, training=False), F.glu(x), F.thresholded_relu(x, 0.2, 3.0)), rand(3, 4)),
    "softmax": (lambda x: (F.softmax(x), F.softmax(x, 0, "float64"), F.log_softmax(x, 0), F.softmax(x[0, 0])), rand(3, 4)),
    "log_softmax floors at -64": (F.log_softmax, of([0.0, -100.0, -INF], [5.0, 4.0, 3.0])),
    "softmax of a masked row": (F.softmax, of([-INF, -INF], [0.0, -INF])),
    "prelu": layer(nn.Sequential(nn.PReLU(3), nn.PReLU(4, data_format="NHWC"), nn.PReLU()), rand(2, 3, 2, 4)),
    "maxout": (lambda x: F.maxout(x, 2), rand(1, 4, 2, 2)),
    "dropout scales in inference": layer(nn.Sequential(nn.Dropout(0.3, mode="downscale_in_infer"), nn.Dropout(0.5), nn.Dropout2D(), nn.AlphaDropout()), rand(1, 2, 2, 2)),
}

REDUCTION = {
    "over all": (named(paddle, "sum mean prod max min amax logsumexp var std argmax argmin norm"), rand(3, 4)),
    "over axes": (lambda x: [f(x, axis=a, keepdim=k) for f in (paddle.sum, paddle.mean, paddle.max, paddle.prod, paddle.logsumexp, paddle.var) for a, k in ((-1, False), ([0, 2], True))], rand(2, 3, 4)),
    "of no dimensions": (lambda x: (x.sum(0), x.mean(), x.max(-1), x.argmax(0), x.cumsum(0), x.sort(), x.topk(1)), rand()),
    "of nothing": (lambda x: (x.sum(), x.sum(0), x.sum(1), x.mean(), x.prod(), (x > 0).all(), (x > 0).any(0), x.cumsum(0)), rand(0, 3)),
    "of NaN": (lambda x: (x.max(), x.min(), x.sum(), x.argmax(), x.argmin(), x.nansum(), x.flip(0).argmax()), of(1.0, NAN, 3.0, -2.0)),
    "of minus infinity": (lambda x: (x.max(), x.argmax()), of(-INF, -INF)),
    "of integers": (lambda x: (x.sum(), x.prod(), x.mean(), x.max(), x.cumsum(), x.sum(dtype="float32"), x.argmin(dtype="int32")), ints(5, dtype="int32")),
    "with a large mean": (lambda x: (x.var(), x.std(unbiased=False)), rand(64) + 300),
    "norms": (lambda x: (x.norm(1, 0), x.norm(INF, 1), x.norm(3, -1, True), x.norm("fro"), x.norm(0, 1), F.normalize(x), F.cosine_similarity(x, x + 1), paddle.dist(x, x[0], 1)), rand(3, 4)),
    "scans": (lambda x: (x.cumsum(), x.cumsum(1), x.cumprod(0), x.cummax(1), x.cummin(0)), ints(3, 6, low=-2, high=3).astype("float32")),
    "sorting": (lambda x: (x.sort(), x.argsort(descending=True), x.topk(3), x.topk(2, largest=False), x.kthvalue(2)), of(0.5, NAN, -INF, 2.0, 1.0, INF)),
    "sorting ties": (lambda x: (x.argsort(stable=True), x.argsort(descending=True, stable=True), x.argmax(), x.argmin()), of(1, 0, 1, 0, 1)),
    "median of even length": (lambda x: (x.median(), x.median(1), x.median(0, mode="min")), rand(4, 6)),
}

SHAPE = {
    "0 in reshape": (lambda x: (x.reshape([0, -1]), x.reshape([0, 0, 2, 2]), x.view([-1, 4]), x.reshape(4, 6)), rand(2, 3, 4)),
    "reshape of nothing": (lambda x: (x.reshape([0, 5]), x.reshape([-1, 3]), x.flatten(), x.T, paddle.concat([x, x + 1])), rand(0, 3)),
    "squeezing": (lambda x: (x.squeeze(), x.squeeze(1), x.squeeze([0, -1]), x.unsqueeze([0, -1, 1]), x.flatten(1)), rand(1, 3, 1)),
    "split counts pieces": (lambda x: (x.split(2, 1), x.split([1, -1, 2], -1), x.chunk(3, 1), x.unbind(), paddle.unstack(x, 1), paddle.tensor_split(x, 4, 1)), rand(2, 6)),
    "joining": (lambda x: (paddle.concat([x, x[:0], x], 0), paddle.stack([x, -x], -1), paddle.hstack([x, x]), paddle.meshgrid(x[0], x[:, 0])), rand(2, 3)),
    "repeating": (lambda x: (x.expand([2, -1, 3]), x.tile([2]), x.tile([2, 1, 2]), x.repeat_interleave(2, 0), x.repeat_interleave(of(1, 3), 0), x.expand_as(x + x.T)), rand(2, 1)),
    "moving": (lambda x: (x.flip([0, -1]), x.roll(1), x.roll([1, -5], [0, 2]), x.moveaxis(0, -1), x.mT, x.rot90(), x.transpose([-1, 0, 1])), rand(2, 3, 4)),
    "diagonals": (lambda x: (x.tril(), x.triu(1), x.tril(-1), x.diagonal(1), x.diag(-1), x[0].diag(1, 7), x.diag_embed(-1, 0, 2), x.trace()), rand(3, 4)),
    "a full pad list starts at the first axis": (lambda x: (F.pad(x, [1, 0, 0, 2], value=3.0), F.pad(x, [1, 2])), rand(2, 3)),
    **{f"pad {mode}": (lambda x, mode=mode: (F.pad(x, [1, 2, 2, 0], mode), F.pad(x[0], [2, 1], mode), F.pad(x, [1, 0, 0, 1], mode, data_format="NHWC")), rand(1, 2, 3, 4)) for mode in ("constant", "reflect", "replicate", "circular")},
    "shuffles": (lambda x: [f(x, 2, data_format=d) for f in (F.pixel_shuffle, F.pixel_unshuffle, F.channel_shuffle) for d in ("NCHW", "NHWC")], rand(1, 8, 2, 4)),
    "windows": (lambda x: (F.unfold(x, [2, 3], [1, 2], [1, 0, 2, 1], [2, 1]), x.unfold(3, 2, 2)), rand(1, 2, 4, 5)),
    "slice functions": (lambda x: (paddle.slice(x, [0, -1], [-1, 1], [9, -1]), paddle.strided_slice(x, [1], [3], [0], [-2]), paddle.crop(x, [1, -1], [1, 2]), x.narrow(1, 1, 2)), rand(2, 5)),
    "sizes as tensors": (lambda x: (x.reshape([paddle.shape(x)[1], -1]), x[:, : paddle.shape(x)[0]], paddle.zeros(paddle.shape(x) * 2), x / x.numel().astype("float32"), paddle.arange(paddle.shape(x)[1])), rand(2, 3)),
}

INDEXING = {
    "basic": (lambda x: (x[-1], x[:, 5:], x[..., ::2], x[:, ::-1], x[None, 0, :, None], x[:, -9:9], x[:, 2:0:-1], x[0, 1, 2]), rand(2, 3, 4)),
    "negative indices": (lambda x, i: (x[i], x[:, i], x[i, :, i], x[0, :, i], x[i[0]], x[i[:, None], i], x[[1, -1]], x[i, None]), rand(2, 3, 4), of(-1, 0, -2)),
    "a mask that is known": (lambda x: x[:, np.array([True, False, True])], rand(2, 3)),
    "gather is index_select": (lambda x, i: (paddle.gather(x, i, 1), paddle.gather(x, i[0]), paddle.index_select(x, i), paddle.gather_nd(x, i.reshape([1, 2])), paddle.take_along_axis(x, i[None], 1), paddle.index_sample(x, i.abs().tile([3, 1]))), rand(3, 4), of(-1, 2)),
    "scatters": (lambda x, i, v: (paddle.scatter(x, i, v), paddle.scatter(x, i, v, overwrite=False), paddle.index_add(x, i, 0, v), paddle.scatter_nd_add(x, i[:, None], v), paddle.index_put(x, (i,), v, True), paddle.index_fill(x, i, 0, 2.0)), rand(4, 2), of(2, 0, 2), rand(3, 2)),
    **{f"put_along_axis {how}": (lambda x, i, v, how=how: [paddle.put_along_axis(x, i, v, 1, how, own, False) for own in (True, False)], rand(2, 4), of([0, 0, 3], [1, 2, 1]), rand(2, 3)) for how in ("assign", "add", "mul", "mean", "amax")},
    "write a slice": (written(lambda x: (slice(None), slice(None, None, 2)), lambda x: x[:1, :2] * 2), rand(2, 4)),
    "write backwards": (written(lambda x: slice(None, None, -1), lambda x: x), rand(4)),
    "write another dtype": (written(lambda x: 0, lambda x: 2.7), ints(2, 3)),
    "write an array": (written(lambda x: 1, lambda x: np.arange(3)), rand(2, 3)),
    "write under a mask": (written(lambda x: x > 0, lambda x: -INF), rand(3, 4)),
    "write rows under a mask": (written(lambda x: x[:, 0] > 0, lambda x: x[0]), rand(5, 4)),
    "write at indices": (written(lambda x, i: (0, slice(None), i), lambda x, i: x[1, :, :2]), rand(2, 3, 4), of(-1, 0)),
    "write at a 0-d index": (written(lambda x, i: i, lambda x, i: 1.0), rand(3, 2), ints(low=-2, high=-1)),
    "padding_idx zeroes the output": (lambda table, i: F.embedding(i, table, padding_idx=1), rand(4, 3), of([1, 3], [0, 1])),
    "one_hot": (lambda i: F.one_hot(i, 4), of(3, 0)),
    "searchsorted": (lambda x: (paddle.bucketize(x, of(-1.0, 0.0, 1.0)), paddle.searchsorted(of(-1.0, 0.0, 1.0), x, right=True)), of(0.0, -3.0, 0.5, 2.0)),
}

CREATION = {
    "ranges": (lambda x: (paddle.arange(5), paddle.arange(0, 1.1, 0.1), paddle.arange(5, 0, -2, "int32"), paddle.arange(0.5, 5, 1.5, "int64"), paddle.arange(5, 0), paddle.linspace(0, 10, 4, "int32"), paddle.linspace(-1, 1, 5) + x, paddle.linspace(2, 3, 1), paddle.logspace(0, 2, 3)), rand(5)),
    "fills": (lambda x: (paddle.full([2], 2.7, "int32"), paddle.full([2], x[0]), paddle.ones_like(x, "bool"), x.new_zeros([2]), paddle.eye(2, 3), paddle.empty([2]).fill_(1), paddle.zeros([0, 2])), rand(3)),
    "literals": (lambda x: (paddle.to_tensor([1, 2]), paddle.to_tensor(0.1), paddle.to_tensor(np.ones(2)), paddle.to_tensor([x[0], x[1]]), paddle.to_tensor(x, "float64"), paddle.assign(np.arange(2)), paddle.to_tensor([0.3], "bfloat16")), rand(3)),
    "sequence_mask": (lambda n: F.sequence_mask(n, 4), of(1, 3)),
}

LINALG = {
    "matmul": (lambda x, v: (x @ v, v @ v, paddle.matmul(x, x, True), paddle.matmul(x, x[0], False, True), paddle.bmm(x, x.mT), paddle.dot(v, v), paddle.outer(v, v), paddle.mv(x[0], v), paddle.addmm(v, x[0].T, x[0], 2, 3), paddle.kron(x[0], v), paddle.cross(x, x + 1)), rand(2, 3, 4), rand(4)),
    "integer matmul": (lambda x: x @ x, ints(3, 3)),
    "einsum": (lambda x, y: (paddle.einsum("bij,jk->bik", x, y), paddle.einsum("...j,jj", x, y), paddle.einsum("bij,jk,kl->bl", x, y, y)), rand(2, 3, 4), rand(4, 4)),
    "the weight is [in, out]": layer(nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 2, bias_attr=False)), rand(2, 4, 3)),
    "bilinear": layer(nn.Bilinear(3, 2, 4), rand(2, 3), rand(2, 2)),
}

CONV_POOL = {
    "conv1d": layer(nn.Conv1D(4, 6, 3, 2, [1, 2], 2, 2), rand(2, 4, 9)),
    "conv1d channels last": layer(nn.Conv1D(4, 2, 2, padding="SAME", data_format="NLC"), rand(2, 5, 4)),
    "conv2d uneven padding": layer(nn.Conv2D(2, 3, (3, 2), (2, 1), [1, 0, 2, 1], (1, 2)), rand(1, 2, 6, 7)),
    "conv2d SAME drops dilation": layer(nn.Conv2D(2, 3, 3, 2, "SAME", 2), rand(1, 2, 6, 7)),
    "conv2d reflect": layer(nn.Conv2D(2, 4, 3, padding=1, groups=2, padding_mode="reflect"), rand(1, 2, 4, 5)),
    "conv2d channels last": layer(nn.Conv2D(3, 3, 3, padding=[[0, 0], [1, 2], [0, 1], [0, 0]], groups=3, data_format="NHWC"), rand(1, 4, 5, 3)),
    "conv3d": layer(nn.Conv3D(2, 2, 2, padding="VALID", dilation=2), rand(1, 2, 4, 3, 5)),
    "transposed 1d": layer(nn.Conv1DTranspose(2, 4, 3, 2, 1, 1, groups=2), rand(1, 2, 4)),
    "transposed 2d": layer(nn.Conv2DTranspose(2, 3, (3, 2), 2, [1, 0, 0, 1], dilation=(1, 2)), rand(1, 2, 3, 4)),
    "transposed SAME": layer(nn.Conv2DTranspose(2, 2, 3, 2, "SAME", data_format="NHWC"), rand(1, 3, 4, 2)),
    "transposed to a size": (lambda x, w: F.conv2d_transpose(x, w, stride=2, output_size=[8, 9]), rand(1, 2, 3, 4), rand(2, 1, 3, 3)),
    "transposed 3d": layer(nn.Conv3DTranspose(2, 1, 2, 2), rand(1, 2, 2, 2, 2)),
    "the average excludes padding": (lambda x: [F.avg_pool2d(x, 3, 2, 1, exclusive=e) for e in (True, False)], rand(1, 2, 5, 6)),
    "ceil_mode keeps an idle window": (lambda x: (F.max_pool2d(x, 2, 2, 1, ceil_mode=True) > 0, F.avg_pool2d(x, 2, 2, 1, True), F.avg_pool2d(x, 2, 2, 1, True, False)), rand(1, 1, 5, 5)),
    "ceil_mode": (lambda x: (F.max_pool2d(x, 3, 2, ceil_mode=True), F.avg_pool2d(x, 3, 2, 1, True), F.avg_pool2d(x, 3, 2, 1, True, False)), rand(1, 2, 6, 8)),
    "divisor_override": (lambda x: F.avg_pool2d(x, 2, divisor_override=1), rand(1, 1, 4, 4)),
    "pools with SAME": (lambda x: (F.max_pool2d(x, 3, 2, "SAME"), F.avg_pool2d(x, 2, 1, "SAME", exclusive=False, data_format="NHWC")), rand(1, 2, 5, 6)),
    "pools in 1 and 3 dims": (lambda x: (F.max_pool1d(x[0, 0], 2, return_mask=True), F.avg_pool1d(x[0, 0], 3, 2, 1), F.max_pool3d(x, 2, 1, return_mask=True), F.avg_pool3d(x, 2, padding=1)), rand(1, 2, 3, 4, 5)),
    "adaptive pools": (lambda x: (F.adaptive_avg_pool2d(x, 3), F.adaptive_avg_pool2d(x, [None, 11], "NHWC"), F.adaptive_max_pool2d(x, [3, 5], True), F.adaptive_avg_pool1d(x[0], 3), F.adaptive_max_pool3d(x[None], 2)), rand(2, 2, 8, 8)),
}

NORM = {
    "batch": layer(nn.Sequential(nn.BatchNorm2D(3, epsilon=0.1), nn.BatchNorm(3, act="relu"), nn.BatchNorm2D(2, data_format="NHWC")), rand(2, 3, 4, 2)),
    "batch of vectors": layer(nn.BatchNorm1D(3, weight_attr=False, bias_attr=False), rand(2, 3)),
    "layer": layer(nn.Sequential(nn.LayerNorm([3, 4]), nn.LayerNorm(4, weight_attr=False)), rand(2, 3, 4)),
    "group of rank 3": layer(nn.GroupNorm(2, 4), rand(2, 4, 5)),
    "group channels last": layer(nn.GroupNorm(2, 4, data_format="NHWC"), rand(2, 3, 2, 4)),
    "instance is affine": layer(nn.InstanceNorm2D(3), rand(2, 3, 4, 2)),
    "local response": layer(nn.LocalResponseNorm(4, 0.5), rand(1, 5, 3, 3)),
}

_IMAGE = rand(1, 2, 5, 7)
RESIZE = {
    **{f"{mode} {name}": (partial(F.interpolate, mode=mode, **options), _IMAGE) for mode in ("nearest", "bilinear", "bicubic") for name, options in {
        "to 8x9": {"size": [8, 9]}, "to 3x1": {"size": [3, 1]}, "by 1.5": {"scale_factor": 1.5}, "by two scales": {"scale_factor": [0.7, 2]},
        "recomputed": {"scale_factor": 1.5, "recompute_scale_factor": True}, "align_mode 1": {"size": [8, 9], "align_mode": 1},
        "barely": {"scale_factor": [1.1, 1.2]}, "not at all": {"scale_factor": 1.1}, "channels last": {"scale_factor": 2, "data_format": "NHWC"},
    }.items()},
    "align_corners": (lambda x: [F.interpolate(x, mode=mode, align_corners=True, **to) for mode in ("bilinear", "bicubic") for to in ({"size": [8, 1]}, {"scale_factor": 1.5})], _IMAGE),
    "in 1 and 3 dims": (lambda x: (F.interpolate(x[0], [9], mode="linear"), F.interpolate(x[None], scale_factor=1.5, mode="trilinear"), F.interpolate(x[None], [3, 4, 9]), F.interpolate(x, [2, 3], mode="area")), _IMAGE),
    "to the size of a tensor": (lambda x, y: F.interpolate(x, paddle.shape(y)[2:], mode="bilinear"), _IMAGE, rand(1, 1, 4, 9)),
    "grid_sample": (lambda x, grid: [F.grid_sample(x, grid, mode, border, corners) for mode in ("bilinear", "nearest") for border in ("zeros", "border", "reflection") for corners in (True, False)] + [F.grid_sample(x, grid)], _IMAGE, rand(1, 3, 4, 2)),
    "affine_grid": (lambda theta: [F.affine_grid(theta, [2, 1, 3, 4], corners) for corners in (True, False)], rand(2, 2, 3)),
}

_attend = F.scaled_dot_product_attention
ATTENTION = {
    "layout and scale": (lambda q, k: (_attend(q, k, k), _attend(q, k, k, scale=0.3), _attend(q, k, k, is_causal=True), _attend(q, k[:, :, :2], k[:, :, 2:])), rand(2, 3, 4, 8), rand(2, 5, 4, 8)),
    "masks": (lambda q, seen, bias: (_attend(q, q, q, seen), _attend(q, q, q, bias)), rand(1, 2, 2, 4), of([True, False], [False, False]), rand(1, 1, 2, 2)),
    "multi-head": layer(nn.MultiHeadAttention(8, 2, kdim=4, vdim=4, need_weights=True), rand(2, 3, 8), rand(2, 5, 4), rand(2, 5, 4), flags(2, 1, 3, 5)),
}

RECURRENT = {
    "LSTM is batch first": layer(nn.LSTM(3, 4, 2, "bidirect"), rand(2, 5, 3)),
    "LSTM with lengths": layer(nn.LSTM(3, 4, direction="bidirect"), rand(2, 5, 3), (rand(2, 2, 4), rand(2, 2, 4)), of(2, 5)),
    "LSTM with a projection": layer(nn.LSTM(3, 4, proj_size=2), rand(2, 3, 3)),
    "GRU": layer(nn.GRU(3, 4, 2, time_major=True), rand(5, 2, 3), rand(2, 2, 4)),
    "RNN": layer(nn.SimpleRNN(3, 4, activation="relu"), rand(2, 4, 3)),
    "cells": layer(nn.BiRNN(nn.GRUCell(3, 2), nn.GRUCell(3, 2)), rand(2, 3, 3)),
}

LOSS = {
    "the mean counts label -100": (lambda x, y: (F.cross_entropy(x, y), F.cross_entropy(x, y, reduction="none"), F.cross_entropy(x, y.clip(0), ignore_index=2)), rand(4, 3), of(0, -100, 2, 1)),
    "the class axis is last": (lambda x, y, w: (F.cross_entropy(x, y), F.cross_entropy(x, y, w), F.cross_entropy(x, y, axis=1), F.cross_entropy(x, y, label_smoothing=0.1)), rand(2, 3, 3), ints(2, 3, low=0, high=3), positive(3)),
    "soft labels": (lambda x, y: (F.cross_entropy(x, F.softmax(y), soft_label=True), F.kl_div(x, y), F.kl_div(x, y, "batchmean", True)), rand(2, 3), rand(2, 3)),
    "far logits": (F.cross_entropy, of([0.0, -100.0]), of(1)),
    "nll": (lambda x, y, w: (F.nll_loss(x, y, w), F.nll_loss(x, y, ignore_index=1, reduction="sum"), F.nll_loss(x, y * 0, ignore_index=0)), rand(4, 3), of(0, 1, 2, 1), positive(3)),
    "elementwise": (lambda x, y: (F.mse_loss(x, y), F.l1_loss(x, y), F.smooth_l1_loss(x, y, delta=0.5), F.binary_cross_entropy(F.sigmoid(x), F.sigmoid(y)), F.binary_cross_entropy_with_logits(x, F.sigmoid(y), pos_weight=y[0].abs())), rand(2, 3), rand(2, 3)),
}
# fmt: on

FAMILIES = {
    "elementwise": ELEMENTWISE,
    "activation": ACTIVATION,
    "reduction": REDUCTION,
    "shape": SHAPE,
    "indexing": INDEXING,
    "creation": CREATION,
    "linalg": LINALG,
    "conv_pool": CONV_POOL,
    "norm": NORM,
    "resize": RESIZE,
    "attention": ATTENTION,
    "recurrent": RECURRENT,
    "loss": LOSS,
}
CASES = {
    f"{family}: {name}": case for family, cases in FAMILIES.items() for name, case in cases.items()
}
