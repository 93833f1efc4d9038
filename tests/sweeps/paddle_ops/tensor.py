"""Samples for the functions in `paddle`, `paddle.linalg`, `paddle.fft` and `paddle.signal`."""

import numpy as np

from tests.sweeps.paddle_ops.samples import (
    between,
    call,
    index,
    mask,
    positive,
    real,
    register,
    steady,
    tied,
    unit,
    whole,
)

add = register("")
M, N, CUBE, EMPTY = real(3, 4), real(3, 4), real(2, 3, 4), real(0, 3)
SQUARE, POINT = real(3, 3), real()

# Elementwise
add(
    """abs angle asinh atan ceil clone conj cos cosh deg2rad erf exp expm1 floor frac frexp i0 i0e
    i1 i1e isfinite isinf isnan isneginf isposinf isreal neg negative positive rad2deg
    reciprocal round sgn sign signbit sin sinc sinh square tan tanh trunc nan_to_num stanh assign
    logical_not""",
    *(call(x) for x in (M, POINT, EMPTY)),
)
add("log log10 log1p log2 rsqrt sqrt", call(positive(3, 4)), call(M))
add("digamma lgamma gammaln", call(positive(3, 4)), call(between(-4.9, 30, 3, 4)))
add("acos asin atanh erfinv", call(between(-1, 1, 3, 4)), call(M))
add("acosh", call(positive(3, 4) + 1), call(M))
add("logit", call(unit(3, 4)), call(M, eps=0.1), call(M))
add("round", call(M * 10, decimals=1), call(M * 100, decimals=-1))
add("stanh", call(M, 0.5, 2.0))
add("nan_to_num", call(M, nan=1.0, posinf=5.0, neginf=-6.0))
add("polygamma", call(positive(3, 4), 1), call(positive(3), 0))
add("multigammaln", call(positive(3, 4) + 2, 2))
add("gammainc gammaincc", call(positive(3, 4), positive(3, 4)))
add(
    """add subtract sub multiply mul divide div true_divide floor_divide floor_mod mod remainder
    maximum minimum fmax fmin atan2 copysign heaviside logaddexp nextafter equal eq not_equal
    ne less less_than lt less_equal le greater greater_than gt greater_equal ge logical_and
    logical_or logical_xor isclose""",
    call(M, N),
    call(CUBE, real(3, 1)),
    call(M, POINT),
    call(tied(3, 4), tied(4) + 3),
    call(M, N.astype("float64")),
)
add("add subtract sub", call(M, N, alpha=2.5))
add("divide div", *(call(M, N, rounding_mode=mode) for mode in ("trunc", "floor")))
add("floor_divide mod remainder divide", call(whole(-9, 9, 3, 4), index(3, -2, 5, -4)))
add("copysign", call(M, -1.0))
add("hypot", call(M, N), call(CUBE, real(3, 1)))
add("pow", call(positive(3, 4), N), *(call(M, y) for y in (2, 3, 0.5, -1, 0)))
add("pow", call(whole(-3, 4, 5), 3), call(whole(-3, 4, 5), whole(0, 4, 5)))
add("ldexp", call(M, whole(-3, 4, 3, 4, dtype="int32")))
add("isclose allclose", call(M, M + 1e-3, rtol=0.0, atol=0.01), call(M, M, equal_nan=True))
add("equal_all", call(M, M), call(M, N), call(M, CUBE))
add(
    "bitwise_and bitwise_or bitwise_xor",
    call(whole(-99, 99, 3, 4), whole(-99, 99, 4)),
    call(mask(3, 4), mask(3, 4)),
)
add("bitwise_not bitwise_invert", call(whole(-99, 99, 5, dtype="int8")), call(mask(5)))
add(
    "bitwise_left_shift bitwise_right_shift",
    *(
        call(whole(-99, 99, 6, dtype=dtype), np.array([0, 1, 3, 7, 40, -1], dtype), arithmetic)
        for dtype in ("int8", "int32")
        for arithmetic in (True, False)
    ),
)
add("gcd lcm", call(whole(-30, 30, 3, 4), whole(0, 30, 3, 4)))
add("clip clamp", call(M, -1, 0.5), call(M, min=0), call(M, max=POINT), call(M, N - 3, N))
add("cast", *(call(M * 20, to) for to in ("int32", "bool", "float16", "bfloat16", "float64")))
add("scale", call(M, 2.5, 1.0), call(M, 2.0, 1.0, False), call(M, POINT), call(M, 2, act="relu"))
add("increment", call(real(1), 2.0))
add("lerp", call(M, N, 0.3), call(M, real(4), unit(3, 1)))
add("where", call(mask(3, 4), M, N), call(mask(3, 1), M, 2.0), call(mask(4), 1, 0))
add("add_n", call([M, N, M]), call(M))
add("isin", call(tied(3, 4), tied(2)), call(tied(3, 4), tied(30), invert=True))
add("real imag as_real view_as_real", call(M.astype("complex64")))
add("complex polar", call(M, N))
add("as_complex view_as_complex", call(real(3, 2)))

