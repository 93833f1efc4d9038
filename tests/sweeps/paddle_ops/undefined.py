"""The edge values and dtypes for which eager Paddle is no oracle, and why."""

from fnmatch import fnmatch

from crossfx.ir import dtypes

NON_FINITE = ("nan", "infinity")

# (patterns for the last part of a name, in lower case; kinds of edge value, or dtypes)
UNDEFINED = [
    # A maximum keeps or drops a NaN according to its position, and stops at the least finite
    # number. crossfx always keeps it.
    ("*max_pool* *maxpool* lp_pool* lppool* maxout", NON_FINITE),
    ("dist mode logcumsumexp", NON_FINITE),
    # The answer depends on the length of the tensor, or on the order of an unstable sort.
    ("pow hypot isin multi_dot", ["infinity"]),
    ("topk kthvalue median nanmedian", ["ties", *dtypes.BITS]),
    ("topk", ["nan"]),
    # Paddle's formula makes NaN of an infinity, where crossfx gives the limit.
    ("log_sigmoid logsigmoid binary_cross_entropy_with_logits bcewithlogitsloss", ["infinity"]),
    # Paddle lets a NaN through a causal mask, and crossfx does not.
    ("scaled_dot_product_attention", NON_FINITE),
    # Where a position is whole, rounding decides which neighbour is read with a weight of 0.
    ("interpolate", NON_FINITE),
    # Where infinities cancel to NaN depends on the order in which a transform adds them.
    ("*fft *fft[2n]", ["infinity"]),
    # The corners of a box are cast to integers. crossfx raises for one that is not finite.
    ("roi_pool roipool roi_align roialign", NON_FINITE),
    # Paddle aborts or never returns for a box whose corners are the wrong way round.
    ("roi_align roialign", ["ties"]),
    # The matrix comes out nearly singular, and Paddle's float32 inverse is 1e-4 from the true one.
    ("cholesky_inverse", ["ties"]),
    # Paddle never returns from an integer to a negative power.
    ("pow ldexp", dtypes.BITS),
]


def is_defined(name, kind):
    stem = name.rpartition(".")[2].removesuffix("_").lower()
    return not any(
        kind in kinds and any(fnmatch(stem, pattern) for pattern in patterns.split())
        for patterns, kinds in UNDEFINED
    )
