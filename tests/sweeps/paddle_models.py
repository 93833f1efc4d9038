"""paddle.vision, PaddleClas, PaddleSeg, PaddleDetection, PaddleNLP and PP-OCRv5 models.

Each runs against eager on other inputs than were traced. Those under dynamic/ are traced and
compiled once, and then run at several sizes.
"""

import functools

import paddle

import crossfx
from tests.support import oracle
from tests.support.paddle_zoo import MODELS, import_the_large_packages

_TEXT = {0: {0: "batch", 1: "length"}, 1: {0: "batch", 1: "length"}}
_PLANE = {0: {2: "height", 3: "width"}}
DYNAMIC = {
    "vision/resnet18": ({0: {0: "batch"}}, [{"batch": 1}, {"batch": 5}]),
    "nlp/bert": (_TEXT, [{"batch": 1, "length": 1}, {"batch": 3, "length": 17}]),
    "nlp/llama": (_TEXT, [{"batch": 1, "length": 2}, {"batch": 3, "length": 17}]),
    "ocr/mobile_rec": ({0: {0: "batch", 3: "width"}}, [{"batch": 1, "width": 40}, {"width": 203}]),
    "seg/PPLiteSeg": (_PLANE, [{"height": 1, "width": 1}, {"height": 97, "width": 75}]),
    "seg/DeepLabV3P": (_PLANE, [{"height": 1, "width": 40}, {"height": 97, "width": 75}]),
    "seg/SegFormer": (_PLANE, [{"height": 32, "width": 40}, {"height": 97, "width": 75}]),
}


def check_model(name, dynamic=None, sizes=(), route=None):
    paddle.seed(0)
    model, make_inputs = MODELS[name]()
    # Statistics from a few other inputs would make a deep network amplify rounding errors.
    fresh = make_inputs()
    oracle.randomise_weights(model, *fresh)
    oracle.assert_depends_on_input(model, *fresh)
    run = oracle.runner(crossfx.trace(model, make_inputs(), dynamic=dynamic), route, check=True)
    for inputs in [fresh, *(make_inputs(**size) for size in sizes)]:
        oracle.assert_runs_like(run, model, *inputs)


def cases():
    import_the_large_packages()
    static = {name: functools.partial(check_model, name) for name in MODELS}
    return static | {
        f"dynamic/{name}": functools.partial(check_model, name, *how)
        for name, how in DYNAMIC.items()
    }
