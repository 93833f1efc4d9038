import operator

import pytest
from hypothesis import given, settings, strategies as st

from crossfx.errors import ShapeError
from crossfx.ir import dims
from crossfx.ir.dims import Condition, ShapeEnv
from crossfx.storage.values import Codec

batch, width = dims.symbol("batch"), dims.symbol("width")

positive = st.one_of(st.integers(1, 8), st.sampled_from("b"))
expressions = st.recursive(
    st.one_of(st.integers(-6, 9), st.sampled_from("ab")),
    lambda inner: st.one_of(
        st.tuples(st.sampled_from(["add", "sub", "mul", "min", "max"]), inner, inner),
        st.tuples(st.sampled_from(["floordiv", "mod"]), inner, positive | st.just(-3)),
    ),
    max_leaves=8,
)
sizes = st.fixed_dictionaries({"a": st.integers(0, 40), "b": st.integers(1, 40)})


def compute(expression, symbols, extremes):
    if isinstance(expression, tuple):
        name, *operands = expression
        function = extremes.get(name) or getattr(operator, name)
        return function(*(compute(operand, symbols, extremes) for operand in operands))
    return symbols.get(expression, expression)


def symbolic(expression):
    return compute(expression, {name: dims.symbol(name) for name in "ab"}, dims.FUNCTIONS)


@settings(max_examples=600)
@given(expressions, sizes)
def test_simplification_bounds_and_storage_agree_with_integers(expression, sizes):
    dim, expected = symbolic(expression), compute(expression, sizes, {"min": min, "max": max})
    low, high = dims.bounds(dim)
    assert dims.evaluate(dim, sizes) == expected
    assert low <= expected <= high
    assert eval(str(dim), {}, sizes) == expected
    assert Codec().decode(Codec().encode(dim)) == dim


@settings(max_examples=300)
@given(expressions, st.sampled_from(["==", "!=", "<", "<="]), expressions, sizes)
def test_what_is_proved_holds(left, relation, right, sizes):
    condition = Condition(symbolic(left), relation, symbolic(right))
    assert condition.prove() in (None, condition.holds(sizes))
    assert condition.negated().holds(sizes) != condition.holds(sizes)


@pytest.mark.parametrize(
    ("dim", "text"),
    [
        (width // 2 // 2, "width // 4"),
        ((width + 2 - 3) // 2 + 1, "(width + 1) // 2"),
        ((3 * batch * width + 3 * batch) // (width + 1), "3 * batch"),
        (dims.minimum(width, width + 1), "width"),
        (dims.minimum(width % 7, 6), "width - 7 * (width // 7)"),
        (dims.maximum(2 * dims.ceil_divide(width, 2) - width, 0), "2 * ((width + 1) // 2) - width"),
        (batch * (width // 4), "batch * (width // 4)"),
    ],
)
def test_normal_form(dim, text):
    assert str(dim) == text


def test_unknown_is_not_false():
    assert dims.provably_equal(batch, width) is None
    assert dims.provably_equal(batch, batch + 1) is False
    assert dims.provably_equal(2 * batch, batch + batch) is True
    assert Condition(dims.minimum(batch, 10), "<=", batch).prove() is True
    assert Condition(0, "<", batch).prove() is None


def test_a_branch_records_a_guard_only_when_it_needs_one():
    with ShapeEnv({"batch": 4}).activate() as shapes:
        assert batch >= 0
        assert not shapes.guards
        assert not dims.equal(batch, 1)
        assert batch > 2
    assert list(map(str, shapes.guards)) == ["batch != 1", "2 < batch"]


def test_a_symbol_is_never_silently_fixed():
    with pytest.raises(ShapeError, match="depends on the sizes"):
        bool(batch > 2)
    with pytest.raises(ShapeError, match="fixed size"):
        range(batch)
