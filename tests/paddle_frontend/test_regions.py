import paddle
import pytest

import crossfx
from tests.conformance.test_regions import outline
from tests.paddle_frontend.tensors import rand
from tests.support.oracle import assert_matches_eager


@pytest.mark.filterwarnings("ignore:amp_guard")
def test_auto_cast_is_a_region_that_casts_nothing_on_the_cpu():
    @paddle.amp.auto_cast(dtype="bfloat16")
    def model(x):
        return x @ x

    traced = assert_matches_eager(model, rand(2, 2), route="reference")
    assert outline(traced.graph) == ["auto_cast", ["matmul"]]
    assert "auto_cast(dtype=bfloat16)" in traced.graph.tabular()


def test_auto_cast_that_is_in_force_is_refused(monkeypatch):
    traced = crossfx.trace(paddle.matmul, (rand(2, 2), rand(2, 2)))
    core = paddle.base.core
    monkeypatch.setattr(core._get_amp_attrs(), "_amp_level", core.AmpLevel.O1)
    with pytest.raises(crossfx.CrossfxError, match=r"(?s)auto_cast.*Cast explicitly"):
        _ = traced.canonical
