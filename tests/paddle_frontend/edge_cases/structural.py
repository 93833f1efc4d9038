"""Shapes, indexing and creation."""

import numpy as np
import paddle
import paddle.nn.functional as F

from tests.paddle_frontend.tensors import INF, ints, of, rand


def written(key, value):
    def write(x, *others):
        y = x.clone()
        y[key(x, *others)] = value(x, *others)
        return y

    return write


SHAPE = {
    "0 in reshape": (
        lambda x: (x.reshape([0, -1]), x.reshape([0, 0, 2, 2]), x.view([-1, 4]), x.reshape(4, 6)),
        rand(2, 3, 4),
    ),
    "reshape of nothing": (
        lambda x: (
            x.reshape([0, 5]),
            x.reshape([-1, 3]),
            x.flatten(),
            x.T,
            paddle.concat([x, x + 1]),
        ),
        rand(0, 3),
    ),
    "squeezing": (
        lambda x: (
            x.squeeze(),
            x.squeeze(1),
            x.squeeze([0, -1]),
            x.unsqueeze([0, -1, 1]),
            x.flatten(1),
        ),
        rand(1, 3, 1),
    ),
    "split counts pieces": (
        lambda x: (
            x.split(2, 1),
            x.split([1, -1, 2], -1),
            x.chunk(3, 1),
            x.unbind(),
            paddle.unstack(x, 1),
            paddle.tensor_split(x, 4, 1),
        ),
        rand(2, 6),
    ),
    "joining": (
        lambda x: (
            paddle.concat([x, x[:0], x], 0),
            paddle.stack([x, -x], -1),
            paddle.hstack([x, x]),
            paddle.meshgrid(x[0], x[:, 0]),
        ),
        rand(2, 3),
    ),
    "repeating": (
        lambda x: (
            x.expand([2, -1, 3]),
            x.tile([2]),
            x.tile([2, 1, 2]),
            x.repeat_interleave(2, 0),
            x.repeat_interleave(of(1, 3), 0),
            x.expand_as(x + x.T),
        ),
        rand(2, 1),
    ),
    "moving": (
        lambda x: (
            x.flip([0, -1]),
            x.roll(1),
            x.roll([1, -5], [0, 2]),
            x.moveaxis(0, -1),
            x.mT,
            x.rot90(),
            x.transpose([-1, 0, 1]),
        ),
        rand(2, 3, 4),
    ),
    "diagonals": (
        lambda x: (
            x.tril(),
            x.triu(1),
            x.tril(-1),
            x.diagonal(1),
            x.diag(-1),
            x[0].diag(1, 7),
            x.diag_embed(-1, 0, 2),
            x.trace(),
        ),
        rand(3, 4),
    ),
    "a full pad list starts at the first axis": (
        lambda x: (F.pad(x, [1, 0, 0, 2], value=3.0), F.pad(x, [1, 2])),
        rand(2, 3),
    ),
    **{
        f"pad {mode}": (
            lambda x, mode=mode: (
                F.pad(x, [1, 2, 2, 0], mode),
                F.pad(x[0], [2, 1], mode),
                F.pad(x, [1, 0, 0, 1], mode, data_format="NHWC"),
            ),
            rand(1, 2, 3, 4),
        )
        for mode in ("constant", "reflect", "replicate", "circular")
    },
    "shuffles": (
        lambda x: [
            f(x, 2, data_format=d)
            for f in (F.pixel_shuffle, F.pixel_unshuffle, F.channel_shuffle)
            for d in ("NCHW", "NHWC")
        ],
        rand(1, 8, 2, 4),
    ),
    "windows": (
        lambda x: (F.unfold(x, [2, 3], [1, 2], [1, 0, 2, 1], [2, 1]), x.unfold(3, 2, 2)),
        rand(1, 2, 4, 5),
    ),
    "slice functions": (
        lambda x: (
            paddle.slice(x, [0, -1], [-1, 1], [9, -1]),
            paddle.strided_slice(x, [1], [3], [0], [-2]),
            paddle.crop(x, [1, -1], [1, 2]),
            x.narrow(1, 1, 2),
        ),
        rand(2, 5),
    ),
    "sizes as tensors": (
        lambda x: (
            x.reshape([paddle.shape(x)[1], -1]),
            x[:, : paddle.shape(x)[0]],
            paddle.zeros(paddle.shape(x) * 2),
            x / x.numel().astype("float32"),
            paddle.arange(paddle.shape(x)[1]),
        ),
        rand(2, 3),
    ),
}

