"""torchvision, timm and transformers models, against eager on other inputs than were traced."""

import functools

import timm  # noqa: F401 (imported once here, and not again by each case)
import torch
import transformers.modeling_utils  # noqa: F401

import crossfx
from tests.support import oracle
from tests.support.torch_zoo import MODELS, pixels


def check_model(name, route=None):
    torch.manual_seed(0)
    model, make_inputs = MODELS[name]()
    example, fresh = make_inputs(), make_inputs()
    args, kwargs = (fresh, {}) if isinstance(fresh, tuple) else ((), fresh)
    # A deep network amplifies rounding errors if its statistics come from one small image, or if
    # they leave out one as strongly tinted as this.
    calibration = [torch.cat([x, pixels(x.shape[-1], 7 if x.shape[-1] < 200 else 1)]) for x in args]
    oracle.randomise_weights(model, *calibration)
    if args:
        oracle.assert_depends_on_input(model, *args)
    oracle.assert_runs_like(
        oracle.runner(crossfx.trace(model, example), route, check=True), model, *args, **kwargs
    )


def cases():
    return {name: functools.partial(check_model, name) for name in MODELS}
