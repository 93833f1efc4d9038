import operator

import numpy as np
import pytest
from hypothesis import given, strategies as st

from crossfx import CrossfxError, Graph, TensorSpec
from crossfx.ir import ops
from crossfx.ir.graph import subgraphs
from crossfx.ir.proxy import Proxy
from crossfx.ir.written.interpreter import GraphWalker
from tests.core.support import build


def record(function, count=1):
    graph = Graph()
    result = function(*(Proxy(graph.placeholder(name)) for name in "xyz"[:count]))
    graph.output(result.node)
    graph.lint()
    return graph


def run(graph, *inputs):
    return GraphWalker(fetch=None).run(graph, inputs)


def every_operator(x, y):
    z = (2 - x) * y + x // 2 % 3 - (-y) ** 2 + abs(x @ y) + (np.array([1, 2, 3]) + x)
    z += (1 << y) ^ (x >> 1) | (~x & 5)
    alias = z
    z *= 2
    z[0] = 7
    return alias + (x < y) * 1 + (x == y) * 2 + 6 / y


def test_proxies_record_pythons_operators():
    x, y = np.array([4, 1, 2]), np.array([1, 3, 2])
    graph = record(every_operator, 2)
    assert not graph.eliminate_dead_code()
    np.testing.assert_array_equal(run(graph, x, y), every_operator(x, y))


@pytest.mark.parametrize("use", [bool, int, float, list, np.asarray, range])
def test_a_proxy_refuses_to_be_data(use):
    with pytest.raises(CrossfxError, match=r"(?s)needs the data of `x`.*test_graph\.py"):
        use(Proxy(Graph().placeholder("x")))


def test_a_node_can_be_put_between_another_and_its_users():
    graph = record(lambda x: (x + 1) * 2)
    add = graph.nodes[1]
    with graph.inserting_after(add):
        negated = graph.call_function(operator.neg, (add,))
        graph.call_function(abs, (negated,))
    add.replace_all_uses_with(negated)
    assert graph.eliminate_dead_code()
    graph.lint()
    assert [node.name for node in graph.nodes] == ["x", "add", "neg", "mul", "output"]
    assert list(add.users) == [negated]
    assert run(graph, 3) == -8


def test_bad_edits_are_refused_with_the_remedy():
    graph = record(lambda x: (x + 1) * 2)
    x, add, mul, _ = graph.nodes
    with pytest.raises(CrossfxError, match=r"still used by mul.*replace_all_uses_with"):
        graph.erase_node(add)
    with pytest.raises(CrossfxError, match="not a node of this graph"):
        Graph().inserting_after(add)
    add.args = (mul, 1)
    with pytest.raises(CrossfxError, match="uses mul before it is defined"):
        graph.lint()
    add.args = (record(lambda x: x + 1).nodes[0], 1)
    with pytest.raises(CrossfxError, match="not in this graph"):
        graph.lint()
    assert not x.users


def test_a_canonical_graph_is_immutable():
    graph = build(ops.relu, TensorSpec((2,)))
    relu = graph.nodes[1]
    edits = [
        lambda: graph.call_function(abs, (relu,)),
        lambda: setattr(relu, "args", ()),
        lambda: setattr(relu, "target", abs),
    ]
    for edit in edits:
        with pytest.raises(CrossfxError, match="immutable"):
            edit()
    graph.lint()


def test_tables_show_fx_columns_and_no_addresses():
    graph = Graph()
    x = graph.placeholder("x")
    graph.output(graph.call_function(lambda x, key: x, (x,), {"key": object()}))
    assert graph.tabular().split()[:5] == ["opcode", "name", "target", "args", "kwargs"]
    assert "shape" not in graph.tabular()
    assert "0x" not in graph.tabular("all")
    x.spec = TensorSpec(("batch", 3), "int64")
    assert graph.tabular().splitlines()[2].split()[-3:] == ["(batch,", "3)", "int64"]
    with pytest.raises(CrossfxError, match="Choose from"):
        graph.tabular(["colour"])


@st.composite
def programs(draw):
    graph = Graph()
    values = [graph.placeholder("x"), graph.placeholder("y")]
    for _ in range(draw(st.integers(1, 8))):
        function = draw(st.sampled_from([operator.add, operator.sub, operator.mul]))
        values.append(
            graph.call_function(
                function, draw(st.lists(st.sampled_from(values), min_size=2, max_size=2))
            )
        )
    graph.output(tuple(draw(st.lists(st.sampled_from(values), min_size=1, max_size=3))))
    return graph


@given(programs(), st.data())
def test_outlining_and_inlining_change_nothing(graph, data):
    before, expected = graph.tabular(), run(graph, 3, 5)
    calls, inner = [], graph
    for _ in range(2):
        body = [node for node in inner.nodes if node.op == "call_function"]
        start = data.draw(st.integers(0, len(body) - 1))
        calls.append(inner.outline(body[start : data.draw(st.integers(start + 1, len(body)))]))
        (inner,) = subgraphs(calls[-1]).values()
        graph.lint()
        assert run(graph, 3, 5) == run(graph.copy(), 3, 5) == expected
    assert "\n    call_function" in graph.tabular()
    for call in data.draw(st.permutations(calls)):
        call.graph.inline(call)
        graph.lint()
    assert graph.tabular() == before


def test_outlining_needs_a_run():
    graph = record(lambda x: (x + 1) * 2 - 3)
    with pytest.raises(CrossfxError, match="consecutive"):
        graph.outline([graph.nodes[1], graph.nodes[3]])


def test_long_graphs_hit_no_recursion_limit():
    graph = Graph()
    node = graph.placeholder("x")
    for _ in range(50_000):
        node = graph.call_function(operator.add, (node, 1))
    graph.output(node)
    graph.lint()
    assert run(graph.copy(), 0) == 50_000
