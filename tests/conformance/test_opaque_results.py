"""What a trace may and may not take for granted about an intercepted call."""

import numpy as np
import pytest
from tvm import relax

import crossfx
from crossfx import CrossfxError
from tests.support.kits import model_of
from tests.support.oracle import assert_runs_like, runner

N = {0: {0: "n"}}


def on_the_host(kit, function):
    """A function that cannot be traced."""

    def host(x):
        result = function(x.numpy())
        return kit.tensor(result) if isinstance(result, np.ndarray) else result

    return host


@pytest.mark.parametrize("is_traceable", [True, False])
def test_a_size_that_depends_on_data_is_not_frozen(kit, is_traceable):
    def positive(x):
        return x[x > 0]

    select = positive if is_traceable else on_the_host(kit, positive)

    def model(x):
        kept = select(x)
        return kept[: min(len(kept), 2)], x * len(kept)

    traced = crossfx.trace(model, kit.of(1.0, -1.0, -1.0, -1.0), intercept=[select])
    (node,) = (node for node in traced.graph.nodes if node.intercepted)
    assert str(node.spec).startswith("float32[#")
    for data in ([1.0, 2.0, -3.0, 4.0], [-1.0] * 4):
        assert_runs_like(traced.module(), model, kit.tensor(data))


def test_a_converter_gives_such_a_size_its_value(kit):
    distinct = on_the_host(kit, np.unique)

    def model(x):
        values = distinct(x)
        return values * len(values)

    traced = crossfx.trace(model, kit.of(1.0, 2.0, 3.0, 4.0), intercept=[distinct])
    compiled = runner(
        traced, "compiled", converters={distinct: lambda call: relax.op.unique(call.args[0])}
    )
    assert_runs_like(compiled, model, kit.of(3.0, 1.0, 3.0, 1.0))


@pytest.mark.parametrize("use", [lambda x, y: x * y.shape[0], lambda x, y: y * len(y)])
def test_a_size_from_trials_is_checked_at_each_call(kit, use):
    crop = on_the_host(kit, lambda x: x[:64])

    def model(x):
        return use(x, crop(x))

    traced = crossfx.trace(model, kit.ones(8), intercept=[crop], dynamic=N)
    converters = {crop: lambda call: relax.op.strided_slice(call.args[0], [0], [0], [64])}
    for run in (traced.module(), runner(traced, "compiled", converters=converters)):
        assert_runs_like(run, model, kit.randn(50))
        with pytest.raises(CrossfxError, match="for this input"):
            run(kit.ones(100))


def test_a_size_that_no_trial_changes_is_checked_too(kit):
    small = on_the_host(kit, lambda x: x[x < 1e6])

    def model(x):
        return x / len(small(x))

    module = crossfx.trace(model, kit.ones(3), intercept=[small]).module()
    assert_runs_like(module, model, kit.randn(3))
    with pytest.raises(CrossfxError, match=r"returned \[\(2,\)\]"):
        module(kit.of(1.0, 1e7, 2.0))


def test_a_python_value_in_the_result(kit):
    count, is_huge = (
        on_the_host(kit, f) for f in (lambda x: int((x > 0).sum()), lambda x: bool(x.max() > 1e6))
    )
    with pytest.raises(CrossfxError, match="Python value that depends on the data"):
        crossfx.trace(lambda x: x * count(x), kit.ones(9), intercept=[count])
    with pytest.warns(crossfx.CrossfxWarning, match="takes for a constant"):
        traced = crossfx.trace(lambda x: -x if is_huge(x) else x, kit.ones(2), intercept=[is_huge])
    with pytest.raises(CrossfxError, match=r"returned \[True\]"):
        traced.module()(kit.of(1e7, 1.0))


