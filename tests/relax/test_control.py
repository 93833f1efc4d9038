import numpy as np
import pytest

from crossfx.backends.relax import build, to_relax
from crossfx.errors import InputError
from crossfx.ir import ops
from crossfx.ir.canonical.builder import Builder
from crossfx.ir.source import Origin, Source
from tests.relax.routes import ROUTES, assert_right, graph_of, run_module, runner, sample

TABLE = sample((4, 3))
ERRORS = {"stock": AssertionError, "tuned": InputError}


def look_up(table, index):
    with Builder.current().at(Origin("look_up", "tokens", Source("model.py", 7, "y = f({x})"))):
        return ops.embedding(table, index)


@pytest.mark.parametrize("route", ROUTES)
def test_a_failed_check_raises_with_its_place_and_the_next_run_works(route):
    run = runner(graph_of(look_up, TABLE, np.array([0, 1])), route)
    for bad in (4, -1, 10**9, -(2**63)):
        with pytest.raises(ERRORS[route], match=r"(?s)outside \[0, 4\).*tokens.*model.py:7"):
            run([TABLE, np.array([0, bad])])
    np.testing.assert_array_equal(run([TABLE, np.array([3, 0])])[0], TABLE[[3, 0]])


@pytest.mark.parametrize("route", ROUTES)
def test_a_check_holds_even_if_the_result_is_empty(route):
    arrays = [sample((4, 0)), np.array([9])]
    with pytest.raises(ERRORS[route], match="outside"):
        runner(graph_of(look_up, *arrays), route)(arrays)


def nested_branches(x, flag):
    def inner():
        return ops.branch(ops.max(x) > 1, lambda: [x * 2, x], lambda: [x - 1, -x])

    first, second = ops.branch(flag, inner, lambda: [ops.exp(x), x + ops.constant(TABLE[0])])
    return first + ops.sum(second), second


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("rows", [4, "rows"])
def test_nested_branches(rows, route):
    x = sample((4 if rows == 4 else 9, 3))
    others = [(x * scale, np.array(flag)) for scale in (1e-3, 9) for flag in (True, False)]
    shapes = [(rows, 3), ()]
    assert_right(nested_branches, TABLE, np.array(True), route=route, shapes=shapes, others=others)


def test_a_branch_is_a_relax_if():
    module = to_relax(graph_of(nested_branches, TABLE, np.array(True)))
    assert module.script().count("else:") == 2


def test_arms_whose_sizes_agree_by_a_guard():
    def choose(x, y, flag):
        return ops.branch(flag, lambda: x + 1, lambda: y * 2)

    others = [(sample((2,)), sample((2,), seed=1), np.array(flag)) for flag in (True, False)]
    shapes = [("a",), ("b",), ()]
    arrays = sample((3,)), sample((3,)), np.array(True)
    assert_right(choose, *arrays, route="stock", shapes=shapes, others=others)


def guarded_look_up(table, index, flag):
    return ops.branch(flag, lambda: look_up(table, index), lambda: ops.select(table, 0, 0))


@pytest.mark.parametrize("route", ROUTES)
def test_only_the_arm_that_runs_is_checked(route):
    run = runner(graph_of(guarded_look_up, TABLE, np.array(0), np.array(True)), route)
    np.testing.assert_array_equal(run([TABLE, np.array(9), np.array(False)])[0], TABLE[0])
    with pytest.raises(ERRORS[route], match="outside"):
        run([TABLE, np.array(9), np.array(True)])


def test_the_profile_follows_the_arm_that_runs():
    def choose(x, flag):
        def arm(name):
            with Builder.current().at(Origin(name)):
                return ops.exp(x)

        return ops.branch(flag, lambda: arm("then"), lambda: arm("otherwise"))

    executable = build(graph_of(choose, TABLE, np.array(True)))
    for flag, name in ((True, "then"), (False, "otherwise")):
        (time,) = executable.profile([TABLE, np.array(flag)])
        assert time.origins == (Origin(name),)
        assert time.seconds > 0


def test_a_module_with_no_checks_is_pure():
    module = to_relax(graph_of(ops.exp, TABLE))
    assert module["main"].is_pure
    np.testing.assert_allclose(run_module(module)([TABLE])[0], np.exp(TABLE), rtol=1e-6)
