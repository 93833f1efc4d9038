"""Canonical graphs built by hand, without a frontend."""

import numpy as np

from crossfx.ir import nest
from crossfx.ir.canonical import reference
from crossfx.ir.canonical.builder import Builder
from crossfx.ir.dims import ShapeEnv
from crossfx.ir.specs import TensorSpec


def build(function, *specs, **examples):
    """The graph of `function` over Values. `examples` are the example sizes of the symbols."""
    with Builder(ShapeEnv(examples)) as builder:
        named = {f"x{index}": spec for index, spec in enumerate(specs)}
        graph = builder.finish(function(*builder.declare_inputs(named, len(specs)).values()))
    graph.lint()
    return graph


def evaluate(function, *arrays):
    graph = build(function, *(TensorSpec(array.shape, array.dtype) for array in arrays))
    outputs = reference.run(graph, [np.asarray(array) for array in arrays])
    return nest.fill(graph.result, outputs, type(graph.output_node))
