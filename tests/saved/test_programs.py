"""Programs from `paddle.jit.save`, as models like any other."""

import functools
import re

import numpy as np
import paddle
import pytest
from paddle import nn

import crossfx
from crossfx import CrossfxError, TensorSpec
from crossfx.frontends.paddle.saved import static_ops
from crossfx.ir import ops
from tests.saved import control_flow
from tests.support import oracle
from tests.support.saving import predictor, save


class Stage(nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2D(4, 4, 3, padding=1), nn.BatchNorm2D(4)

    def forward(self, x):
        return x + nn.functional.relu(self.norm(self.conv(x)))


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.stem, self.stages = nn.Conv2D(3, 4, 3, 2), nn.Sequential(Stage(), Stage())
        self.head = nn.Linear(4, 5)

    def forward(self, image):
        features = self.stages(self.stem(image))
        rows = features.reshape([features.shape[0], 4, -1]).transpose([0, 2, 1])
        return self.head(rows), features.mean([2, 3])


pytestmark = pytest.mark.filterwarnings("error::crossfx.CrossfxWarning")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The eager model, and the folder to which a twin of it was saved with open sizes."""
    paddle.seed(0)
    folder, x = tmp_path_factory.mktemp("net"), paddle.randn([2, 3, 9, 9])
    model, twin = oracle.randomise_weights(Net(), x), Net()
    twin.set_state_dict(model.state_dict())
    save(twin, folder, x, varying=[(0, 2, 3)])
    return (model, folder)


def as_list(model):
    return lambda *inputs: list(model(*inputs))


def test_each_open_size_varies(saved):
    model, folder = saved
    traced = crossfx.load(folder)
    assert traced.graph.nodes[0].spec == TensorSpec(("batch", 3, "height", "width"))
    compiled, predict = crossfx.compile(traced), predictor(folder / "inference.json")
    for shape in [(1, 3, 3, 3), (3, 3, 12, 7)]:
        x = paddle.randn(shape)
        oracle.assert_runs_like(compiled, as_list(model), x)
        oracle.assert_runs_like(traced.module(), as_list(model), x)
        oracle.assert_same(compiled(x.numpy()), predict(x.numpy()))


def test_sizes_can_be_fixed_or_renamed(saved):
    model, folder = saved
    x = paddle.randn([2, 3, 7, 8])
    traced = crossfx.load(folder, {"image": x}, dynamic={"image": {0: "n"}})
    assert traced.graph.nodes[0].spec == TensorSpec(("n", 3, 7, 8))
    oracle.assert_runs_like(oracle.runner(traced, "reference"), as_list(model), x[:1])
    for unfit in (TensorSpec((2, 4, 7, 8)), TensorSpec((2, 3, 7, 8), "float64")):
        with pytest.raises(CrossfxError, match=r"was saved for float32\[-1, 3, -1, -1\]"):
            crossfx.load(folder, unfit)


def test_layers_keep_their_paths_and_their_biases(saved):
    traced = crossfx.load(saved[1])
    # Paddle numbers the top-level layers through all the programs that a process saves.
    unnumbered = functools.partial(re.sub, r"^([A-Za-z]+)_\d+", r"\1")
    calls = {(unnumbered(node.module_path), node.target) for node in traced.canonical.nodes}
    assert calls >= {("Sequential.Stage_1.Conv2D", ops.conv), ("Linear", ops.linear)}
    assert not calls & {("Sequential.Stage_1.Conv2D", ops.add), ("Linear", ops.add)}
    roles = {unnumbered(name): w.role for name, w in traced.canonical.weights.items()}
    assert roles["Sequential.Stage.BatchNorm2D.weight"] == "parameter"
    assert roles["Sequential.Stage.BatchNorm2D._variance"] == "buffer"
    assert "inference.json:" in traced.canonical.nodes[-2].place


def test_a_layer_can_be_intercepted_by_its_class(saved):
    model, folder = saved
    traced = crossfx.load(folder, intercept=["Stage"])
    whole = [node.target for node in traced.graph.nodes if node.intercepted]
    assert whole == ["Sequential.Stage", "Sequential.Stage_1"]
    oracle.assert_runs_like(traced.module(), as_list(model), paddle.randn([1, 3, 5, 6]))


def test_it_is_saved_again_as_a_graph(saved, tmp_path):
    model, folder = saved
    crossfx.load(folder).save(tmp_path / "graph.json")
    run = oracle.runner(crossfx.load(tmp_path / "graph.json"), "reference")
    oracle.assert_runs_like(run, as_list(model), paddle.randn([1, 3, 5, 6]))


def test_what_jit_load_returns_is_traced_before_and_after_it_has_run(saved):
    loaded, x = paddle.jit.load(str(saved[1] / "inference")), paddle.randn([2, 3, 5, 6])
    for _ in range(2):
        oracle.assert_faithful(loaded, x)
    assert crossfx.trace(loaded).graph.nodes[0].spec.shape[1:2] == (3,)


def test_a_loaded_layer_is_traced_inside_another_model(saved):
    class Classifier(nn.Layer):
        def __init__(self):
            super().__init__()
            self.backbone = paddle.jit.load(str(saved[1] / "inference"))

        def forward(self, x):
            return self.backbone(x * 2)[1].argmax(1), self.backbone(x)[0]

    oracle.assert_faithful(Classifier(), paddle.randn([2, 3, 5, 6]))


def test_a_hook_on_a_loaded_layer_is_traced(saved):
    loaded = paddle.jit.load(str(saved[1] / "inference"))
    loaded.register_forward_pre_hook(lambda layer, inputs: inputs[0] - 1)
    oracle.assert_faithful(loaded, paddle.randn([2, 3, 5, 6]))


def test_it_compares_with_its_source_and_shows_a_changed_weight(saved):
    (model, folder), x = saved, paddle.randn([2, 3, 9, 9])
    crossfx.compare(model, crossfx.load(folder), x, gradients=True).raise_if_different()
    other = Net()
    other.set_state_dict(model.state_dict())
    other.eval()
    other.stages[1].conv.bias.set_value(other.stages[1].conv.bias + 1)
    report = crossfx.compare(other, crossfx.load(folder), x)
    assert not report.ok
    assert "Stage_1.Conv2D" in str(report)
    crossfx.compare(other, crossfx.load(folder), x, weights="copy").raise_if_different()


def test_a_comparison_runs_the_file_in_paddle_itself(saved, monkeypatch):
    """If the program were misread, its trace and its `.module()` would agree with each other."""
    misread = lambda x, weight, bias: nn.functional.linear(x, weight, bias) * 2  # noqa: E731
    monkeypatch.setitem(static_ops.STATIC_OPS, "linear", misread)
    traced = crossfx.load(saved[1])
    assert not crossfx.compare(traced, traced.module(), paddle.randn([2, 3, 9, 9])).ok


def test_it_is_ported_with_its_classes(saved):
    ported = crossfx.port(crossfx.load(saved[1]), to="torch")
    assert ported.report.ok
    assert ported.source.count("class Stage(") == 1


def test_a_recurrent_layer_takes_any_length_and_has_gradients(tmp_path):
    class Tagger(nn.Layer):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(3, 4, 2, "bidirect", dropout=0.5)

        def forward(self, x):
            return self.lstm(x)[0]

    model, twin = oracle.randomise_weights(Tagger()), Tagger()
    twin.set_state_dict(model.state_dict())
    traced = crossfx.load(save(twin, tmp_path, paddle.ones([2, 5, 3]), varying=[(0, 1)]))
    crossfx.compare(model, traced, normal(3, 7, 3), gradients=True).raise_if_different()


def test_an_edit_reaches_the_comparison(saved):
    (model, folder), x = saved, paddle.randn([2, 3, 9, 9])
    traced = crossfx.load(folder)
    next(node for node in traced.graph.nodes if node.name == "relu").target = paddle.tanh
    assert not crossfx.compare(model, traced, x).ok


def check(function, folder, calls, varying=(), route="reference"):
    """Saved for the first call's shapes, and run on each against the function's own code."""
    path = save(
        control_flow.Function(function), folder, *map(paddle.to_tensor, calls[0]), varying=varying
    )
    return assert_runs_as(function, crossfx.load(path), calls, route)


def assert_runs_as(function, traced, calls, route="reference"):
    for run in (oracle.runner(traced, route), traced.module()):
        for call in calls:
            oracle.assert_runs_like(run, function, *map(paddle.to_tensor, call))
    return traced


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def test_sizes_that_must_agree_get_one_name(tmp_path):
    calls = [(normal(2, 3), normal(2, 3)), (normal(1, 5), normal(1, 5))]
    traced = check(lambda x, y: x * y, tmp_path, calls, [(0, 1), (0, 1)])
    assert {node.spec for node in traced.graph.placeholders} == {TensorSpec(("batch", "length"))}


def test_sizes_that_need_not_agree_keep_two(tmp_path):
    calls = [(normal(2, 3), normal(2, 3)), (normal(1, 3), normal(4, 3))]
    check(lambda x, y: x @ y.T, tmp_path, calls, [(0,), (0,)])


def test_an_example_is_found_for_a_model_that_takes_one_height(tmp_path):
    def recognise(x, y):
        return nn.functional.avg_pool2d(x, [32, 2]).squeeze(2).transpose([0, 2, 1]) * y

    calls = [(normal(2, 3, 32, 8), normal(3)), (normal(1, 3, 48, 20), normal(3))]
    check(recognise, tmp_path, calls, [(0, 2, 3)])


@pytest.mark.parametrize("paddle_version", [2, 3])
@pytest.mark.parametrize("function", control_flow.FUNCTIONS)
def test_control_flow_holds_for_other_data_and_sizes(function, paddle_version, tmp_path):
    row = abs(normal(3))
    calls = [(abs(normal(2, 3)), row), (-abs(normal(4, 3)), row), (-abs(normal(1, 3)), -row)]
    if paddle_version == 2:
        assert_runs_as(function, crossfx.load(control_flow.paddle_2_program(function)), calls)
    else:
        route = "compiled" if function.__name__.endswith("on_data") else "reference"
        check(function, tmp_path, calls, [(0,)], route)


def assign_first_in_a_loop(x, y):
    for _ in range(paddle.shape(x)[0]):
        last = x * y
        x, y = last + 1, -y
    return last


def test_a_value_that_a_loop_is_the_first_to_assign(tmp_path):
    calls = [(normal(2, 3), normal(3)), (normal(5, 3), normal(3)), (normal(1, 3), normal(3))]
    check(assign_first_in_a_loop, tmp_path, calls, [(0,)])


def arms_of_two_shapes(x, y):
    if x.shape[0] > 3:
        x = x[:3]
    return x * y


def test_arms_of_two_shapes_are_chosen_under_a_guard(tmp_path):
    calls = [(normal(2, 3), normal(3)), (normal(3, 3), normal(3))]
    traced = check(arms_of_two_shapes, tmp_path, calls, [(0,)])
    with pytest.raises(CrossfxError, match="holds only when"):
        oracle.runner(traced, "reference")(normal(5, 3), normal(3))


def write_to_an_input(x, y):
    x[0] = y
    return x.sum()


def test_a_write_to_an_input_reaches_the_caller(tmp_path):
    check(write_to_an_input, tmp_path, [(normal(2, 3), normal(3))])


def write_behind_a_detached_tensor(x, y):
    z = x * y
    detached = z.detach()
    z[0] = 5.0
    return [detached.sum(), z]


def test_a_detached_tensor_shares_its_memory(tmp_path):
    check(write_behind_a_detached_tensor, tmp_path, [(normal(2, 3), normal(3))])


class Counter(nn.Layer):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", paddle.zeros([1]))

    def forward(self, x):
        self.calls[0] = self.calls[0] + 1
        return x + self.calls


def test_a_program_that_keeps_state_is_refused(tmp_path):
    path = save(Counter(), tmp_path, paddle.ones([2]))
    with pytest.raises(CrossfxError, match="state"):
        crossfx.compile(crossfx.load(path))


def index_by_data(x, y):
    row = y.argmax() - 2
    z = x * 1
    z[row, 1:] = x[row][:2]
    return [z, x[:, row], x[(y > 0).astype("int64")]]


def test_an_index_that_depends_on_data(tmp_path):
    """Once saved, a write at the index -1 is lost. The program is the oracle, not its source."""
    calls = [(normal(4, 3), np.roll(np.float32([1, -1, -2]), shift)) for shift in range(3)]
    traced = check(index_by_data, tmp_path, calls[::2], [(0,)])
    predict = predictor(tmp_path / "inference.json")
    oracle.assert_same(oracle.runner(traced, "reference")(*calls[1]), predict(*calls[1]))


def test_a_result_that_is_not_as_the_file_states_is_a_warning(tmp_path):
    calls = [(normal(2, 3), normal(3))]
    path = save(
        control_flow.Function(lambda x, y: (x * y).T), tmp_path, *map(paddle.to_tensor, calls[0])
    )
    path.write_text(path.read_text().replace("[3,2]", "[3,7]"))
    with pytest.warns(
        crossfx.CrossfxWarning, match=r"float32\[3, 2\], where the file states float32\[3, 7\]"
    ):
        traced = crossfx.load(path)
    assert_runs_as(lambda x, y: (x * y).T, traced, calls)
