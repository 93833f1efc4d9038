"""Detectors from image to final boxes, a text recogniser and a decoder with a loop.

Each is compiled once, and run against eager on other inputs than were traced.
"""

import functools

import numpy as np
import paddle
import torch

import crossfx
from crossfx.ir import nest
from crossfx.runtime.agreement import as_arrays
from tests.support import oracle, whole_zoo
from tests.support.kits import KITS

_SEQUENCES = {
    whole_zoo.crnn: {0: {0: "batch", 3: "width"}},
    whole_zoo.decoder: {0: {0: "batch", 1: "width"}},
}


def check_model(make, dynamic=None, sizes=({}, {}), route=None):
    torch.manual_seed(0)
    paddle.seed(0)
    model, make_inputs = make()
    oracle.randomise_weights(model, *make_inputs())
    traced = crossfx.trace(model, make_inputs(), dynamic=dynamic)
    run = oracle.runner(traced, route, check=True)
    results = [oracle.assert_runs_like(run, model, *make_inputs(**size)) for size in sizes]
    first, second = (nest.leaves(as_arrays(result), np.ndarray) for result in results)
    assert all(array.size for array in first), "the model finds nothing"
    assert not all(map(np.array_equal, first, second)), "the results do not depend on the inputs"


def cases():
    detectors = {"torch": whole_zoo.TORCH_DETECTORS, "paddle": whole_zoo.PADDLE_DETECTORS}
    found = {
        f"{framework}/{name}": functools.partial(check_model, make)
        for framework, models in detectors.items()
        for name, make in models.items()
    }
    sizes = {"batch": 1, "width": 9}, {"batch": 3, "width": 131}
    return found | {
        f"{kit.name}/{make.__name__}": functools.partial(
            check_model, functools.partial(make, kit), dynamic, sizes
        )
        for make, dynamic in _SEQUENCES.items()
        for kit in KITS
    }
