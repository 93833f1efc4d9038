"""Runs canonical ops through each route to machine code, beside the NumPy reference."""

import ml_dtypes
import numpy as np
import tvm
from tvm import relax

from crossfx.backends.relax import build, tensors, to_relax
from crossfx.backends.relax.lowering import lower
from crossfx.backends.relax.rules.elementwise import FUSION_SAFE
from crossfx.ir import dims, dtypes
from crossfx.ir.canonical import reference
from crossfx.ir.canonical.builder import Builder
from crossfx.ir.specs import TensorSpec

ROUTES = ("stock", "tuned")
# LLVM's optimiser is most of a test's time, and the stock route is not what it is tested on.
QUICK_LLVM = {"kind": "llvm", "opt-level": 1}


def graph_of(function, *arrays, shapes=None):
    """`shapes` may name the sizes that vary, with `arrays` as the examples."""
    shapes = shapes or [array.shape for array in arrays]
    examples = {
        name: size
        for shape, array in zip(shapes, arrays, strict=True)
        for name, size in zip(shape, array.shape, strict=True)
        if isinstance(name, str)
    }
    with Builder(dims.ShapeEnv(examples)) as builder:
        specs = [TensorSpec(s, array.dtype) for s, array in zip(shapes, arrays, strict=True)]
        return builder.finish(function(*(builder.input("x", spec) for spec in specs)))


def run_module(module, pipeline="default"):
    """A function from arrays to a list of arrays, built by TVM alone."""
    assert relax.analysis.check_well_formed(module)
    with tvm.transform.PassContext(config={"tirx.disable_assert": True}):
        executable = tvm.compile(module, tvm.target.Target(QUICK_LLVM), relax_pipeline=pipeline)
    main = relax.VirtualMachine(executable, tvm.cpu())["main"]

    def run(arrays):
        result = main(*(tensors.copy(array) for array in arrays))
        return [y.numpy() for y in ([result] if isinstance(result, tvm.runtime.Tensor) else result)]

    return run


def runner(graph, route):
    if route == "tuned":
        return build(graph, threads=1).run
    if route == "stock":
        return run_module(to_relax(graph))
    # "fused" is what a GPU gets, less its schedules.
    passes = relax.transform
    fuse = [passes.LegalizeOps(), passes.AnnotateTIROpPattern(), passes.FuseOps(), passes.FuseTIR()]
    return run_module(tvm.transform.Sequential(fuse)(lower(graph, rules=[FUSION_SAFE]).module))


def assert_right(function, *arrays, route, shapes=None, others=()):
    """`function` gives the reference's results on `arrays`, and on each tuple in `others`."""
    graph = graph_of(function, *arrays, shapes=shapes)
    run = runner(graph, route)
    for inputs in (arrays, *others):
        results = zip(graph.outputs, run(inputs), reference.run(graph, inputs), strict=True)
        for node, actual, expected in results:
            assert_same(actual, expected, f"{node} = {node.target}{node.arguments}")


def assert_same(actual, expected, message=""):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), message
    if expected.dtype.name not in dtypes.FLOATS:
        np.testing.assert_array_equal(actual, expected, err_msg=message)
        return
    limits = ml_dtypes.finfo(expected.dtype)
    ulps = 1 if expected.dtype.name in dtypes.HALVES else 32
    actual, expected = actual.astype("float64"), expected.astype("float64")
    tolerance = ulps * float(limits.eps)
    # Sums that cancel are as exact as their terms, which are of the order of 1.
    np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=message)


def sample(shape, dtype="float32", seed=0):
    generator = np.random.default_rng([seed, *shape])
    if dtype in dtypes.FLOATS:
        return generator.standard_normal(shape).astype(dtypes.to_numpy(dtype))
    if dtype == "bool":
        return np.asarray(generator.random(shape) < 0.5)
    return np.asarray(generator.integers(-5, 6, shape)).astype(dtype)


def edge_values(dtype):
    """A vector of the values at which operations on `dtype` tend to go wrong."""
    if dtype == "bool":
        return np.array([False, True])
    if dtype in dtypes.FLOATS:
        sizes = [0, 1e-4, 0.5, 1, 1.5, 2.5, 3, 20, 300.7, np.inf]
        return np.array([*sizes, *(-float(s) for s in sizes), np.nan]).astype(
            dtypes.to_numpy(dtype)
        )
    limits = np.iinfo(dtype)
    small = np.array([0, 1, 2, 3, 7, limits.bits - 1, limits.bits, 100, -1, -2, -7]).astype(dtype)
    return np.concatenate([small, np.array([limits.min, limits.max], dtype)])