# Reductions
OVER_AXES = [call(CUBE), call(CUBE, 1), call(CUBE, axis=[0, -1], keepdim=True), call(POINT)]
add("sum nansum mean nanmean prod max min amax amin logsumexp count_nonzero var std", *OVER_AXES)
add("sum prod mean nansum logsumexp", call(EMPTY, 0), call(EMPTY, 1))
add("sum nansum prod mean", call(M, axis=0, dtype="float64"))
add("sum", call(mask(3, 4), 1), call(whole(0, 9, 3, 4, dtype="int32")))
add("var std", call(CUBE, 1, unbiased=False), call(CUBE, 2, correction=2), call(real(3, 1), 1))
add(
    "all any", call(mask(2, 3)), call(mask(4, 2), 1, True), call(mask(0, 3), 0), call(tied(3, 2), 1)
)
add("argmax argmin", call(CUBE), call(tied(3, 5), 1), call(CUBE, -2, True, "int32"), call(POINT))
add("median nanmedian", call(CUBE), call(CUBE, 1), call(CUBE, 2, True), call(CUBE, 2, mode="min"))
add("nanmedian", call(CUBE, [0, 2]))
add("quantile nanquantile", call(CUBE, 0.3), call(CUBE, [0.25, 0.5], axis=2, keepdim=True))
add(
    "quantile nanquantile",
    *(call(M, 0.4, 1, interpolation=how) for how in ("lower", "higher", "midpoint", "nearest")),
)
add("mode", call(tied(4, 7)), call(tied(5, 3), 0, True))
add("kthvalue", call(CUBE, 2), call(CUBE, 3, axis=1, keepdim=True))
add("topk", call(CUBE, 2), call(CUBE, 1, axis=1, largest=False))
add("sort argsort", call(CUBE), call(CUBE, 1, True), call(tied(3, 9), descending=True, stable=True))
add("msort", call(M))
add("cumsum logcumsumexp", call(CUBE), call(CUBE, 1), call(M, -1, "float64"), call(POINT))
add("cumprod", call(CUBE, 1), call(M, -1, "float64"))
add("cummax cummin", call(M), call(tied(3, 6), 1), call(CUBE, 0, "int32"))
add("trapezoid cumulative_trapezoid", call(M), call(M, N), call(M, dx=0.5, axis=0))
add("diff", call(M), call(M, 2, 0), call(M, prepend=N, append=N))
add("dist", *(call(M, real(4), p) for p in (2, 1, 0, 3, float("inf"), -float("inf"))))
add("cdist", call(M, real(5, 4)), call(CUBE, real(2, 2, 4), 1.0))
add("pdist", call(M), call(M, 1.0))
add("renorm", call(CUBE, 2.0, 1, 5.0), call(M, 1.0, -1, 3.0))
add("reduce_as", call(CUBE, M), call(CUBE, real(3, 1)))
add("trace", call(M), call(CUBE, 1, 1, 2))
add(
    "histogram",
    call(M, 4, -2, 2),
    call(M, 5),
    call(M, 3, -3, 3, weight=positive(3, 4), density=True),
)
add("histogram_bin_edges", call(M, 4, -2, 2), call(M, 5))
add("histogramdd", call(real(6, 2), 3))
add("bincount", call(whole(0, 4, 9)))
add("unique unique_consecutive nonzero argwhere", call(tied(7)))

