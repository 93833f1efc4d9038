"""Each model of both model sweeps, ported to the other framework and proved equal.

`port` proves it on the traced inputs. The saved port then runs against eager on others, and ruff
checks its source. A port that `port` itself rejects counts as refused.
"""

import functools
import tempfile

import paddle
import timm  # noqa: F401 (imported once here, and not again by each case)
import torch
import transformers.modeling_utils  # noqa: F401

import crossfx
from crossfx.porting import port
from tests.porting import support
from tests.support import oracle, paddle_zoo, torch_zoo


def check_model(make, to):
    torch.manual_seed(0)
    paddle.seed(0)
    model, make_inputs = make()
    example, fresh = make_inputs(), make_inputs()
    is_image = isinstance(fresh, tuple) and to == "paddle"
    # As in torch_models: statistics from one small image would amplify rounding errors.
    if is_image:
        size = fresh[0].shape[-1]
        calibration = [torch.cat([*example, *fresh, torch_zoo.pixels(size, 6 * (size < 200))])]
    else:
        calibration = example if to == "torch" else ()
    oracle.randomise_weights(model, *calibration)
    ported = port(crossfx.trace(model, example), to)
    assert ported.report, ported.report
    with tempfile.TemporaryDirectory() as folder:
        support.assert_same_results(support.loaded(ported, folder), model, fresh)
    support.assert_lint_clean(ported.source)
    return "; ".join([f"{len(ported.source.splitlines())} lines", *ported.report.warnings])


def cases():
    return {
        name: functools.partial(check_model, make, to)
        for models, to in ((torch_zoo.MODELS, "paddle"), (paddle_zoo.MODELS, "torch"))
        for name, make in models.items()
    }
