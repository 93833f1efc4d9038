"""Paddle's public functions and layers, one case for each, on this package's samples.

A case is right only if all its samples are: as written, as a Tensor method where there is one, and
with NaN, infinities, zeros and ties among the inputs. A function that works in place takes the
samples of the one that does not. What eager Paddle rejects is left out.
"""

import functools
import operator
import unittest
import warnings

import attrs
import numpy as np
import paddle

import crossfx
from crossfx.frontends.paddle import FRAMEWORK
from crossfx.ir import dtypes, nest
from tests.support import oracle
from tests.sweeps.paddle_ops import network, tensor, vision  # noqa: F401
from tests.sweeps.paddle_ops.samples import SAMPLES
from tests.sweeps.paddle_ops.undefined import is_defined

EDGES = {
    "nan": [np.nan],
    "infinity": [np.inf, -np.inf],
    "ties": [0.0, 1.0, -1.0, 0.5, 0.0, 2.5, 1.0],
}


@attrs.frozen
class Call:
    """A sample as a function of its tensors."""

    function: object
    arguments: tuple

    @property
    def arrays(self):
        return nest.leaves(self.arguments, np.ndarray)

    def __call__(self, tensors):
        args, kwargs = nest.fill(self.arguments, tensors, np.ndarray)
        return self.function(*args, **kwargs)

    def eager(self, arrays):
        """The result and the inputs afterwards, or None if Paddle rejects them."""
        tensors = to_tensors(arrays)
        try:
            return self(tensors), tensors
        except Exception:
            return None

    def __str__(self):
        return str(
            nest.map_leaves(lambda x: f"{x.dtype}{list(x.shape)}", self.arguments, np.ndarray)
        )


def to_tensors(value):
    return nest.map_leaves(lambda x: FRAMEWORK.from_numpy(x.copy()), value, np.ndarray)


def as_dtype(value, dtype):
    def convert(x):
        if x.dtype != np.float32:
            return x
        values = x > 0 if dtype == "bool" else abs(x) if dtype == "uint8" else x
        converted = np.asarray(values).astype(dtypes.to_numpy(dtype))
        converted.flags.writeable = x.flags.writeable
        return converted

    return nest.map_leaves(convert, value, np.ndarray)


def with_edges(arrays, edges):
    """A few elements of each floating-point array replaced, or half of them if by finite ones."""
    generator = np.random.default_rng(0)
    changed = [array.copy() for array in arrays]
    for array, original in zip(changed, arrays, strict=True):
        if array.dtype.name in dtypes.FLOATS and array.size > 1 and original.flags.writeable:
            count = array.size // 2 if np.isfinite(edges[0]) else len(edges)
            array.flat[generator.choice(array.size, count, replace=False)] = np.resize(edges, count)
    return changed


def find(name):
    # Every call of a public function goes through the module, as in a user's model.
    return operator.attrgetter(name)(paddle)


def calls_of(name, dtype):
    calls = []
    for sample in SAMPLES[name.removesuffix("_")]:
        arguments = as_dtype((sample.args, sample.kwargs), dtype)
        if name.startswith("Tensor."):
            calls.append(Call(functools.partial(call_method, name.partition(".")[2]), arguments))
        elif sample.construction is None:
            calls.append(Call(functools.partial(call_function, name), arguments))
        elif dtype in dtypes.FLOATS:
            calls.append(Call(make_layer(name, sample.construction, dtype), arguments))
    if hasattr(paddle.Tensor, name) and isinstance(calls[0].arguments[0][0], np.ndarray):
        calls.append(Call(functools.partial(call_method, name), calls[0].arguments))
    return [call for call in calls if call.eager(call.arrays) is not None]


def call_function(name, *args, **kwargs):
    if not name.endswith("_"):
        return find(name)(*args, **kwargs)
    # An input may not change its shape or dtype, as a clone may.
    clones = nest.map_leaves(paddle.clone, args, paddle.Tensor)
    return find(name)(*clones, **kwargs), nest.leaves(clones, paddle.Tensor)


def call_method(name, receiver, *args, **kwargs):
    receiver = receiver.clone() if name.endswith("_") else receiver
    return getattr(receiver, name)(*args, **kwargs), receiver


def make_layer(name, construction, dtype):
    paddle.seed(0)
    arguments = to_tensors(as_dtype((construction.args, construction.kwargs), dtype))
    args, kwargs = nest.map_leaves(lambda make: make(), arguments, functools.partial)
    layer = oracle.randomise_weights(find(name)(*args, **kwargs))
    try:
        return layer if dtype == "float32" else layer.to(dtype=dtype)
    except RuntimeError as error:
        raise unittest.SkipTest("eager Paddle cannot convert this layer") from error


def trace(calls):
    """All the calls as one model, which costs one compilation."""

    def model(inputs):
        return [call(tensors) for call, tensors in zip(calls, inputs, strict=True)]

    decoys = [[np.ones_like(array) for array in call.arrays] for call in calls]
    # The tensor tells crossfx the framework where no sample has one.
    return crossfx.trace(lambda inputs, _: model(inputs), (to_tensors(decoys), paddle.ones([])))


def check(name, calls, route):
    run, faults = oracle.runner(trace(calls), route), []
    has_floats = any(x.dtype.name in dtypes.FLOATS for call in calls for x in call.arrays)
    for kind in ("plain", *(EDGES if has_floats else ())):
        if not is_defined(name, kind):
            continue
        inputs, expected = [], []
        for call in calls:
            arrays = call.arrays if kind == "plain" else with_edges(call.arrays, EDGES[kind])
            outcome = call.eager(arrays)
            inputs.append(to_tensors(arrays if outcome else call.arrays))
            expected.append(outcome or call.eager(call.arrays))
        results = zip(calls, run(inputs, paddle.ones([])), inputs, expected, strict=True)
        for call, *actual, wanted in results:
            try:
                oracle.assert_same(tuple(actual), wanted)
            except AssertionError as error:
                faults.append(f"{kind} {call}: {error}")
    assert not faults, "\n".join(faults)


def is_accepted(call):
    try:
        _ = trace([call]).canonical
    except crossfx.CrossfxError:
        return False
    return True


def check_name(name, dtype="float32", route=None):
    warnings.simplefilter("ignore")
    calls = calls_of(name, dtype) if is_defined(name, dtype) else []
    if not calls:
        raise unittest.SkipTest("eager Paddle runs none of its samples on the CPU")
    try:
        check(name, calls, route)
    except crossfx.CrossfxError:
        # A refusal of one sample must not hide a wrong result for another.
        accepted = [call for call in calls if is_accepted(call)]
        if 0 < len(accepted) < len(calls):
            check(name, accepted, route)
        raise


def public_names():
    modules = ["nn.functional", "nn", "linalg", "fft", "signal", "vision.ops"]
    names = [f"{module}.{name}" for module in modules for name in find(module).__all__]
    return sorted({*paddle.__all__, *names, *(f"Tensor.{name}" for name in dir(paddle.Tensor))})


def cases(dtype="float32"):
    names = [name for name in public_names() if name.removesuffix("_") in SAMPLES]
    return {name: functools.partial(check_name, name, dtype) for name in names}