# Shapes
add("reshape", call(CUBE, [4, -1]), call(CUBE, [0, 2, 6]), call(POINT, [1, 1]))
add("view", call(CUBE, [4, 6]), call(M, "int32"))
add("view_as", call(CUBE, real(6, 4)))
add("flatten", call(CUBE), call(CUBE, 1), call(CUBE, 0, -2), call(POINT))
add("ravel numel rank shape is_empty", call(CUBE), call(POINT), call(EMPTY))
add("unflatten", call(CUBE, 2, [2, -1]))
add("squeeze", call(real(1, 3, 1)), call(real(1, 3, 1), -1), call(real(1, 3, 1), [0, 1]))
add("unsqueeze", call(M, 0), call(M, -1), call(M, [0, 2]))
add("atleast_1d atleast_2d atleast_3d", call(POINT), call(real(3), M))
add("transpose permute", call(CUBE, [2, 0, 1]), call(CUBE, [-1, 1, 0]))
add("swapaxes swapdims", call(CUBE, 0, 2))
add("transpose", call(CUBE, dim0=0, dim1=2))
add("moveaxis", call(CUBE, 0, -1), call(CUBE, [0, 1], [2, 0]))
add("t matrix_transpose linalg.matrix_transpose", call(M))
add("concat cat concatenate", call([M, N]), call([M, real(3, 1), M], -1), call([EMPTY, SQUARE]))
add("stack", call([M, N]), call([M, N], -1), call([POINT, POINT]))
add(
    "hstack vstack dstack column_stack row_stack block_diag", call([M, N]), call([real(3), real(3)])
)
add("split", call(CUBE, 2, -1), call(CUBE, [1, -1, 1], 2))
add("chunk", call(CUBE, 2), call(CUBE, 3, 1))
add("tensor_split", call(real(7), 3), call(M, [1, 3], 1))
add("hsplit vsplit dsplit", call(real(4, 4, 4), 2), call(real(4, 4, 4), [1, 3]))
add("unbind unstack", call(CUBE), call(CUBE, -2))
add("expand broadcast_to", call(real(3, 1), [2, 3, 4]), call(real(3, 1), [-1, 2]), call(POINT, [0]))
add("expand_as", call(real(3, 1), CUBE))
add("broadcast_tensors", call([real(3, 1), real(2, 1, 4)]))
add("tile", call(M, [2, 1]), call(M, [2, 1, 2]), call(M, [2]))
add("repeat_interleave", call(M, 2), call(M, 3, -1), call(M, 2, 0))
add("flip reverse", call(CUBE, [0, -1]), call(CUBE, 1))
add("roll", call(M, 5), call(M, -1, 0), call(CUBE, [1, 6], [0, -1]))
add("rot90", call(M), call(CUBE, 2, [1, 2]), call(M, -1))
add("tril triu", call(M), call(CUBE, 1), call(M, -2))
add("diag", call(M), call(M, -1), call(real(3), 1, 7))
add("diagflat", call(real(2, 2)), call(real(3), -1))
add("diagonal linalg.diagonal", call(M), call(CUBE, 1, 2, 0), call(M, -5))
add("diag_embed", call(M), call(M, 1, 0, 2), call(real(2), -2))
add("slice", call(CUBE, [0, 2], [1, -3], [9, -1]), call(M, [1], [3], [1]))
add("strided_slice", call(CUBE, [1, 2], [0, 3], [3, 0], [2, -2]), call(M, [1], [-1], [-9], [-1]))
add("narrow", call(CUBE, 2, 1, 2), call(CUBE, -2, -2, 1))
add("crop", call(M, [2, -1], [1, 1]))
add("unfold", call(real(2, 7), 1, 3, 2))
add("as_strided", call(CUBE, [3, 2], [5, 2]), call(CUBE, [2, 2], [1, 1], 8))
add("meshgrid", call(real(2), real(3)), call([real(2), real(3), POINT]))
add("cartesian_prod", call([real(2), real(3)]))
add("combinations", call(real(4)), call(real(3), 2, True))
add("vander", call(real(3)), call(real(3), 4, True))

