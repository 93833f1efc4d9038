"""Samples for `paddle.nn.functional` and the layers of `paddle.nn`."""

import functools

import numpy as np
import paddle

from tests.sweeps.paddle_ops.samples import (
    between,
    call,
    index,
    mask,
    positive,
    real,
    register,
    signs,
    steady,
    unit,
    whole,
)

function, layer, top = register("nn.functional."), register("nn."), register("")
M, N = real(3, 4), real(3, 4)
IMAGES = {1: real(2, 4, 9), 2: real(2, 4, 7, 6), 3: real(1, 4, 5, 4, 6)}
IMAGE, LAST = IMAGES[2], {1: "NLC", 2: "NHWC", 3: "NDHWC"}


def both(functions, layers, inputs, *options):
    """A function and a layer that take the same options."""
    for each in options or [{}]:
        function(functions, call(*inputs, **each))
        layer(layers, call(**each).on(*inputs))


def channels_last(x):
    return np.moveaxis(x, 1, -1).copy()


# Activations
WIDE = real(3, 4) * 4
for names in (
    "relu ReLU", "relu6 ReLU6", "sigmoid Sigmoid", "silu Silu", "silu SiLU", "swish Swish",
    "tanh Tanh", "tanhshrink Tanhshrink", "softsign Softsign", "hardswish Hardswish", "mish Mish",
    "log_sigmoid LogSigmoid", "hardsigmoid Hardsigmoid",
):  # fmt: skip
    both(*names.split(), [WIDE])
function("logsigmoid", call(WIDE))
function("hardsigmoid", call(WIDE, 0.2, 0.4))
both("elu celu", "ELU CELU", [WIDE], {}, {"alpha": 0.3})
both("selu", "SELU", [WIDE], {}, {"scale": 1.5, "alpha": 0.5})
both("gelu", "GELU", [WIDE], {}, {"approximate": True})
both("leaky_relu", "LeakyReLU", [WIDE], {}, {"negative_slope": 1.5})
both("hardtanh", "Hardtanh", [WIDE], {}, {"min": -2.0, "max": 0.5})
both("hardshrink softshrink", "Hardshrink Softshrink", [M], {}, {"threshold": 1.5})
both("softplus", "Softplus", [WIDE], {}, {"beta": 2, "threshold": 3})
both("thresholded_relu", "ThresholdedReLU", [M], {}, {"threshold": 0.5, "value": -3.0})
both("softmax log_softmax", "Softmax LogSoftmax", [IMAGE], {}, {"axis": 1})
both("glu", "GLU", [IMAGE], {}, {"axis": 1})
both("maxout", "Maxout", [IMAGE], {"groups": 2}, {"groups": 3, "axis": -1})
function("softmax log_softmax", call(M * 50, 0, "float64"), call(real()))
top("adaptive_avg_pool1d", call(IMAGES[1], 4))
top("softmax", call(M, 0))
function("prelu", call(IMAGE, real(4)), call(IMAGE, real(1)), call(IMAGE, real(6), "NHWC"))
function("rrelu", call(M, 0.1, 0.5, training=False))
function("swiglu", call(M), call(M, N))
layer("PReLU", call().on(IMAGE), call(4).on(IMAGE), call(6, data_format="NHWC").on(IMAGE))
layer("RReLU Softmax2D Identity Flatten", call().on(IMAGE))
layer("Dropout Dropout2D AlphaDropout FeatureAlphaDropout", call(0.3).on(IMAGE))
layer("Dropout", call(0.3, mode="downscale_in_infer").on(M), call(0.3, axis=1).on(M))
layer("Dropout3D", call().on(IMAGES[3]))
function("dropout", call(M, 0.3, training=False, mode="downscale_in_infer"), call(M, 0.0))
function("dropout dropout2d alpha_dropout feature_alpha_dropout", call(IMAGE, training=False))
function("dropout1d", call(IMAGES[1], training=False))
function("dropout3d", call(IMAGES[3], training=False))

