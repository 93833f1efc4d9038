import pytest

from crossfx.errors import Unsupported
from crossfx.frontends.common.rules import RuleTable

TABLE = RuleTable()
DEFAULTS = {"alpha": 1, "min": 0, "pinned": False}


@TABLE.rule("clamp", ignores=("pinned",))
def clamp(x, min_):
    return max(x, min_)


def test_arguments_are_bound_by_name():
    assert TABLE["clamp"].apply({"x": -2, "alpha": 1, "pinned": True}, DEFAULTS) == 0
    assert TABLE["clamp"].apply({"x": -2, "min": -1}, DEFAULTS) == -1


@pytest.mark.parametrize("extra", [{"alpha": 2}, {"unheard_of": 0}])
def test_an_argument_that_a_rule_does_not_take_is_refused(extra):
    with pytest.raises(Unsupported, match=next(iter(extra))):
        TABLE["clamp"].apply({"x": 1, **extra}, DEFAULTS)
