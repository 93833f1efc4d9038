"""Saved Paddle programs: PaddleOCR's trained PP-OCRv4, and each zoo model through `jit.save`.

The trained models are Paddle 2 files, and run against Paddle Inference at several sizes. A zoo
model runs against its own eager code. Under dynamic/ it is saved with open sizes and compiled once.
"""

import functools
import tempfile
import unittest
from pathlib import Path

import numpy as np
import paddle

import crossfx
from crossfx.ir import nest
from tests.support import oracle, paddle_packages, saving
from tests.support.kits import PADDLE
from tests.support.paddle_zoo import MODELS, import_the_large_packages
from tests.support.whole_zoo import crnn, decoder
from tests.sweeps.paddle_models import DYNAMIC

# As (batch, height, width).
TRAINED = {
    "detector": [(1, 32, 32), (2, 96, 320), (1, 640, 480)],
    "classifier": [(1, 48, 192), (6, 48, 192), (2, 64, 77)],
    "recogniser": [(1, 48, 320), (3, 48, 37), (2, 48, 811)],
}
SEQUENCES = {crnn: {0: (0, 3)}, decoder: {0: (0, 1)}}


def check_trained(name, sizes, route=None):
    folder = paddle_packages.trained_ocr(name)
    run = oracle.runner(crossfx.load(folder), route)
    predict = saving.predictor(folder / "inference.pdmodel")
    for size in sizes:
        pictures = saving.pictures_of_text(*size)
        expected = predict(pictures)
        assert np.ptp(expected) > 0.5, "the model sees nothing in these pictures"
        oracle.assert_same(run(pictures), expected)


def check_model(make, dynamic=None, sizes=(), route=None):
    paddle.seed(0)
    model, make_inputs = make()
    fresh = make_inputs()
    oracle.randomise_weights(model, *fresh)
    calls = [fresh, *(make_inputs(**size) for size in sizes)]
    if not sizes:
        oracle.assert_depends_on_input(model, *fresh)
    # Saving converts the model's code in place, so eager runs first.
    with paddle.no_grad():
        results = [tensors_in(model(*inputs)) for inputs in calls]
    with tempfile.TemporaryDirectory() as folder:
        try:
            saving.save(model, Path(folder), *fresh, varying=list((dynamic or {}).values()))
        except Exception as error:
            raise unittest.SkipTest(f"Paddle cannot save this model: {error}") from error
        run = oracle.runner(crossfx.load(folder), route)
    for inputs, expected in zip(calls, results, strict=True):
        oracle.assert_same(tensors_in(run(*tensors_in(inputs))), expected)


def tensors_in(value):
    """A saved program takes and returns tensors only, in the order of `paddle.utils.flatten`."""
    return nest.leaves(paddle.utils.flatten(value), paddle.Tensor)


def cases():
    import_the_large_packages()
    paddle_packages.trained_ocr("alphabet")
    sequences = {"batch": 1, "width": 9}, {"batch": 3, "width": 131}
    models = {
        **{name: (make,) for name, make in MODELS.items()},
        **{f"dynamic/{name}": (MODELS[name], *how) for name, how in DYNAMIC.items()},
        **{
            f"whole/{make.__name__}": (functools.partial(make, PADDLE), dynamic, sequences)
            for make, dynamic in SEQUENCES.items()
        },
    }
    return {
        **{
            f"trained/{name}": functools.partial(check_trained, name, TRAINED[name])
            for name in TRAINED
        },
        **{name: functools.partial(check_model, *how) for name, how in models.items()},
    }
