import pytest

from crossfx.errors import Unsupported
from crossfx.frontends.common.rules import RuleTable
from crossfx.ir.dims import Dim as Extent, SymDim

NotADim = int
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


def test_positional_arguments_must_all_have_a_place():
    assert TABLE["clamp"].bind((1,), {}, DEFAULTS).args == (1, 0)
    with pytest.raises(Unsupported, match="too many"):
        TABLE["clamp"].bind((1, 2, 3), {})


def test_an_op_has_one_rule():
    with pytest.raises(ValueError, match="two rules"):
        TABLE.rule("clamp")(lambda x: x)


@pytest.mark.parametrize("function", [lambda x, *others: x, lambda x, **others: x])
def test_a_rule_cannot_swallow_arguments(function):
    with pytest.raises(ValueError, match="name each argument"):
        TABLE.rule("greedy")(function)


def test_a_parameter_admits_what_its_type_does_however_that_is_spelled():
    @TABLE.rule()
    def tile(sizes: "list[Extent] | None", count: "NotADim"): ...

    assert TABLE["tile"].admits("sizes", SymDim)
    assert not TABLE["tile"].admits("count", SymDim)
