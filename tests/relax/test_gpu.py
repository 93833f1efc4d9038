"""That CUDA code is generated. Where there is a GPU, that it is right too."""

import numpy as np
import pytest
import tvm

from crossfx.backends.relax import build
from crossfx.errors import CrossfxError
from crossfx.ir import ops
from crossfx.ir.canonical import reference
from tests.relax.routes import assert_same, graph_of, sample

CUDA = {"kind": "cuda", "arch": "sm_80"}


def network(image, filters, index):
    x = ops.conv(image, filters, strides=[1, 1], padding=[(1, 1)] * 2, dilations=[1, 1])
    pool = {"kernel": (2, 2), "strides": (2, 2), "padding": [(0, 0)] * 2, "dilations": (1, 1)}
    x = ops.flatten(ops.max_pool(ops.relu(x), **pool), 2)
    x = ops.layer_norm(ops.attention(x, x, x, scale=0.1), axes=[2], epsilon=1e-5)
    return [ops.index_select(x, index, axis=1), ops.argmax(x, axis=2)]


def sequential_kernels(image, filters, index):
    rows = ops.flatten(image, 0, 2)
    return [
        ops.sort(rows, axis=1),
        ops.cumsum(rows, axis=1),
        ops.cummax(rows, axis=0),
        ops.index_put(rows, (index,), ops.scalar(1, "float32"), combine="add"),
        index**index,
    ]


@pytest.fixture(params=[(network, 2), (network, "n"), (sequential_kernels, 2)], scope="module")
def built(request):
    model, batch = request.param
    arrays = [sample((2, 3, 8, 8)), sample((4, 3, 3, 3)) / 8, np.array([3, 0])]
    graph = graph_of(model, *arrays, shapes=[(batch, 3, 8, 8), (4, 3, 3, 3), (2,)])
    return graph, build(graph, target=CUDA), arrays


def test_cuda_source_is_generated(built):
    _, executable, _ = built
    kernels = executable._code.module._collect_from_import_tree(lambda m: m.kind == "cuda")
    assert "__global__" in "".join(module.inspect_source("cuda") for module in kernels)


@pytest.mark.skipif(tvm.cuda().exist, reason="there is a GPU")
def test_running_without_a_gpu_is_refused(built):
    _, executable, arrays = built
    with pytest.raises(CrossfxError, match="no such device"):
        executable.run(arrays)


@pytest.mark.skipif(not tvm.cuda().exist, reason="needs a CUDA GPU")
def test_cuda_matches_the_reference(built):
    graph, executable, arrays = built
    for actual, expected in zip(executable.run(arrays), reference.run(graph, arrays), strict=True):
        assert_same(actual, expected)