# Indexing
ROWS, PICKS = index(2, 0, 2), whole(0, 3, 3, 4)
add("gather", call(M, ROWS), call(CUBE, ROWS, -1), call(M, np.array(1), 1), call(M, index(-1, 0)))
add("gather", call(M, 1, PICKS))
add("index_select", call(M, ROWS), call(CUBE, index(-1, 1), 1), call(M, ROWS.astype("int32"), -1))
add(
    "gather_nd", call(CUBE, whole(0, 2, 5, 2)), call(M, index(-1, 1)), call(M, whole(0, 3, 2, 2, 1))
)
add("index_sample", call(M, whole(0, 4, 3, 2)))
add("take_along_axis", call(M, PICKS, 0), call(M, whole(0, 4, 1, 2), -1), call(M, PICKS - 3, 1))
add("take_along_axis", call(M, whole(0, 4, 2, 2), 1, False))
add("take_along_dim", call(M, PICKS, 0), call(M, PICKS))
add("take", call(M, whole(-12, 12, 2, 3)), *(call(M, index(-30, 15), m) for m in ("wrap", "clip")))
add(
    "put_along_axis",
    call(M, whole(0, 3, 1, 4), 9.0, 0),
    call(M, whole(0, 4, 2, 1), real(2, 1), 1, broadcast=False),
    *(
        call(M, PICKS, N, 0, reduce, include_self)
        for reduce in ("add", "mul", "amax", "amin", "mean")
        for include_self in (True, False)
    ),
)
add("scatter", call(M, index(2, 0), real(2, 4)), call(M, ROWS, N, False))
add("scatter_add", call(M, 0, PICKS, N))
add("scatter_reduce", *(call(M, 1, PICKS, N, how) for how in ("sum", "prod", "mean", "amax")))
add("scatter_nd_add", call(M, whole(0, 3, 5, 2), real(5)), call(M, ROWS[:, None], N))
add("scatter_nd", call(whole(0, 3, 5, 2), real(5), [3, 4]))
add("index_add", call(M, ROWS, 0, N), call(M, index(3, -4), -1, real(3, 2)))
add("index_fill", call(M, ROWS, 0, 7.0), call(M, index(1), -1, 7.0))
add("index_put", call(M, (index(0, 2), index(1, -1)), real(2)), call(M, (ROWS,), real(4), True))
add("index_put", call(M, (mask(3, 4),), real(1)))
add(
    "masked_fill",
    call(M, mask(3, 4), 2.0),
    call(M, mask(4), -float("inf")),
    call(M, mask(3, 1), POINT),
)
add("masked_scatter", call(M, mask(3, 4), real(12)))
add("masked_select", call(M, mask(3, 4)))
add("select_scatter", call(CUBE, real(2, 4), 1, -1))
add("slice_scatter", call(M, real(3, 2), [1], [0], [4], [2]))
add("diagonal_scatter", call(M, real(3)), call(CUBE, real(3, 2), 1, 0, 2), call(M, real(2), -1))
add("multiplex", call([M, N], whole(0, 2, 3, 1, dtype="int32")))
add(
    "searchsorted",
    call(steady(np.sort(tied(5))), tied(3, 2)),
    call(steady(np.sort(M)), N, True, True),
)
add(
    "bucketize",
    call(tied(3, 4), steady(np.sort(tied(5)))),
    call(tied(4), steady(np.sort(tied(5))), True, True),
)
add("shard_index", call(whole(0, 20, 6, 1), 20, 3, 1), call(whole(0, 20, 6, 1), 20, 2, 0, -7))

# Creation
add("zeros ones", call([2, 3]), call([], "int32"), call([0, 2], "bool"))
add("full", call([2, 3], 1.5), call([2], 7, "int8"), call([2], True), call([2, 2], POINT))
add("zeros_like ones_like", call(M), call(M, "int64"))
add("full_like", call(M, 2.5), call(M, 2.5, "int32"), call(M, -float("inf")))
add("arange", call(5), call(1, 9, 3), call(0, 1, 0.15), call(5, -2, -2, "float64"), call(3, 3))
add("range", call(1, 4), call(0, 1, 0.25))
add("linspace", call(0, 1, 7), call(-3, 9, 5, "int32"), call(2, 5, 1), call(POINT, 4.0, 5))
add("logspace", call(0, 2, 5), call(-1, 3, 4, 2.0, "float64"))
add("eye", call(3), call(2, 4, "int64"))
add("tril_indices triu_indices", call(3, 4), call(4, 3, -1, "int32"))
add(
    "to_tensor as_tensor asarray", call([[1, 2]]), call(2.5), call([True]), call(M, dtype="float64")
)

