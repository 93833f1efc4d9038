import pytest
from torch import nn

from tests.support.oracle import assert_matches_eager, randomise_weights
from tests.torch_frontend.edge_cases import CASES


@pytest.mark.parametrize("name", CASES)
def test_matches_eager(name):
    model, *inputs = CASES[name]
    if isinstance(model, nn.Module):
        randomise_weights(model)
    assert_matches_eager(model, *inputs, route="reference")