INDEXING = {
    "basic": (
        lambda x: (
            x[-1],
            x[:, 5:],
            x[..., ::2],
            x[:, ::-1],
            x[None, 0, :, None],
            x[:, -9:9],
            x[:, 2:0:-1],
            x[0, 1, 2],
        ),
        rand(2, 3, 4),
    ),
    "negative indices": (
        lambda x, i: (
            x[i],
            x[:, i],
            x[i, :, i],
            x[0, :, i],
            x[i[0]],
            x[i[:, None], i],
            x[[1, -1]],
            x[i, None],
        ),
        rand(2, 3, 4),
        of(-1, 0, -2),
    ),
    "a mask that is known": (lambda x: x[:, np.array([True, False, True])], rand(2, 3)),
    "gather is index_select": (
        lambda x, i: (
            paddle.gather(x, i, 1),
            paddle.gather(x, i[0]),
            paddle.index_select(x, i),
            paddle.gather_nd(x, i.reshape([1, 2])),
            paddle.take_along_axis(x, i[None], 1),
            paddle.index_sample(x, i.abs().tile([3, 1])),
        ),
        rand(3, 4),
        of(-1, 2),
    ),
    "scatters": (
        lambda x, i, v: (
            paddle.scatter(x, i, v),
            paddle.scatter(x, i, v, overwrite=False),
            paddle.index_add(x, i, 0, v),
            paddle.scatter_nd_add(x, i[:, None], v),
            paddle.index_put(x, (i,), v, True),
            paddle.index_fill(x, i, 0, 2.0),
        ),
        rand(4, 2),
        of(2, 0, 2),
        rand(3, 2),
    ),
    **{
        f"put_along_axis {how}": (
            lambda x, i, v, how=how: [
                paddle.put_along_axis(x, i, v, 1, how, own, False) for own in (True, False)
            ],
            rand(2, 4),
            of([0, 0, 3], [1, 2, 1]),
            rand(2, 3),
        )
        for how in ("assign", "add", "mul", "mean", "amax")
    },
    "write a slice": (
        written(lambda x: (slice(None), slice(None, None, 2)), lambda x: x[:1, :2] * 2),
        rand(2, 4),
    ),
    "write backwards": (written(lambda x: slice(None, None, -1), lambda x: x), rand(4)),
    "write another dtype": (written(lambda x: 0, lambda x: 2.7), ints(2, 3)),
    "write an array": (written(lambda x: 1, lambda x: np.arange(3)), rand(2, 3)),
    "write under a mask": (written(lambda x: x > 0, lambda x: -INF), rand(3, 4)),
    "write rows under a mask": (written(lambda x: x[:, 0] > 0, lambda x: x[0]), rand(5, 4)),
    "write at indices": (
        written(lambda x, i: (0, slice(None), i), lambda x, i: x[1, :, :2]),
        rand(2, 3, 4),
        of(-1, 0),
    ),
    "write at a 0-d index": (
        written(lambda x, i: i, lambda x, i: 1.0),
        rand(3, 2),
        ints(low=-2, high=-1),
    ),
    "padding_idx zeroes the output": (
        lambda table, i: F.embedding(i, table, padding_idx=1),
        rand(4, 3),
        of([1, 3], [0, 1]),
    ),
    "one_hot": (lambda i: F.one_hot(i, 4), of(3, 0)),
    "searchsorted": (
        lambda x: (
            paddle.bucketize(x, of(-1.0, 0.0, 1.0)),
            paddle.searchsorted(of(-1.0, 0.0, 1.0), x, right=True),
        ),
        of(0.0, -3.0, 0.5, 2.0),
    ),
}

CREATION = {
    "ranges": (
        lambda x: (
            paddle.arange(5),
            paddle.arange(0, 1.1, 0.1),
            paddle.arange(5, 0, -2, "int32"),
            paddle.arange(0.5, 5, 1.5, "int64"),
            paddle.arange(5, 0),
            paddle.linspace(0, 10, 4, "int32"),
            paddle.linspace(-1, 1, 5) + x,
            paddle.linspace(2, 3, 1),
            paddle.logspace(0, 2, 3),
        ),
        rand(5),
    ),
    "fills": (
        lambda x: (
            paddle.full([2], 2.7, "int32"),
            paddle.full([2], x[0]),
            paddle.ones_like(x, "bool"),
            x.new_zeros([2]),
            paddle.eye(2, 3),
            paddle.empty([2]).fill_(1),
            paddle.zeros([0, 2]),
        ),
        rand(3),
    ),
    "literals": (
        lambda x: (
            paddle.to_tensor([1, 2]),
            paddle.to_tensor(0.1),
            paddle.to_tensor(np.ones(2)),
            paddle.to_tensor([x[0], x[1]]),
            paddle.to_tensor(x, "float64"),
            paddle.assign(np.arange(2)),
            paddle.to_tensor([0.3], "bfloat16"),
        ),
        rand(3),
    ),
    "sequence_mask": (lambda n: F.sequence_mask(n, 4), of(1, 3)),
}