# Convolution, pooling and padding
for rank, x in IMAGES.items():
    kernel, last = (3, 2, 2)[:rank], channels_last(x)
    geometries = [
        {},
        {"stride": 2, "padding": 1, "dilation": 2},
        {"stride": 2, "padding": "SAME"},
        {"padding": [1, 2, 0, 1, 1, 0][: 2 * rank], "groups": 2},
        {"padding": "VALID", "groups": 4},
    ]
    for options in geometries:
        share = 4 // options.get("groups", 1)
        weight = steady(real(4, share, *kernel))
        function(f"conv{rank}d conv{rank}d_transpose", call(x, weight, real(4), **options))
        layer(f"Conv{rank}D Conv{rank}DTranspose", call(4, 8, kernel, **options).on(x))
    weight = steady(real(4, 4, *kernel))
    function(f"conv{rank}d conv{rank}d_transpose", call(last, weight, data_format=LAST[rank]))
    function(f"conv{rank}d_transpose", call(x, weight, stride=3, padding=1, output_padding=2))
    sizes = [2 * size - 1 + k for size, k in zip(x.shape[2:], kernel, strict=True)]
    function(f"conv{rank}d_transpose", call(x, weight, stride=2, output_size=sizes))
    top(f"conv{rank}d", call(x, weight))
    for mode in ("reflect", "replicate", "circular"):
        layer(f"Conv{rank}D Conv{rank}d", call(4, 2, 3, padding=1, padding_mode=mode).on(x))

    windows = [
        {"kernel_size": 2},
        {"kernel_size": 3, "stride": 2, "padding": 1},
        {"kernel_size": 2, "stride": 2, "padding": 1, "ceil_mode": True},
        {"kernel_size": 3, "stride": 2, "ceil_mode": True},
        {"kernel_size": 3, "stride": 2, "padding": "SAME"},
    ]
    both(f"max_pool{rank}d avg_pool{rank}d", f"MaxPool{rank}D AvgPool{rank}D", [x], *windows)
    both(f"avg_pool{rank}d", f"AvgPool{rank}D", [x], *({**w, "exclusive": False} for w in windows))
    both(f"max_pool{rank}d", f"MaxPool{rank}D", [x], {**windows[1], "return_mask": True})
    adaptive = [{"output_size": size} for size in (1, 2, 3, 11)]
    both(f"adaptive_avg_pool{rank}d", f"AdaptiveAvgPool{rank}D", [x], *adaptive)
    adaptive.append({"output_size": 3, "return_mask": True})
    both(
        f"adaptive_max_pool{rank}d",
        f"AdaptiveMaxPool{rank}D AdaptiveMaxPool{rank}d",
        [x],
        *adaptive,
    )
    if rank > 1:
        layout = {**windows[1], "data_format": LAST[rank]}
        both(f"max_pool{rank}d avg_pool{rank}d", f"MaxPool{rank}D AvgPool{rank}D", [last], layout)
        both(f"avg_pool{rank}d", f"AvgPool{rank}D", [x], {**windows[1], "divisor_override": 5})
        layout = {"output_size": [2, None, 3][:rank], "data_format": LAST[rank]}
        both(f"adaptive_avg_pool{rank}d", f"AdaptiveAvgPool{rank}D", [last], layout)
        fractional = {"output_size": 3, "random_u": 0.3}
        both(f"fractional_max_pool{rank}d", f"FractionalMaxPool{rank}D", [x], fractional)
    if rank < 3:
        norms = [{"norm_type": p, **windows[1]} for p in (2.0, 1.0, float("inf"))]
        both(f"lp_pool{rank}d", f"LPPool{rank}D LPPool{rank}d", [abs(x)], *norms)
    peaks = real(1, 2, *[2] * rank)
    spots = (np.arange(peaks.size).reshape(peaks.shape) % 2**rank * 2**rank + 1).astype("int32")
    both(f"max_unpool{rank}d", f"MaxUnPool{rank}D", [peaks, spots], {"kernel_size": 2})

    widths = [1, 2, 0, 3, 2, 1][: 2 * rank]
    for mode in ("constant", "reflect", "replicate", "circular"):
        function("pad", call(x, widths, mode))
        layer(f"Pad{rank}D", call(widths, mode, data_format=LAST[rank]).on(last))
    for kind in ("Circular", "Reflection", "Replication"):
        layer(f"{kind}Pad{rank}D {kind}Pad{rank}d", call(widths).on(x))
    layer(f"ConstantPad{rank}D ConstantPad{rank}d", call(widths, 2.5).on(x))
    layer(f"ZeroPad{rank}D", call(widths).on(x), call(1).on(x))

    layer(f"BatchNorm{rank}D InstanceNorm{rank}D", call(4).on(x), call(4, epsilon=0.1).on(x))
    layer(f"BatchNorm{rank}D", call(4, data_format=LAST[rank], weight_attr=False).on(last))
    layer("GroupNorm", call(2, 4).on(x + 30), call(4, 4, 0.1, data_format=LAST[rank]).on(last))

