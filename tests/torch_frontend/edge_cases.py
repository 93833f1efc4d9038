"""Small programs on awkward values: each case is a function or layer, then its inputs."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

NAN, INF = math.nan, math.inf

_generator = torch.Generator().manual_seed(0)


def rand(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=_generator).to(dtype)


def ints(*shape, low=-9, high=10, dtype=torch.int64):
    return torch.randint(low, high, shape, generator=_generator, dtype=dtype)


def flags(*shape):
    return rand(*shape) > 0


T = torch.tensor
SPECIAL = T([[NAN, -INF, INF, 0.0], [-0.0, 1.5, -2.5, 0.5], [-INF, -INF, -INF, -INF]])
IMAGE = rand(2, 4, 5, 7)
VOLUME = rand(1, 2, 4, 5, 6)
SIGNAL = rand(2, 4, 9)
MATRIX = rand(4, 5)
HEADS = (rand(2, 4, 3, 8), rand(2, 4, 5, 8), rand(2, 4, 5, 6))
MASKED_ROW = T([[True, False, True, True, False], [False] * 5, [True] * 5])
LABELS = T([0, 4, -100, 2])


def assign(index, value=None):
    def write(x, *operands):
        y = x.clone()
        y[index(x, *operands)] = value(x, *operands) if callable(value) else value
        return y

    return write


def augmented_alias(x):
    y = x.clone()
    z = y
    y += 1
    return z


def update_selection(x):
    y = x.clone()
    y[y < 0] *= 0.5
    y[x[:, 0] > 0] = (y[x[:, 0] > 0] + x[0]).exp()
    return y


def replace_data(x):
    y = x * 1
    row = y[0]
    y.data = y * 2
    return y, row


def write_through_view(x):
    y = x.clone()
    y.view(-1).fill_(2)
    return y + x


def write_to_input(x):
    x[0].mul_(2)
    return x.sum(1)


def reshape_in_place(x):
    y = x * 2
    y.unsqueeze_(0).transpose_(0, 2)
    y[1].zero_()
    return y


def out_argument(x):
    y = torch.zeros(3, 4, 5)
    torch.add(x, 1, out=y[1])
    return y, torch.mul(x, x, out=torch.empty(0))


PROMOTION = {
    "alpha": (lambda x: (torch.add(x, x, alpha=2), torch.rsub(x, 1, alpha=3)), MATRIX),
    "int times float": (lambda x: (x * 0.5, x + 1.5, 2.0**x), ints(5)),
    "int over int": (lambda x, y: (x / y, 3 / y), ints(5), ints(5, low=1)),
    "half plus 0-d float": (lambda x, y: x + y, rand(5, dtype=torch.half), rand()),
    "half times large scalar": (lambda x: x * 1e-3 * 70000.0, rand(5, dtype=torch.half)),
    "0-d long with int32": (lambda x, y: x + y, ints(5, dtype=torch.int32), ints()),
    "0-d double with int": (lambda x, y: x * y, ints(5), rand(dtype=torch.double)),
    "uint8 with int8": (lambda x: x.to(torch.uint8) + x.to(torch.int8), ints(5, low=0, high=120)),
    "uint8 wraps": (lambda x: (x + 250, x - 9, -x, x * -1), ints(6, low=0, dtype=torch.uint8)),
    "uint8 against -1": (lambda x: (x > -1, x == 256), ints(6, low=0, dtype=torch.uint8)),
    "half with bfloat16": (lambda x: x.half() + x.bfloat16(), MATRIX),
    "bool arithmetic": (lambda a, b: (a + b, a * b, a + 1, a / 2, a & b, ~a), flags(6), flags(6)),
    "bool order": (lambda a, b: (a > b, a.max(), torch.minimum(a, b)), flags(6), flags(6)),
    "int against float": (lambda x: (x > 0.5, x == 2.0, x.clamp(-0.5, 2.5)), ints(9)),
    "floor and trunc": (
        lambda x, y: (x // y, x % y, x.fmod(y), x.div(y, rounding_mode="trunc")),
        T([7, -7, 7, -7, 0]),
        T([2, 2, -2, -2, 3]),
    ),
    "float floor and trunc": (
        lambda x, y: (x // y, x % y, x.fmod(y), x.div(y, rounding_mode="trunc")),
        T([7.5, -7.5, 1.0, -1.0, 1.0, 5.0]),
        T([2.0, 2.0, 0.1, INF, 0.0, -2.0]),
    ),
    "int powers": (lambda x: (x**2, x**0, 2 ** x.abs(), x ** x.abs()), ints(6)),
    "float powers": (lambda x: (x**2, x**0.5, x**-0.5, x**-1, x**3, x**0), SPECIAL),
    "shifts": (lambda x: (x << 2, x >> 1, x ^ 5, x | 2), ints(6, dtype=torch.int32)),
    "math on ints": (lambda x: (x.exp(), x.sigmoid(), x.sqrt(), x.floor(), x.sign()), ints(6)),
    "casts": (lambda x: (x.int(), x.bool(), x.half(), x.double(), x.bfloat16()), MATRIX * 3),
    "bitcast": (lambda x: x.view(torch.int32), MATRIX),
    "where promotes": (lambda c, x: (x.where(c, 0.5), torch.where(c, 1, 0)), flags(5), ints(5)),
    "cat promotes": (lambda x, y: torch.cat([x, y, torch.empty(0)]), ints(2, 5), MATRIX),
    "in place keeps dtype": (lambda x, y: x.clone().add_(y), MATRIX.half(), MATRIX.double()),
    "numpy operands": (lambda x: x * np.float32(2) + np.arange(5), MATRIX),
    "fake quantize": (lambda x: torch.fake_quantize_per_tensor_affine(x, 0.1, 1, -8, 7), MATRIX),
    "large int64": (lambda x: (x + 2**40, x.sum(), x * 3 // 2), T([2**53 + 1, -(2**45)])),
}

SPECIAL_VALUES = {
    name: (function, SPECIAL)
    for name, function in {
        "relu": lambda x: (x.relu(), F.relu6(x), F.leaky_relu(x, 0.2), F.hardtanh(x, -2, 1)),
        "clamp": lambda x: (x.clamp(-1, 1), x.clamp(min=0), x.clamp(2, 1), x.clamp(max=x.flip(0))),
        "extrema": lambda x: (torch.maximum(x, x.flip(1)), torch.fmin(x, x.flip(1))),
        "max": lambda x: (x.max(), *x.max(1), *x.min(0), x.argmax(1), x.argmin(), x.amax(1)),
        "softmax": lambda x: (x.softmax(1), x.log_softmax(1), x.logsumexp(1), x.softmax(0)),
        "sort": lambda x: (*x.sort(stable=True), *x.sort(dim=0, descending=True, stable=True)),
        "tests": lambda x: (x.isnan(), x.isinf(), x.isfinite(), x.bool(), x.nan_to_num()),
        "sign": lambda x: (x.sign(), x.signbit(), x.abs(), torch.copysign(x.flip(0), x[1])),
        "rounding": lambda x: (x.round(), x.floor(), x.ceil(), x.trunc(), x.frac()),
        "saturating": lambda x: (x.sigmoid(), x.tanh(), x.erf(), F.softplus(x), F.elu(x)),
        "scans": lambda x: (x.cumsum(1), *x.cummax(1), *x.cummin(0), x.logcumsumexp(1)),
        "masking": lambda x: (x.masked_fill(x != x, 0), x.tril(), F.threshold(x, 0.5, 7.0)),
        "nan reductions": lambda x: (x.nansum(1), x.median(1).values, x.nanmedian(1).values),
        "max pool": lambda x: F.max_pool2d(x[None], 2, 1, 1),
        "beta zero": lambda x: torch.addmm(x, x.new_ones(3, 2), x.new_ones(2, 4), beta=0),
    }.items()
}

REDUCTIONS = {
    "half sum": (lambda x: (x.sum(), x.mean(), x.cumsum(0)[-1]), torch.ones(4096).half()),
    "bool sum": (lambda x: (x.sum(), x.cumsum(0), x.any(0), x.all(), x.prod()), flags(3, 4)),
    "int8 sum": (lambda x: (x.sum(0), x.cumsum(1)), ints(4, 5, low=90, high=127, dtype=torch.int8)),
    "sum dtype": (lambda x: (x.sum(dtype=torch.int32), x.mean(1, dtype=torch.double)), MATRIX * 9),
    "no axes": (lambda x: (x.sum([]), x.amax(), x.any(dim=()), x.norm()), MATRIX),
    "variance": (lambda x: (x.var(), x.std(0, False), *torch.var_mean(x, 1, correction=2)), MATRIX),
    "variance of one": (lambda x: (x.var(0), x.var(1, correction=9)), rand(1, 3)),
    "norms": (lambda x: [x.norm(p, 1) for p in (0, 1, 2, 3, INF, -INF)], MATRIX),
    "ties": (lambda x: (x.argmax(1), x.argmin(1), *x.sort(stable=True)), ints(4, 9, low=0, high=2)),
    "topk": (lambda x: (*x.topk(2), *x.topk(3, 0, largest=False), *x.kthvalue(2)), MATRIX),
    "median is the lower": (lambda x: (x.median(), *x.median(0)), MATRIX),
    "empty": (lambda x: (x.sum(0), x.prod(0), x.mean(0), x.all(), x.amax(1), x.T @ x), rand(0, 3)),
    "empty shapes": (lambda x: (torch.cat([x[:0], x]), x[3:1], x[:, :0].softmax(0)), MATRIX),
    "0-d": (lambda x: (x.sum(0), x.softmax(0), x.cumsum(-1), *x.max(0), *x.sort()), rand()),
    "0-d shapes": (lambda x: (x.flatten(), x[None], x.repeat(2), x.squeeze(0), x.t()), rand()),
}

SHAPES = {
    "split": (lambda x: (*x.split(2, 1), *x.chunk(3), *x.tensor_split(3, 1), *x.unbind()), MATRIX),
    "slices": (lambda x: (x[-99:99], x[1::2, -2:], x[..., None, -1], x.narrow(1, -3, 2)), MATRIX),
    "repeats": (lambda x: (x.repeat(2, 1, 2), x.tile(2), x.repeat_interleave(2, 0)), MATRIX),
    "roll": (lambda x: (x.roll(7), x.roll((1, -2), (0, 1)), x.flip(0, 1), x.rot90()), MATRIX),
    "triangles": (lambda x: (x.tril(-1), x.triu(2), x.diagonal(1), x[0].diag(-1)), MATRIX),
    "pad": (lambda x: [F.pad(x, (1, 2, 3, 0), m) for m in ("reflect", "replicate")], IMAGE),
    "pad circular": (lambda x: F.pad(x, (2, 1), "circular"), SIGNAL),
    "pad crops": (lambda x: (F.pad(x, (-1, 2), value=3), F.pad(x, (-1, 2), "reflect")), SIGNAL),
    "unfold": (lambda x: (x.unfold(3, 3, 2), F.unfold(x, (2, 3), 2, 1, 2)), IMAGE),
    "fold": (lambda x: F.fold(x, (4, 4), 2), SIGNAL),
    "pixel shuffle": (lambda x: F.pixel_unshuffle(F.pixel_shuffle(x, 2) + 1, 2), IMAGE),
    "as_strided": (lambda x: (x * 2).t()[1:].as_strided((3, 3), (2, 1), 1), MATRIX),
    "ranges": (lambda x: (x + torch.arange(0.1, 0.55, 0.1), torch.arange(9, 0, -4)), MATRIX),
    "linspace": (lambda x: (x * torch.linspace(-1, 2, 5), torch.linspace(3, 9, 1)), MATRIX),
    "factories": (lambda x: (x.new_full((2,), 7), torch.eye(2, 3), torch.ones_like(x)), ints(3)),
    "literal": (lambda x: x * T([1, 2, 3, 4, 5]) + x.new_tensor(0.5), MATRIX),
}

INDEXING = {
    "negative": (lambda x, i: (x[i], x[:, i], x[i, i], x[T([-1, 0])]), MATRIX, T([-1, 0, -4])),
    "separated": (lambda x, i: (x[i, :, i], x[:, i[:, None], i], x[0, :, i]), IMAGE, T([1, -2])),
    "0-d index": (lambda x, i: (x[i], x[:, i], x[i, 1:]), MATRIX, T(-2)),
    "constant mask": (lambda x: x[T([True, False, True, True])], MATRIX),
    "gather": (lambda x, i: (x.gather(1, i), x.take(i)), MATRIX, ints(3, 7, low=0, high=5)),
    "index_select": (lambda x, i: x.index_select(1, i), MATRIX, T([4, 0, 4], dtype=torch.int32)),
    "scatter": (
        lambda x, i: (x.scatter(1, i, x), x.scatter(1, i, 2.0)),
        MATRIX,
        T([[4, 0], [1, 2]]),
    ),
    "scatter_reduce": (
        lambda x, i: [
            x.scatter_reduce(0, i, x * 2, how, include_self=include)
            for how in ("sum", "prod", "mean", "amax", "amin")
            for include in (True, False)
        ],
        MATRIX,
        ints(4, 5, low=0, high=3),
    ),
    "index_add": (lambda x, i: x.index_add(0, i, x[:3], alpha=2), MATRIX, T([1, 1, 3])),
    "accumulate": (lambda x, i: x.index_put((i,), x[:3], accumulate=True), MATRIX, T([1, -3, 3])),
    "write slice": (assign(lambda x: (slice(1, None, 2), -1), 5), MATRIX),
    "write rows": (assign(lambda x, i: (..., i), lambda x, i: x[:, :1]), MATRIX, T([-1, 1])),
    "write mask": (assign(lambda x: x > 0, 0.5), MATRIX),
    "write row mask": (assign(lambda x: x[:, 0] > 0, lambda x: x[0]), MATRIX),
    "write column mask": (assign(lambda x: (slice(None), x[0] > 0), -1), MATRIX),
    "masked_scatter": (lambda x: x.masked_scatter(x > 0, x * 2), MATRIX),
    "one_hot": (lambda i: F.one_hot(i, 5), T([[0, 4], [2, 2]])),
    "embedding": (nn.Embedding(5, 3, padding_idx=2), T([[2, 4], [0, 2]])),
    "embedding bag": (nn.EmbeddingBag(5, 3), T([2, 4, 0, 2, 1]), T([0, 2, 2])),
    "bucketize": (lambda x: torch.bucketize(x, T([-1.0, 0.0, 0.5]), right=True), SPECIAL),
}

WRITES = {
    function.__name__: (function, MATRIX)
    for function in (
        augmented_alias,
        replace_data,
        update_selection,
        write_through_view,
        write_to_input,
        reshape_in_place,
        out_argument,
    )
}

LAYERS = {
    "matmul ranks": (lambda x: (x @ x[0], x[0] @ x.T, x[0] @ x[1], x[None] @ x.T), MATRIX),
    "int matmul": (lambda x: x @ x.T, ints(3, 4)),
    "einsum": (lambda x: (torch.einsum("bchw,bdhw->bcd", x, x), torch.einsum("...w", x)), IMAGE),
    "einsum diagonal": (lambda x: torch.einsum("ii,ij->j", x[:, :4], x), MATRIX),
    "bilinear": (nn.Bilinear(5, 5, 3), MATRIX, MATRIX * 2),
    "conv1d": (nn.Conv1d(4, 6, 3, stride=2, padding=2, dilation=2, groups=2), SIGNAL),
    "conv same": (nn.Conv2d(4, 3, (2, 4), padding="same", dilation=(3, 1)), IMAGE),
    "conv circular": (nn.Conv2d(4, 4, 3, padding=1, padding_mode="circular", groups=4), IMAGE),
    "conv unbatched": (nn.Conv2d(4, 3, 3, bias=False), IMAGE[0]),
    "conv channels last": (nn.Conv2d(4, 3, 1), IMAGE.to(memory_format=torch.channels_last)),
    "conv3d": (nn.Conv3d(2, 3, 2, padding=(1, 0, 1)), VOLUME),
    "transposed": (nn.ConvTranspose2d(4, 6, 3, (2, 3), 1, (1, 2), groups=2, dilation=2), IMAGE),
    "transposed 1d": (nn.ConvTranspose1d(4, 2, 2, 3, 3), SIGNAL),
    "max pool ceil": (nn.MaxPool2d(2, 2, 1, ceil_mode=True), IMAGE),
    "max pool indices": (nn.MaxPool3d(2, 1, 1, 2, return_indices=True), VOLUME),
    "max pool 1d": (nn.MaxPool1d(3, dilation=2), SIGNAL[0]),
    "avg pool divisor": (nn.AvgPool2d(2, divisor_override=1), IMAGE),
    "avg pool ceil": (nn.AvgPool2d(3, 2, 1, ceil_mode=True), IMAGE[..., :6]),
    "avg pool no pad": (nn.AvgPool1d(4, 2, 2, True, count_include_pad=False), SIGNAL),
    "adaptive avg": (nn.AdaptiveAvgPool2d((3, None)), IMAGE),
    "adaptive avg up": (nn.AdaptiveAvgPool3d((5, 2, 1)), VOLUME),
    "adaptive max": (nn.AdaptiveMaxPool2d((3, 4), return_indices=True), IMAGE),
    "batch norm": (nn.BatchNorm2d(4, eps=0.1), IMAGE),
    "batch norm without statistics": (nn.BatchNorm1d(4, track_running_stats=False), SIGNAL),
    "group norm far from zero": (nn.GroupNorm(2, 4), SIGNAL * 10 + 300),
    "instance norm": (nn.InstanceNorm2d(4, affine=True), IMAGE),
    "instance norm tracked": (nn.InstanceNorm1d(4, track_running_stats=True), SIGNAL),
    "layer norm": (nn.LayerNorm((5, 7), bias=False), IMAGE),
    "rms norm": (nn.RMSNorm(7), IMAGE),
    "local response norm": (nn.LocalResponseNorm(2, alpha=0.5), IMAGE),
    "prelu": (nn.PReLU(4), IMAGE),
    "gelu": (lambda x: (F.gelu(x), F.gelu(x, approximate="tanh"), F.glu(x, 0)), MATRIX),
    "softplus": (nn.Softplus(2, 1), MATRIX),
    "weight norm": (nn.utils.parametrizations.weight_norm(nn.Linear(5, 3)), MATRIX),
    "lstm": (nn.LSTM(9, 3, 2, bidirectional=True, batch_first=True), SIGNAL),
    "lstm projected": (nn.LSTM(9, 4, proj_size=2), SIGNAL),
    "gru": (nn.GRU(9, 3, 2, bias=False), SIGNAL, rand(2, 4, 3)),
    "rnn": (nn.RNN(9, 3, nonlinearity="relu", bidirectional=True), SIGNAL[0]),
    "cells": (nn.GRUCell(5, 3), MATRIX),
    "attention layer": (nn.MultiheadAttention(9, 3, add_zero_attn=True), SIGNAL, SIGNAL, SIGNAL),
    "transformer": (nn.Transformer(8, 2, 1, 1, 8, batch_first=True), HEADS[1][0], HEADS[0][0]),
}


def attend(**options):
    return lambda *operands: F.scaled_dot_product_attention(*operands, **options)


ATTENTION = {
    "scale": (attend(scale=0.3), *HEADS),
    "causal": (attend(is_causal=True), *HEADS),
    "masked row": (attend(), *HEADS, MASKED_ROW),
    "additive mask": (attend(), *HEADS, torch.zeros(3, 5).masked_fill(~MASKED_ROW, -INF)),
    "grouped": (attend(enable_gqa=True), HEADS[0], HEADS[1][:, :2], HEADS[2][:, :2]),
    "rank 3": (attend(), *(x[0] for x in HEADS)),
}


def resize(**options):
    return lambda x: F.interpolate(x, **options)


def sample(**options):
    return lambda x, grid: F.grid_sample(x, grid, **options)


RESIZE = {
    "nearest": (resize(size=(8, 9)), IMAGE),
    "nearest by 1.7": (resize(scale_factor=1.7), IMAGE),
    "nearest exact": (resize(size=(3, 11), mode="nearest-exact"), IMAGE),
    "bilinear by 1.5": (resize(scale_factor=1.5, mode="bilinear"), IMAGE),
    "same size by 1.1": (resize(scale_factor=1.1, mode="bilinear"), IMAGE),
    "recomputed": (resize(scale_factor=1.5, mode="bilinear", recompute_scale_factor=True), IMAGE),
    "corners": (resize(size=(1, 9), mode="bilinear", align_corners=True), IMAGE),
    "antialias": (resize(size=(3, 3), mode="bilinear", antialias=True), IMAGE),
    "bicubic": (resize(size=(8, 4), mode="bicubic"), IMAGE),
    "bicubic antialias": (resize(size=(8, 4), mode="bicubic", antialias=True), IMAGE),
    "linear": (resize(scale_factor=0.6, mode="linear"), SIGNAL),
    "trilinear": (resize(size=(3, 7, 6), mode="trilinear"), VOLUME),
    "area": (resize(size=(2, 3), mode="area"), IMAGE),
    "grid 3d": (sample(align_corners=True), VOLUME, rand(1, 2, 2, 3, 3)),
    **{
        f"grid {mode} {padding}": (
            sample(mode=mode, padding_mode=padding, align_corners=False),
            IMAGE,
            rand(2, 3, 3, 2),
        )
        for mode in ("bilinear", "nearest", "bicubic")
        for padding in ("zeros", "border", "reflection")
    },
}

LOSSES = {
    "cross entropy": (nn.CrossEntropyLoss(), MATRIX, LABELS),
    "smoothed": (nn.CrossEntropyLoss(rand(5).abs(), label_smoothing=0.2), MATRIX, LABELS),
    "soft labels": (nn.CrossEntropyLoss(label_smoothing=0.1), MATRIX, MATRIX.softmax(1)),
    "per pixel": (nn.CrossEntropyLoss(reduction="none"), IMAGE, ints(2, 5, 7, low=0, high=4)),
    "all ignored": (nn.NLLLoss(), MATRIX, torch.full((4,), -100)),
    "distances": (
        lambda x, y: [f(x, y) for f in (F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss)],
        MATRIX,
        rand(4, 5),
    ),
    "binary": (nn.BCELoss(), T([0.0, 1.0, 0.3]), T([1.0, 1.0, 0.5])),
    "binary logits": (
        nn.BCEWithLogitsLoss(pos_weight=rand(5).abs()),
        MATRIX * 50,
        MATRIX.sigmoid(),
    ),
    "gaussian": (nn.GaussianNLLLoss(), MATRIX, MATRIX * 2, MATRIX.abs()),
    "kl": (nn.KLDivLoss(reduction="batchmean"), MATRIX, MATRIX.relu()),
}


def rotate(x):
    turns = torch.polar(torch.ones(2, 1), torch.arange(2.0)[:, None])
    pairs = torch.view_as_complex(x.reshape(2, 2, -1, 2).float())
    return torch.view_as_real(pairs * turns[None]).flatten(2)


def spectral_filter(x):
    spectrum = torch.fft.rfft2(x, norm="ortho")
    kept = torch.zeros_like(spectrum)
    kept[..., :2] = spectrum[..., :2] * (1 + 2j)
    return torch.fft.irfft2(kept, x.shape[-2:]), spectrum.abs(), torch.fft.fftn(x).real


SQUARES = rand(2, 3, 3)
WIDE_RANGE = T([-7.3, -2.0, -0.999, -1e-5, 0.0, 0.3, 0.9999, 1.0, 2.5, 9.0, 20.0])

MATHEMATICS = {
    "rotary": (rotate, rand(2, 2, 6)),
    "fourier": (spectral_filter, IMAGE),
    "spectrogram": (
        lambda x: torch.stft(x, 4, window=torch.hann_window(4), return_complex=True).abs(),
        SIGNAL[0],
    ),
    "systems": (
        lambda a: (a.inverse(), a.det(), a.logdet(), torch.linalg.solve(a, a[0, 0])),
        SQUARES,
    ),
    "cholesky": (lambda a: torch.linalg.cholesky(a @ a.mT + torch.eye(3)), SQUARES),
    "tails": (
        lambda x: (x.erfc().clamp(min=1e-30).log(), x.erfinv(), x.i0().log()),
        WIDE_RANGE,
    ),
    "gamma": (lambda x: (x.lgamma(), x.digamma().atan(), x.hypot(x * 1e30)), WIDE_RANGE),
    "an axis that is not resized": (
        lambda x: F.interpolate(x, size=(2, 2), mode="bilinear"),
        T([[[[1.0, NAN]]]]),
    ),
    "mode": (lambda x: x.mode(1).values, ints(4, 9, low=0, high=3)),
}

CASES = {
    f"{family}: {name}": case
    for family, cases in {
        "promotion": PROMOTION,
        "special values": SPECIAL_VALUES,
        "reduction": REDUCTIONS,
        "shape": SHAPES,
        "indexing": INDEXING,
        "write": WRITES,
        "layer": LAYERS,
        "attention": ATTENTION,
        "resize": RESIZE,
        "loss": LOSSES,
        "mathematics": MATHEMATICS,
    }.items()
    for name, case in cases.items()
}