def test_the_structure_of_a_result_is_checked(kit):
    def unless_negative(x):
        return None if x.numpy().max() < 0 else x * 2

    def pieces(x):
        return tuple(x.chunk(2 if x.numpy()[0] > 1e6 else 1))

    def fallback(x):
        return x if (y := unless_negative(x)) is None else y

    for model, call, unusual in [
        (fallback, unless_negative, -1.0),
        (lambda x: sum(piece.max() for piece in pieces(x)), pieces, 1e7),
    ]:
        module = crossfx.trace(model, kit.ones(2), intercept=[call]).module()
        assert_runs_like(module, model, kit.of(1.0, 2.0))
        with pytest.raises(CrossfxError, match="a call returned"):
            module(kit.of(unusual, unusual))


def same(x):
    return x


def first_two(x):
    return x[:2]


def twice(x):
    y = x + 1
    return y, y[:]


CONVERTERS = {
    same: lambda call: call.args[0],
    first_two: lambda call: relax.op.strided_slice(call.args[0], [0], [0], [2]),
    twice: lambda call: [relax.op.add(call.args[0], relax.const(1.0))] * 2,
}


def writes_to_the_result(call, x):
    y = x * 2
    call(y).add_(x[:1])
    return y


def writes_to_the_argument(call, x):
    y = x * 2
    result = call(y)
    y.add_(x)
    return result


def writes_to_one_result(call, x):
    first, second = call(x)
    first.add_(x)
    return second


def compiled_with(call, program, x):
    def model(x):
        return program(call, x)

    traced = crossfx.trace(model, x, intercept=[call])
    return model, runner(
        traced, "compiled", converters=CONVERTERS | {call: CONVERTERS.get(call, CONVERTERS[same])}
    )


@pytest.mark.parametrize("program", [writes_to_the_result, writes_to_the_argument])
def test_a_result_that_is_the_argument_is_followed(kit, program):
    model, compiled = compiled_with(same, program, kit.ones(3))
    assert_runs_like(compiled, model, kit.randn(3))


@pytest.mark.parametrize(
    ("call", "program"),
    [
        (first_two, writes_to_the_result),
        (first_two, writes_to_the_argument),
        (twice, writes_to_one_result),
        (lambda x: x if x.numpy().max() > 0 else -x, writes_to_the_result),
    ],
)
def test_any_other_alias_is_refused_once_it_matters(kit, call, program):
    with pytest.raises(CrossfxError, match="may or may not be a view"):
        compiled_with(call, program, kit.ones(3))


def test_a_write_that_nothing_else_sees_is_allowed(kit):
    model, compiled = compiled_with(first_two, lambda call, x: call(x * 2).add_(x[:2]), kit.ones(3))
    assert_runs_like(compiled, model, kit.randn(3))


def test_a_call_that_overwrites_and_returns_its_argument(kit):
    def increment(x):
        return x.add_(kit.ones(3))

    def model(x):
        y = x * 2
        return increment(y) * y

    converters = {increment: lambda call: relax.op.add(call.args[0], relax.const(1.0))}
    traced = crossfx.trace(model, kit.ones(3), intercept=[increment])
    assert_runs_like(runner(traced, "compiled", converters=converters), model, kit.randn(3))


class Scale:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, x):
        return x * float(x.numpy().size * self.factor)


class Rescale(Scale):
    def __call__(self, x):
        return super().__call__(x)


OBJECT_RULES = {
    "class": lambda scale: Scale,
    "name": lambda scale: "Scale",
    "path": lambda scale: "sca*",
    "itself": lambda scale: scale,
    "predicate": lambda scale: crossfx.where(lambda found, path: found is scale),
}


@pytest.mark.parametrize("rule", OBJECT_RULES)
def test_a_callable_object(kit, rule):
    scale = Rescale(2)
    model = model_of(kit, lambda self, x: self.scale(x + 1), scale=scale)
    traced = crossfx.trace(model, kit.ones(3), intercept=[OBJECT_RULES[rule](scale)])
    assert "Rescale" in traced.graph.tabular()
    assert_runs_like(traced.module(), model, kit.randn(3))
    if rule == "class":

        def convert(call):
            return relax.op.multiply(call.args[0], relax.const(3.0 * call.layer.factor))

        assert_runs_like(
            runner(traced, "compiled", converters={Scale: convert}), model, kit.randn(3)
        )