function("pad", call(M, [1, 0, 2, 1], value=3.0), call(M, [1, 2], pad_from_left_axis=False))
function("pad", call(IMAGE, [0, 1, 0, 0, 2, 1, 1, 3], pad_from_left_axis=False))
function("zeropad2d", call(IMAGE, [1, 2, 0, 1]))
PATCHES = {"kernel_sizes": [3, 2], "strides": 2, "paddings": [1, 0, 2, 1], "dilations": [1, 2]}
both("unfold", "Unfold", [IMAGE], {"kernel_sizes": 2}, PATCHES)
both("fold", "Fold", [real(2, 8, 12)], {"output_sizes": [4, 5], "kernel_sizes": 2})
both("fold", "Fold", [real(2, 6, 12)], {"output_sizes": [7, 6], **PATCHES})
both("pixel_shuffle", "PixelShuffle", [IMAGE], {"upscale_factor": 2})
both("pixel_unshuffle", "PixelUnshuffle", [real(1, 2, 4, 6)], {"downscale_factor": 2})
both(
    "channel_shuffle",
    "ChannelShuffle",
    [IMAGE],
    {"groups": 2},
    {"groups": 3, "data_format": "NHWC"},
)
function("pixel_shuffle", call(channels_last(IMAGE), 2, "NHWC"))
function("pixel_unshuffle", call(real(1, 4, 6, 2), 2, "NHWC"))
function("temporal_shift", call(IMAGE, 2), call(real(6, 2, 2, 5), 3, 0.3, data_format="NHWC"))
layer("Flatten", call(0, 2).on(IMAGE))
layer("Unflatten", call(1, [2, 2]).on(IMAGE))

# Normalisation
function("batch_norm", call(IMAGE, *(steady(positive(4)) for _ in range(4)), epsilon=0.1))
function("instance_norm", call(IMAGE), call(IMAGE, weight=real(4), bias=real(4), eps=0.1))
function("layer_norm", call(IMAGE, 6), call(IMAGE, [7, 6], real(42), real(42), 0.1))
function("group_norm", call(IMAGE, 2), call(IMAGE, 2, epsilon=0.1, weight=real(4), bias=real(4)))
top("layer_norm", call(IMAGE, [6]))
top("group_norm", call(IMAGE, 2))
function("rms_norm", call(M, [4], real(4)), call(M, [4], real(4), 0.1))
function("normalize", call(M), call(IMAGE, 1, -1), call(M, 3, 0, 5.0))
LOCAL = [{"size": 3, "alpha": 0.5}, {"size": 2, "alpha": 0.5, "beta": 1.5, "k": 2.0}]
both(
    "local_response_norm", "LocalResponseNorm", [IMAGE], *LOCAL, {**LOCAL[0], "data_format": "NHWC"}
)
function("local_response_norm", call(IMAGES[1], 3, 0.5), call(IMAGES[3], 4, 0.5))
layer("BatchNorm SyncBatchNorm", call(4).on(IMAGE))
layer("BatchNorm", call(4, act="relu").on(IMAGE), call(6, data_layout="NHWC").on(IMAGE))
layer("LayerNorm", call(6).on(IMAGE + 30), call([7, 6], 0.1, bias_attr=False).on(IMAGE))
layer("SpectralNorm", call([3, 4], 1, 2).on(M))

