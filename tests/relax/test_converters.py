import numpy as np
import pytest
import torch
from tvm import relax, te

import crossfx
from tests.support.oracle import assert_runs_like

R = relax.op
X = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))


class Scale(torch.nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, x, shift=0.0):
        return x * self.factor + shift


class Negate(Scale):
    def forward(self, x):
        return -x


class Halves(torch.nn.Module):
    def forward(self, x):
        return {"parts": (x[:, :2], x[:, 2:]), "note": None}


class Model(torch.nn.Module):
    def __init__(self, inner, after=torch.exp, **keywords):
        super().__init__()
        self.inner, self.after, self.keywords = inner, after, keywords

    def forward(self, x):
        return self.after(self.inner(x + 1, **self.keywords))


def square(x):
    return x * x


def scale(call):
    scaled = call.emit(R.multiply(call.args[0], relax.const(call.layer.factor, "float32")))
    return R.add(scaled, relax.const(call.kwargs.get("shift", 0.0), call.spec.dtype))


def compiled(model, converters, **options):
    return crossfx.compile(
        crossfx.trace(model, X, intercept="inner", **options), converters=converters
    )


@pytest.mark.parametrize("key", [Scale, "Scale", torch.nn.Module])
def test_a_converter_sees_the_layer_its_arguments_and_its_spec(key):
    model = Model(Scale(3.0), shift=0.5)
    assert_runs_like(compiled(model, {key: scale}), model, X / 2)


def test_the_most_derived_class_wins():
    model = Model(Negate(3.0))
    converters = {Scale: scale, "Negate": lambda call: R.negative(call.args[0])}
    assert_runs_like(compiled(model, converters), model, X / 2)


def test_another_class_of_the_same_name_is_not_a_match():
    namesake = type("Scale", (torch.nn.Module,), {"__module__": Scale.__module__})
    with pytest.raises(crossfx.CrossfxError, match="no converter"):
        compiled(Model(Scale(3.0)), {namesake: scale})


def test_a_function_converted_to_a_kernel_of_the_users_own():
    def model(x):
        return square(x + 1) - 2

    def kernel(x):
        return te.compute(x.shape, lambda *i: x(*i) * x(*i))

    converters = {square: lambda call: relax.BlockBuilder.current().call_te(kernel, call.args[0])}
    traced = crossfx.trace(model, X, intercept=[square])
    assert_runs_like(crossfx.compile(traced, converters=converters), model, X / 2)


def test_nested_results():
    model = Model(Halves(), after=lambda result: result["parts"][1] - result["parts"][0])
    converters = {Halves: lambda call: {"parts": R.split(call.args[0], 2, axis=1)}}
    assert_runs_like(compiled(model, converters), model, X / 2)


def test_sizes_that_vary():
    model = Model(Scale(3.0))
    run = compiled(model, {Scale: scale}, dynamic={0: {0: "batch"}})
    assert_runs_like(run, model, X[:1])


def test_every_missing_converter_is_listed_with_its_place():
    model = torch.nn.Sequential(Scale(2.0), Negate(1.0))
    with pytest.raises(crossfx.CrossfxError) as error:
        crossfx.to_relax(crossfx.trace(Model(model), X, intercept=[Scale]))
    for part in ("2 operations", "Scale", "Negate", "inner.0", "inner.1", "converters="):
        assert part in str(error.value)


def zeros_like_the_input(call):
    return R.zeros_like(call.args[0])


def test_another_shape_is_a_warning_when_it_is_only_returned():
    model = Model(torch.nn.Linear(4, 5), after=lambda y: y)
    with pytest.warns(crossfx.CrossfxWarning, match=r"(?s)float32\[3, 5\].*inner"):
        run = compiled(model, {"Linear": zeros_like_the_input})
    np.testing.assert_array_equal(run(X), np.zeros((3, 4)))


@pytest.mark.parametrize(
    ("converter", "complaint"),
    [
        (zeros_like_the_input, "later operations rely on that"),
        (lambda call: R.zeros((3, 5), "float64"), "later operations rely on that"),
        (lambda call: None, "returned NoneType"),
        (lambda call: call.layer.typo, "failed with AttributeError"),
        (lambda call: R.matmul(call.args[0], call.args[0]), "failed with"),
    ],
)
def test_a_faulty_converter_is_named_with_its_place(converter, complaint, capfd):
    with pytest.raises(crossfx.CrossfxError, match=f"(?s)Linear .*{complaint}.*in inner"):
        compiled(Model(torch.nn.Linear(4, 5)), {"Linear": converter})
    assert capfd.readouterr().err == ""


def test_a_shape_that_turns_out_wrong_at_run_time():
    def first_three_rows(call):
        return R.zeros((3, 4), "float32")

    run = compiled(Model(Scale(0.0)), {Scale: first_three_rows}, dynamic={0: {0: "batch"}})
    np.testing.assert_array_equal(run(X), np.ones((3, 4)))
    with pytest.raises(crossfx.CrossfxError, match="converter"):
        run(torch.ones(90, 4))


@pytest.mark.parametrize("converters", [[scale], {3: scale}, {Scale: "scale"}])
def test_converters_of_the_wrong_kind(converters):
    with pytest.raises(crossfx.CrossfxError, match=r"must be|names no layer"):
        compiled(Model(Scale(3.0)), converters)
