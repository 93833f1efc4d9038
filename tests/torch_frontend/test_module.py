"""`Traced.module()`, and graphs that come from torch.fx and torch.export."""

import io

import pytest
import torch
import torch.nn.functional as F
from torch import fx, nn

import crossfx
from tests.support.oracle import assert_runs_like, runner
from tests.torch_frontend.test_tracing import Classifier, calls

IMAGES = torch.randn(2, 1, 4, 4)


def test_module_takes_other_shapes_only_if_the_trace_holds_for_them():
    def model(x):
        return sum(x.unbind()).view(x.shape[1] // 2, -1) * (2 if x.shape[1] > 4 else 1)

    module = crossfx.trace(model, torch.ones(2, 2)).module()
    assert_runs_like(module, model, torch.randn(2, 4))
    for shape in ((3, 2), (2, 6)):
        with pytest.raises(crossfx.CrossfxError, match=r"float32\[2, 2\] was traced"):
            module(torch.ones(shape))


def test_module_is_a_graph_module_that_can_be_saved():
    model, file = Classifier().eval(), io.BytesIO()
    module = crossfx.trace(model, IMAGES).module()
    torch.save(module, file)
    file.seek(0)
    assert isinstance(module, fx.GraphModule)
    assert_runs_like(torch.load(file, weights_only=False), model, IMAGES)


class KeepClassifiers(fx.Tracer):
    def is_leaf_module(self, module, path):
        return isinstance(module, Classifier)


@pytest.mark.parametrize("tracer", [fx.Tracer, KeepClassifiers])
@pytest.mark.parametrize("inputs", [None, IMAGES])
def test_graph_module_is_kept_node_for_node(tracer, inputs):
    model = nn.Sequential(Classifier(), nn.ReLU()).eval()
    module = fx.GraphModule(model, tracer().trace(model))
    traced = crossfx.trace(module, inputs)
    assert calls(traced) == [(node.op, node.target) for node in module.graph.nodes]
    assert [node.name for node in traced.graph.nodes] == [node.name for node in module.graph.nodes]
    assert_runs_like(traced.module(), model, IMAGES)
    if inputs is not None:
        assert traced.graph.nodes[-2].spec.shape == (2, 3)
        assert_runs_like(runner(traced, "reference"), model, IMAGES)


def test_graph_module_with_a_default_argument():
    module = fx.symbolic_trace(lambda x, factor=2: x * factor)
    traced = crossfx.trace(module, IMAGES)
    assert_runs_like(runner(traced, "reference"), module, IMAGES)
    assert_runs_like(traced.module(), module, IMAGES)


class Exportable(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(1, 4, 1), nn.BatchNorm2d(4), nn.MaxPool2d(2))
        self.norm = nn.LayerNorm(2)

    def forward(self, images, *, extras):
        y = self.norm(self.body(images))
        y[:, 0] += extras["shift"]
        return {"attended": F.scaled_dot_product_attention(y, y, y), "mean": y.mean(0)}


@pytest.mark.parametrize("decompose", [False, True])
def test_exported_program(decompose):
    model, extras = Exportable().eval(), {"shift": torch.randn(2)}
    program = torch.export.export(model, (IMAGES,), {"extras": extras})
    traced = crossfx.trace(program.run_decompositions() if decompose else program)
    assert "body.0" in {node.module_path for node in traced.graph.nodes}
    for run in (traced.module(), runner(traced, "reference")):
        assert_runs_like(run, model, torch.randn(2, 1, 4, 4), extras=extras)


def test_exported_program_holds_only_for_its_shapes():
    model = Classifier().eval()
    with pytest.raises(crossfx.CrossfxError, match="exported for float32"):
        crossfx.trace(torch.export.export(model, (IMAGES,)), IMAGES[:1])
    batch = torch.export.Dim("batch", max=8)
    program = torch.export.export(model, (IMAGES,), dynamic_shapes=({0: batch},))
    run = runner(crossfx.trace(program), "reference")
    assert_runs_like(run, model, torch.randn(5, 1, 4, 4))
    with pytest.raises(crossfx.CrossfxError, match="<= 8"):
        run(torch.ones(9, 1, 4, 4))