# Resizing
for rank, mode in [(1, "linear"), (2, "bilinear"), (2, "bicubic"), (3, "trilinear")] + [
    (rank, mode) for rank in IMAGES for mode in ("nearest", "area")
]:
    x, size = IMAGES[rank], [11, 4, 1][:rank]
    options = [{"size": size}, {"scale_factor": 1.7}, {"scale_factor": 0.6}]
    if mode not in ("nearest", "area"):
        options += [{**each, "align_corners": True} for each in options[:2]]
        options += [{"size": size, "align_mode": 1}]
    function("interpolate", *(call(x, mode=mode, **each) for each in options))
    both("upsample", "Upsample", [x], {"mode": mode, **options[1]})
function("interpolate", call(channels_last(IMAGE), [9, 4], mode="bilinear", data_format="NHWC"))
function("interpolate", call(IMAGE, scale_factor=1.7, mode="bilinear", recompute_scale_factor=True))
function(
    "interpolate", *(call(IMAGE, [3, 9], mode=m, antialias=True) for m in ("bilinear", "bicubic"))
)
layer("UpsamplingBilinear2D UpsamplingNearest2D", call([9, 4]).on(IMAGE), call(None, 2).on(IMAGE))
GRID = steady(between(-1.4, 1.4, 2, 3, 5, 2))
function(
    "grid_sample",
    call(IMAGES[3], steady(between(-1.2, 1.2, 1, 2, 3, 2, 3))),
    *(
        call(IMAGE, GRID, mode, padding, corners)
        for mode in ("bilinear", "nearest")
        for padding in ("zeros", "border", "reflection")
        for corners in (True, False)
    ),
)
function(
    "affine_grid", call(real(2, 2, 3), [2, 1, 3, 4]), call(real(1, 3, 4), [1, 1, 2, 1, 3], False)
)

