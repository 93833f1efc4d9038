"""Checks crossfx against the real framework, run eagerly on other inputs than were traced."""

import os
import warnings

import numpy as np

import crossfx
from crossfx.ir import dtypes, nest
from crossfx.ir.canonical import reference
from crossfx.runtime import frameworks
from crossfx.runtime.agreement import as_arrays, disagreements, relative_error
from crossfx.runtime.interface import Interface

ROUTES = ("reference", "compiled", "plain")


def default_route():
    """A sweep's --route option sets this."""
    return os.environ.get("CROSSFX_TEST_ROUTE", "compiled")


def runner(traced, route=None, **options):
    """A callable for the trace: by the NumPy reference, the tuned CPU path or plain Relax."""
    route = route or default_route()
    if route != "reference":
        # The caller checks the result itself. The sweeps of models look for false alarms as well.
        options.setdefault("check", False)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "the compiled model differs", crossfx.CrossfxWarning)
            return crossfx.compile(traced, target="llvm" if route == "plain" else None, **options)
    graph = traced.canonical
    graph.lint()
    interface = Interface.of(graph)

    def run(arrays):
        return [np.array(output) for output in reference.run(graph, arrays)]

    return lambda *args, **kwargs: interface.call(run, args, kwargs)


def map_tensors(function, value):
    """`value` with ``function(array)`` in place of each tensor, in that tensor's framework."""

    def convert(leaf):
        if not frameworks.is_tensor(leaf):
            return leaf
        array, framework = function(frameworks.to_numpy(leaf)), frameworks.of_tensor(leaf)
        return framework.from_numpy(array) if framework else array

    return nest.unpack(nest.map_leaves(convert, nest.pack(value, frameworks.is_tensor)))


def assert_same(actual, expected):
    """Equal in structure, shapes and dtypes, and in value within crossfx.agreement.TOLERANCES."""
    faults = disagreements(actual, expected)
    if faults:
        with np.printoptions(threshold=24, edgeitems=3):
            shown = f"got      {as_arrays(actual)}\nexpected {as_arrays(expected)}"
        raise AssertionError("\n".join([*faults, shown[:1500]]))


def assert_runs_like(run, model, *args, **kwargs):
    """`run` gives the model's eager result, and leaves its inputs as the model leaves them."""
    eager = frameworks.of_model(model, nest.leaves(nest.pack((args, kwargs), frameworks.is_tensor)))
    theirs, ours = (map_tensors(np.array, (args, kwargs)) for _ in range(2))
    expected = eager.runnable(model)(*theirs[0], **theirs[1])
    actual = run(*ours[0], **ours[1])
    assert_same(actual, expected)
    assert_same(ours, theirs)
    return actual


def assert_matches_eager(model, *args, route=None, intercept=(), dynamic=None, **kwargs):
    """Trace on tensors of ones, then match eager on the given inputs. Returns the trace."""
    decoys, keyword_decoys = map_tensors(np.ones_like, (args, kwargs))
    if args and kwargs:
        names = frameworks.of_model(model, args).signature(model).parameters
        decoys, keyword_decoys = (), {**dict(zip(names, decoys, strict=False)), **keyword_decoys}
    traced = crossfx.trace(model, keyword_decoys or decoys, intercept=intercept, dynamic=dynamic)
    assert_runs_like(runner(traced, route), model, *args, **kwargs)
    return traced


def assert_faithful(model, *args, **kwargs):
    """The canonical graph and the rebuilt module both do what the model does. Returns the trace."""
    traced = assert_matches_eager(model, *args, route="reference", **kwargs)
    assert_runs_like(traced.module(), model, *args, **kwargs)
    return traced


def assert_depends_on_input(model, *args):
    """Guards against a test that cannot fail: other inputs must give a clearly different result."""
    rng = np.random.default_rng(0)
    shuffled = map_tensors(lambda array: rng.permutation(array.ravel()).reshape(array.shape), args)
    eager = frameworks.of_model(model, args).runnable(model)
    first, second = (nest.leaves(as_arrays(eager(*call)), np.ndarray) for call in (args, shuffled))
    change = max(map(relative_error, second, first))
    assert change > 3e-3, f"other inputs move the results by only {change:.1e}"


def randomise_weights(model, *calibration, seed=0):
    """Make a fresh model's output depend on its input, and return it in eval mode.

    Parameters that start all but constant get noise. With `calibration` inputs, each BatchNorm
    takes its statistics from them, which keeps the activations of a deep network at a useful scale.
    """
    rng = np.random.default_rng(seed)
    framework = frameworks.of_model(model)
    for parameter in model.parameters():
        array = framework.to_numpy(parameter)
        if array.dtype.name in dtypes.FLOATS and array.size and np.ptp(array) < 1e-3:
            scale = 0.1 if array.ndim <= 1 else 0.05
            noise = scale * rng.standard_normal(array.shape)
            framework.assign(parameter, np.asarray(array + noise).astype(array.dtype))
    model.eval()
    if calibration:
        _calibrate(model, framework, calibration)
    return model


def _calibrate(model, framework, inputs):
    is_torch = framework.name == "torch"
    names = ("running_mean", "running_var") if is_torch else ("_mean", "_variance")

    def set_statistics(layer, args):
        x = framework.to_numpy(args[0])
        layout = getattr(layer, "_data_format", None) or getattr(layer, "_data_layout", "NC")
        mean, variance = (getattr(layer, name) for name in names)
        x = np.moveaxis(x, 1 if layout.startswith("NC") else -1, 0)
        x = x.reshape(len(x), -1).astype(np.float64)
        # Taking out much of the mean at every layer would amplify rounding errors, eager's too.
        centre = 0.1 * x.mean(1)
        # Few samples give a noisy variance; leaning on the layer's keeps it well conditioned.
        spread = np.square(x.T - centre).mean(0) + np.square(x).mean() + 1e-12
        for tensor, value in ((mean, centre), (variance, spread)):
            framework.assign(tensor, value.astype(framework.to_numpy(tensor).dtype))

    hooks = [
        layer.register_forward_pre_hook(set_statistics)
        for layer in (model.modules() if is_torch else model.sublayers())
        if getattr(layer, names[0], None) is not None
    ]
    framework.runnable(model)(*inputs)
    for hook in hooks:
        hook.remove()
