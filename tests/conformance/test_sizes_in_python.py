"""Python code over sizes that vary: whatever a model does with one is right, or refused."""

import contextlib
import json
import logging
import math

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings, strategies as st

import crossfx
from tests.support.oracle import assert_runs_like, runner

AXES = {0: {0: "n", 1: "m"}}

UNARY = (
    *("-{}", "abs({})", "int({})", "float({})", "round({})", "math.floor({})", "math.ceil({})"),
    *("math.sqrt(abs({}))", "math.log(abs({}) + 1)", "np.floor({})", "int(np.int64(2) * {})"),
    *("({} ** 2)", "(int({}) >> 1)", "int({}).bit_length()", "divmod({}, 3)[1]", "round({}, 1)"),
    *("len(str({}))", "len(format({}))", "len('%d' % {})", "len(range(int({}) % 9))"),
    *("{{4: 3, 2: 5}}.get({}, 1)", "{{'4': 3}}.get(repr({}), 1)", "({} in (2, 3, 4))", "(not {})"),
    *("[5, 6, 7][int({}) % 3]", "isinstance({}, int)", "(type({}) is float)", "np.prod([{}, 2])"),
    *("len(x[:int({})])", "len(x[int({}):])", "x[:, :int({})].shape[1]"),
    *("caught(lambda: x.reshape([int({}), -1]).shape[1])", "caught(lambda: x[int({})].ndim)"),
)
BINARY = (
    *(f"({{}} {operator} {{}})" for operator in ("+", "-", "*", "<", ">=", "==", "and", "or")),
    *(f"caught(lambda: {{}} {operator} {{}})" for operator in ("/", "//", "%")),
    *("min({}, {})", "max({}, {})", "sorted([{}, {}])[0]", "({} if n > 2 else {})"),
    "(x.shape == ({}, {}))",
)
expressions = st.recursive(
    st.sampled_from(["n", "m", "n", "m", "len(x)", "1", "3", "4", "0.5", "0.3", "(1 / 512)"]),
    lambda inner: (
        st.builds(str.format, st.sampled_from(UNARY), inner)
        | st.builds(str.format, st.sampled_from(BINARY), inner, inner)
    ),
    max_leaves=4,
)
USES = ("x * float({})", "x[: int({})]", "x if {} > 2 else -x", "x[1:] + int({})")


def caught(compute):
    try:
        return compute()
    except Exception:
        return 7


def model_from(body):
    namespace = {"math": math, "np": np, "caught": caught}
    exec(compile(f"def model(x):\n n, m = x.shape\n return {body}", "model.py", "exec"), namespace)
    return namespace["model"]


@settings(
    max_examples=20,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.builds(str.format, st.sampled_from(USES), expressions), st.sampled_from([(4, 3), (2, 6)]))
def test_random_python_is_right_or_refused(kit, body, example):
    model = model_from(body)
    try:
        traced = crossfx.trace(model, kit.ones(*example), dynamic=AXES)
    except crossfx.CrossfxError:
        assert "caught" in body, "only an error that the model catches may end a trace"
        return
    for run in (runner(traced, "reference"), traced.module()):
        assert_runs_like(run, model, kit.randn(*example))
        for shape in [(1, 1), (3, 4), (4, 2), (12, 3), (2, 7)]:
            with contextlib.suppress(crossfx.CrossfxError):
                assert_runs_like(run, model, kit.randn(*shape))


@pytest.mark.parametrize(
    "half",
    [
        lambda n: math.floor(n * 0.5 + 0.5),
        lambda n: math.floor(n * (1 / 512)),
        lambda n: int(n / 3),
    ],
)
def test_exact_roundings_stay_symbolic(kit, half):
    def model(x):
        return x[: half(x.shape[0])]

    run = runner(crossfx.trace(model, kit.ones(1024), dynamic={0: {0: "n"}}), "reference")
    assert_runs_like(run, model, kit.randn(1537))


def test_a_size_in_a_message_stays_symbolic(kit, capsys):
    def model(x):
        n = x.shape[0]
        print(x.shape, f"{n:>3}")
        logging.getLogger(__name__).warning("%s rows", n)
        assert n >= 0, f"{n} rows"
        return x * n

    run = runner(crossfx.trace(model, kit.ones(4, 2), dynamic=AXES), "reference")
    assert "Size([n, m])" in capsys.readouterr().out
    assert_runs_like(run, model, kit.randn(3, 5))


@pytest.mark.parametrize(
    "key",
    [
        str,
        lambda n: f"rows {n}",
        "{}".format,
        lambda n: str([n]),
        lambda n: (n, 1),
        lambda n: json.dumps(int(str(n))),
    ],
)
def test_a_size_in_a_key_is_guarded(kit, key):
    def model(x):
        return x * {key(4): 3.0}.get(key(x.shape[0]), 1.0)

    run = runner(crossfx.trace(model, kit.ones(4, 2), dynamic=AXES), "reference")
    assert_runs_like(run, model, kit.randn(4, 5))
    with pytest.raises(crossfx.CrossfxError, match="n == 4"):
        run(kit.ones(3, 2))


def test_a_shape_is_the_frameworks_own_class(kit):
    def model(x):
        shape = x.shape
        assert isinstance(shape, kit.lib.Size)
        assert shape[1:] == (4,) and (4,) == shape[1:] and shape[1:] != (5,)  # noqa: SIM300
        return x.reshape(shape[:1] + (2, 2)), x.reshape((2, 2) + shape[:1]) * shape.numel()  # noqa: RUF005

    run = runner(crossfx.trace(model, kit.ones(3, 4), dynamic={0: {0: "n"}}), "reference")
    assert_runs_like(run, model, kit.randn(3, 4))


@pytest.mark.parametrize(
    "read",
    [
        lambda kit, y: kit.F.pad(y, [0, 2], mode="replicate"),
        lambda kit, y: kit.F.pad(y, [0, 1], mode="circular"),
        lambda kit, y: kit.F.interpolate(y[None], size=[2, 3]),
        lambda kit, y: kit.F.interpolate(y[None], size=[2, 3], mode="bilinear"),
        lambda kit, y: kit.F.adaptive_avg_pool1d(y, 2),
        lambda kit, y: y[:, :, kit.of(0)],
    ],
)
def test_an_axis_that_became_empty_is_not_read(kit, read):
    traced = crossfx.trace(
        lambda x: read(kit, x[:, :, 1:]), kit.ones(1, 2, 6), dynamic={0: {2: "n"}}
    )
    with pytest.raises(crossfx.CrossfxError, match="holds only when"):
        runner(traced, "reference")(kit.ones(1, 2, 1))
