"""A quick sample of `python -m tests.sweeps opinfo`."""

import pytest
import torch

from tests.sweeps import opinfo

BY_REFERENCE = """addcdiv amax cdist cummax diag_embed div.floor_rounding index_add index_put
kthvalue logcumsumexp masked.softmax median nan_to_num nn.functional.adaptive_avg_pool2d
nn.functional.conv_transpose2d nn.functional.cross_entropy nn.functional.grid_sample
nn.functional.interpolate.bicubic nn.functional.pad.reflect roll scatter_reduce.mean searchsorted
std_mean take_along_dim unfold"""
COMPILED = "gather nn.functional.group_norm topk"


@pytest.mark.parametrize(
    ("name", "route"),
    [(name, "reference") for name in BY_REFERENCE.split()]
    + [(name, "compiled") for name in COMPILED.split()],
)
def test_every_sample_matches_eager(name, route):
    opinfo.cases()[name](route=route)


@pytest.mark.parametrize("name", ["nn.functional.bilinear", "cumsum", "remainder"])
def test_small_integers_keep_torchs_dtypes(name):
    opinfo.cases(torch.int8)[name](route="reference")