# Dense, sparse, attention and recurrent layers
SEQUENCE, MEMORY, IDS = real(2, 3, 4), real(2, 5, 4), whole(0, 5, 2, 3)
function(
    "linear", call(M, real(4, 2)), call(SEQUENCE, real(4, 2), real(2)), call(real(4), real(4, 2))
)
function("bilinear", call(M, real(3, 2), real(5, 4, 2), real(1, 5)))
function("embedding", call(IDS, real(5, 4)), call(IDS, real(5, 4), -2))
function("one_hot", call(IDS, 5), call(np.array(1, "int32"), 3))
function("sequence_mask", call(IDS, 4), call(index(1, 2), 3, "bool"))
function("label_smooth", call(unit(3, 4)), call(unit(3, 4), unit(1, 4), 0.3))
function("gather_tree", call(whole(0, 9, 3, 2, 2), whole(0, 2, 3, 2, 2)))
both("cosine_similarity", "CosineSimilarity", [M, N], {}, {"axis": 0, "eps": 9.0})
both("pairwise_distance", "PairwiseDistance", [M, N], {}, {"p": 1.0, "keepdim": True})
layer("Linear", call(4, 2).on(SEQUENCE), call(4, 2, bias_attr=False).on(real(0, 4)))
layer("Bilinear", call(4, 4, 2).on(M, N))
layer("Embedding", call(5, 4).on(IDS), call(5, 4, padding_idx=1).on(IDS))
QUERY, KEY = real(2, 3, 4, 8), real(2, 5, 4, 8)
function(
    "scaled_dot_product_attention",
    call(QUERY, KEY, KEY),
    call(QUERY, KEY, KEY, real(2, 1, 3, 5)),
    call(QUERY, KEY, KEY, np.tri(3, 5, dtype=bool)[None, None], scale=0.1),
    call(QUERY, QUERY, QUERY, is_causal=True),
    call(QUERY, KEY, KEY, is_causal=True),
    call(QUERY, real(2, 5, 2, 8), real(2, 5, 2, 8), enable_gqa=True),
)
layer(
    "MultiHeadAttention",
    call(4, 2).on(SEQUENCE),
    call(4, 2, need_weights=True).on(SEQUENCE, MEMORY, MEMORY, mask(2, 1, 3, 5)),
    call(4, 1, kdim=4, vdim=4).on(SEQUENCE, MEMORY, MEMORY, real(3, 5)),
)
layer(
    "TransformerEncoderLayer", call(4, 2, 8, activation="gelu", normalize_before=True).on(SEQUENCE)
)
layer("TransformerDecoderLayer", call(4, 2, 8).on(SEQUENCE, MEMORY, real(3, 3)))
layer("Transformer", call(4, 2, 1, 1, 8).on(MEMORY, SEQUENCE))
layer(
    "SimpleRNN GRU LSTM",
    call(4, 3).on(SEQUENCE),
    call(4, 3, 2, "bidirect", time_major=True).on(SEQUENCE),
    call(4, 3, direction="bidirect").on(steady(SEQUENCE), sequence_length=index(3, 1)),
)
layer("SimpleRNN", call(4, 3, activation="relu").on(steady(SEQUENCE), steady(real(1, 2, 3))))
layer(
    "LSTM",
    call(4, 3).on(SEQUENCE, (real(1, 2, 3), real(1, 2, 3))),
    call(4, 3, proj_size=2).on(SEQUENCE),
)
CELL = functools.partial(paddle.nn.GRUCell, 4, 3)
layer("RNN", call(CELL).on(SEQUENCE), call(CELL, True, True).on(SEQUENCE))
layer("BiRNN", call(CELL, CELL).on(steady(SEQUENCE), sequence_length=index(1, 3)))
ENCODER = functools.partial(paddle.nn.TransformerEncoderLayer, 4, 2, 8)
DECODER = functools.partial(paddle.nn.TransformerDecoderLayer, 4, 2, 8)
layer("TransformerEncoder", call(ENCODER, 2).on(SEQUENCE, real(2, 1, 1, 3)))
layer("TransformerDecoder", call(DECODER, 2).on(SEQUENCE, MEMORY))
layer("Sequential", call(CELL).on(M))
layer("SimpleRNNCell GRUCell LSTMCell", call(4, 3).on(M))

