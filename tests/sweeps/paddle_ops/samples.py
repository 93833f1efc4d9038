"""How a sample is written. Each NumPy array among its arguments is an input at run time."""

import attrs
import numpy as np

# By the name under `paddle`, as in "nn.functional.relu".
SAMPLES = {}

_generator = np.random.default_rng(0)


@attrs.frozen
class Sample:
    """A call. For a layer, `construction` holds the arguments that make it."""

    args: tuple
    kwargs: dict
    construction: "Sample | None" = None

    def on(self, *args, **kwargs):
        return Sample(args, kwargs, self)


def call(*args, **kwargs):
    return Sample(args, kwargs)


def register(prefix):
    def add(names, *samples):
        for name in names.split():
            SAMPLES.setdefault(prefix + name, []).extend(samples)

    return add


def real(*shape):
    return np.asarray(2 * _generator.standard_normal(shape), "float32")


def between(low, high, *shape):
    return np.asarray(_generator.uniform(low, high, shape), "float32")


def positive(*shape):
    return between(0.3, 4, *shape)


def unit(*shape):
    return between(0.05, 0.95, *shape)


def whole(low, high, *shape, dtype="int64"):
    return np.asarray(_generator.integers(low, high, shape), dtype)


def tied(*shape):
    return whole(-2, 3, *shape, dtype="float32")


def signs(*shape):
    return whole(0, 2, *shape, dtype="float32") * 2 - 1


def mask(*shape):
    return np.asarray(_generator.random(shape) < 0.5)


def index(*values):
    return np.array(values, "int64")


def steady(array):
    """`array`, marked so that no edge values are put in it."""
    array = array.copy()
    array.flags.writeable = False
    return array
