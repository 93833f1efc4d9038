"""Models with constant weights, and a look at the kernels that they become."""

import os

import hypothesis
import torch

import crossfx
from crossfx.backends.relax import cpu
from crossfx.backends.relax.cpu import launch
from tests.support import oracle

# Each example is a compile. Raise this for a long hunt.
_EXAMPLES = int(os.environ.get("CROSSFX_TEST_EXAMPLES", 12))

few_examples = hypothesis.settings(
    max_examples=_EXAMPLES, phases=[hypothesis.Phase.explicit, hypothesis.Phase.generate]
)


def noise(*shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(sum(shape) + len(shape))
    return torch.randn(shape, generator=generator, dtype=dtype)


def kernels_of(model, *inputs, **options):
    graph = cpu.prepare(crossfx.trace(model, inputs, **options).canonical, cpu.host_target())
    return [node for node in graph.nodes if node.target is launch.kernel]


def kernel_names(model, *inputs, **options):
    return [node.kwargs["template"].name for node in kernels_of(model, *inputs, **options)]


def assert_compiles_right(model, *inputs):
    oracle.assert_matches_eager(model, *inputs, route="compiled")


def assert_right_at_all_sizes(model, axes, *shapes):
    """One compile, from the first of `shapes`, serves them all."""
    run = crossfx.compile(crossfx.trace(model, noise(*shapes[0]), dynamic={0: axes}))
    for shape in shapes:
        oracle.assert_runs_like(run, model, noise(*shape))