# Linear algebra
add("matmul linalg.matmul", call(M, real(4, 2)), call(CUBE, real(4)), call(real(3), CUBE))
add("matmul", call(real(3), real(3)), call(CUBE, N, False, True), call(M, N, True), call(EMPTY, M))
add("mm", call(M, real(4, 2)))
add("bmm", call(CUBE, real(2, 4, 2)))
add("mv", call(M, real(4)))
add("dot", call(real(4), real(4)), call(M, N))
add("inner vecdot linalg.vecdot", call(M, N), call(real(4), real(4)))
add("outer ger", call(real(3), real(4)), call(M, real(2)))
add("addmm", call(real(3, 2), M, real(4, 2)), call(real(3, 2), M, real(4, 2), 0.5, 2.0))
add("baddbmm", call(real(2, 3, 2), CUBE, real(2, 4, 2), 0.5, 2.0))
add("kron", call(M, real(2, 2)), call(real(2), CUBE))
add("cross linalg.cross", call(M, N), call(real(2, 3), real(2, 3), -1))
add("tensordot", call(CUBE, real(3, 4, 2)), call(CUBE, real(4, 2), [[0, 2], [1, 0]]), call(M, N, 0))
add(
    "einsum",
    call("ij,kj->ik", M, N),
    call("ii", SQUARE),
    call("...j,ij->...i", CUBE, M),
    call("bij,ij,i->b", CUBE, M, real(3)),
)

linalg = register("linalg.")
DEFINITE = SQUARE @ SQUARE.T + 3 * np.eye(3, dtype="float32")
ORDERS = (1, 2, float("inf"), -float("inf"))
linalg("multi_dot", call([M, real(4, 2), real(2)]))
linalg("norm vector_norm", call(CUBE), *(call(CUBE, p, 1, True) for p in (*ORDERS, 0, 3, -1.5)))
linalg("norm matrix_norm", *(call(CUBE, p, [1, 2]) for p in ("fro", 1, -1, float("inf"))))
linalg("cov corrcoef", call(M), call(M, False))
linalg("matrix_power", *(call(SQUARE, n) for n in (0, 1, 5)))
linalg(
    """cholesky cholesky_inverse cond det eig eigh eigvals eigvalsh inv lu matrix_exp matrix_rank
    pinv qr slogdet svd svdvals""",
    call(DEFINITE),
)
linalg("cholesky_solve lstsq solve triangular_solve", call(DEFINITE, DEFINITE.T.copy()))
linalg("householder_product", call(SQUARE, unit(3)))
linalg("ormqr", call(SQUARE, unit(3), DEFINITE))
linalg("lu_unpack", call(DEFINITE, np.array([1, 2, 3], "int32")))
linalg("lu_solve", call(SQUARE, DEFINITE, np.array([1, 2, 3], "int32")))

fft = register("fft.")
fft(
    """fft fft2 fftn hfft hfft2 hfftn ifft ifft2 ifftn ihfft ihfft2 ihfftn irfft irfft2 irfftn rfft
    rfft2 rfftn fftshift ifftshift""",
    call(M),
)
fft("fftfreq rfftfreq", call(5), call(6, 0.5))
add("signal.stft", call(real(32), 8))

# The methods that no function stands for
method = register("Tensor.")
method("new_zeros new_ones", call(M, [2, 1]), call(M, [2], dtype="int32"))
method("new_full", call(M, [2], 2.5), call(PICKS, [2], 2.5))
method("astype to", call(M, "int64"), call(M, "float64"))
method("type_as", call(M, PICKS))
method("bool int long float double half bfloat16 char short contiguous detach cpu zero", call(M))
method("fill", call(M, 2.5))
method("fill_diagonal", call(M, 2.0), call(M, 2.0, 1), call(real(7, 3), 2.0, 0, True))
method("fill_diagonal_tensor", call(M, real(3)))
method("repeat", call(M, 2, 1, 2))
method("softmax", call(M, 1))
method("sigmoid", call(M))
method("copy", call(M, N))
method("put_along_axis", call(M, PICKS, N, 0, "add"))