# Losses
REDUCTIONS = [{}, {"reduction": "sum"}, {"reduction": "none"}]
LABELS, P, Q = index(3, 0, 2), unit(3, 4), unit(3, 4)
both("l1_loss mse_loss smooth_l1_loss", "L1Loss MSELoss SmoothL1Loss", [M, N], *REDUCTIONS)
both("smooth_l1_loss", "SmoothL1Loss", [M, N], {"delta": 2.0}, {"delta": 2.0, "is_huber": False})
both("kl_div", "KLDivLoss", [M, P], *REDUCTIONS, {"reduction": "batchmean", "log_target": True})
both("binary_cross_entropy", "BCELoss", [P, Q], *REDUCTIONS, {"weight": unit(4)})
WEIGHTED = {"weight": unit(4), "pos_weight": positive(4)}
both("binary_cross_entropy_with_logits", "BCEWithLogitsLoss", [WIDE, Q], *REDUCTIONS, WEIGHTED)
CLASSES = [*REDUCTIONS, {"ignore_index": 0}, {"weight": unit(4), "ignore_index": 2}]
both("cross_entropy nll_loss", "CrossEntropyLoss NLLLoss", [M, LABELS], *CLASSES)
both("cross_entropy", "CrossEntropyLoss", [M, LABELS], {"label_smoothing": 0.2})
both("cross_entropy", "CrossEntropyLoss", [M, index(1, -100, 2)])
both("cross_entropy", "CrossEntropyLoss", [M, P], {"soft_label": True, "weight": unit(4)})
both("cross_entropy", "CrossEntropyLoss", [P, LABELS[:, None]], {"use_softmax": False})
both("cross_entropy", "CrossEntropyLoss", [IMAGE, whole(0, 4, 2, 7, 6)], {"axis": 1})
both("nll_loss", "NLLLoss", [IMAGE, whole(0, 4, 2, 7, 6)], {"weight": unit(4)})
function(
    "softmax_with_cross_entropy", call(M, LABELS[:, None], return_softmax=True), call(M, P, True)
)
both("margin_ranking_loss", "MarginRankingLoss", [M, N, signs(3, 4)], {"margin": 0.5})
both("hinge_embedding_loss", "HingeEmbeddingLoss", [M, signs(3, 4)], {"margin": 0.5})
both("soft_margin_loss", "SoftMarginLoss", [M, signs(3, 4)], *REDUCTIONS)
both("cosine_embedding_loss", "CosineEmbeddingLoss", [M, N, index(1, -1, -1)], {"margin": -0.5})
both("multi_label_soft_margin_loss", "MultiLabelSoftMarginLoss", [M, P], {"weight": unit(4)})
both("multi_margin_loss", "MultiMarginLoss", [M, LABELS], {}, {"p": 2, "weight": unit(4)})
both("multi_label_margin_loss", "MultiLabelMarginLoss", [M, np.tile(index(2, 0, -1, 1), (3, 1))])
both(
    "poisson_nll_loss",
    "PoissonNLLLoss",
    [P, positive(3, 4)],
    {},
    {"log_input": False, "full": True},
)
both("gaussian_nll_loss", "GaussianNLLLoss", [M, N, P], {}, {"full": True, "epsilon": 0.5})
both("triplet_margin_loss", "TripletMarginLoss", [M, N, P], {}, {"p": 1, "swap": True})
both(
    "triplet_margin_with_distance_loss", "TripletMarginWithDistanceLoss", [M, N, P], {"swap": True}
)
function("square_error_cost", call(M, N))
function("log_loss", call(unit(3, 1), unit(3, 1), 0.01))
function("dice_loss", call(P, LABELS[:, None]))
function("npair_loss", call(M, N, np.array([0, 1, 0], "float32")))
function("sigmoid_focal_loss", call(M, P), call(M, P, positive(1), 0.5, 1.0, "mean"))
function("hsigmoid_loss", call(M, LABELS, 4, real(3, 4)))
layer("HSigmoidLoss", call(4, 4).on(M, LABELS))
layer("AdaptiveLogSoftmaxWithLoss", call(4, 4, [2], div_value=2.0).on(M, LABELS))
TEXT = whole(1, 4, 2, 2, dtype="int32")
both("ctc_loss", "CTCLoss", [real(5, 2, 4), TEXT, index(5, 4), index(2, 1)])
REPEATS = np.array([[1, 1, 2], [3, 3, 3], [2, 0, 0], [2, 3, 1]], "int32")
PATHS = [real(6, 4, 5), REPEATS, index(6, 4, 3, 6), index(3, 3, 0, 2)]
both("ctc_loss", "CTCLoss", PATHS, {"blank": 4, "reduction": "none"})
LENGTHS = [np.array(lengths, "int32") for lengths in ([3, 3], [2, 2])]
both("rnnt_loss", "RNNTLoss", [real(2, 3, 3, 4), TEXT, *LENGTHS])
