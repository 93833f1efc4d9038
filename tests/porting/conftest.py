import pytest

import crossfx
from tests.porting import support
from tests.porting.support import OTHER
from tests.support import oracle
from tests.support.kits import KITS


@pytest.fixture(params=KITS, ids=repr)
def kit(request):
    return request.param


@pytest.fixture
def ported(kit, tmp_path):
    """Ports a model of `kit` to the other framework, and runs the saved port on `others` too."""

    def check(model, inputs, *others, to=None, **options):
        if hasattr(model, "parameters"):
            oracle.randomise_weights(model)
        result = crossfx.port(crossfx.trace(model, inputs, **options), to or OTHER[kit.name])
        assert result.report, result.report
        support.assert_lint_clean(result.source)
        port = support.loaded(result, tmp_path / str(len([*tmp_path.iterdir()])))
        for other in (inputs, *others):
            support.assert_same_results(port, model, other)
        return result.source, port

    return check
