"""A quick sample of `python -m tests.sweeps paddle_ops`."""

import pytest

from tests.sweeps import paddle_ops

BY_REFERENCE = """lgamma digamma polygamma erfinv i1e nextafter gcd logcumsumexp logsumexp mode
nanmedian renorm searchsorted put_along_axis masked_scatter slice_scatter diagonal_scatter multiplex
shard_index pdist where_ Tensor.fill_diagonal_ linalg.matrix_power nn.SpectralNorm nn.CTCLoss
nn.functional.hardshrink nn.functional.lp_pool2d nn.functional.max_unpool2d
nn.functional.temporal_shift nn.functional.gaussian_nll_loss nn.functional.gather_tree
vision.ops.box_coder vision.ops.prior_box vision.ops.deform_conv2d"""
COMPILED = "cummin nn.functional.fold vision.ops.yolo_box"


@pytest.mark.parametrize(
    ("name", "route"),
    [(name, "reference") for name in BY_REFERENCE.split()]
    + [(name, "compiled") for name in COMPILED.split()],
)
def test_every_sample_matches_eager(name, route):
    paddle_ops.check_name(name, route=route)


def test_every_sample_is_of_a_public_name():
    sampled = {name.removesuffix("_") for name in paddle_ops.cases()}
    assert set(paddle_ops.SAMPLES) - sampled == set()
