import ast
import inspect
import re
import textwrap
from pathlib import Path

import paddle
import pytest

import crossfx
from crossfx.frontends.paddle.rules import FUNCTIONS, KERNELS, METHODS
from tests.paddle_frontend.edge_cases import CASES, FAMILIES
from tests.paddle_frontend.tensors import of, rand
from tests.support.oracle import assert_matches_eager, assert_runs_like, runner


@pytest.mark.parametrize("name", CASES)
def test_matches_eager(name):
    assert_matches_eager(*CASES[name], route="reference")


@pytest.mark.parametrize("family", FAMILIES)
def test_the_first_of_each_family_matches_eager_when_compiled(family):
    assert_matches_eager(*next(iter(FAMILIES[family].values())), route="compiled")


def test_every_argument_of_a_rule_is_used_or_marked_as_having_no_effect():
    for rule in (*KERNELS.values(), *METHODS.values(), *FUNCTIONS.values()):
        if rule.function.__name__ != "<lambda>":
            tree = ast.parse(textwrap.dedent(inspect.getsource(rule.function)))
            used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
            named = {name for name in rule.signature.parameters if not name.startswith("_")}
            assert named <= used, rule.function


def test_rules_take_their_arguments_in_the_order_of_the_kernels():
    header = Path(paddle.sysconfig.get_include(), "paddle/phi/api/include/api.h").read_text()
    declared = dict(re.findall(r"PADDLE_API .*? (\w+)\((.*)\);", header))
    checked = KERNELS.keys() & declared.keys()
    assert len(checked) > 200
    for name in checked:
        theirs = re.findall(r"(\w+)(?= =|,|$)", re.sub(r"\{.*?\}|<.*?>", "", declared[name]))
        ours = [own.strip("_") for own in KERNELS[name].signature.parameters]
        shared = [argument for argument in theirs if argument in ours]
        assert shared == [argument for argument in ours if argument in theirs], name


def test_gather_out_of_range_raises_at_run_time():
    run = runner(crossfx.trace(paddle.gather, (rand(3, 2), of(0))), "reference")
    with pytest.raises(crossfx.CrossfxError, match="index is outside"):
        run(rand(3, 2), of(-4))


@pytest.mark.parametrize("exclusive", [True, False])
def test_a_pool_in_ceil_mode_takes_a_varying_size_below_its_window(exclusive):
    pool = paddle.nn.AvgPool2D(2, 2, ceil_mode=True, exclusive=exclusive)
    traced = crossfx.trace(pool, paddle.randn([1, 2, 6, 5]), dynamic={0: {2: "height"}})
    for height in (1, 2, 7):
        assert_runs_like(runner(traced, "reference"), pool, paddle.randn([1, 2, height, 5]))
