"""Saves Paddle models as their users do, and runs the files in Paddle Inference."""

import functools
import inspect
import itertools
import warnings

import numpy as np
import paddle
from paddle import inference
from PIL import Image, ImageDraw, ImageFont

from crossfx.ir import nest


class _TakesAList(paddle.nn.Layer):
    """Paddle cannot save a ``forward(self, *inputs)``, nor one without a ``self``."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, inputs):
        return self.model(*inputs)


def save(model, folder, *inputs, varying=()):
    """Write `folder`/inference.json for such inputs. `varying` has each one's open axes."""

    def spec_of(axes, x):
        shape = [-1 if axis in axes else size for axis, size in enumerate(x.shape)]
        return paddle.static.InputSpec(shape, x.dtype)

    specs = [
        nest.map_leaves(functools.partial(spec_of, axes), argument, paddle.Tensor)
        for argument, axes in itertools.zip_longest(inputs, varying, fillvalue=())
    ]
    parameters = inspect.getfullargspec(model.forward)
    if parameters.varargs or parameters.args[0] != "self":
        model, specs = _TakesAList(model), [specs]
    with warnings.catch_warnings(action="ignore"):
        paddle.jit.save(model, str(folder / "inference"), input_spec=specs)
    return folder / "inference.json"


def predictor(program):
    """A function of arrays, by Paddle Inference's plain kernels with no pass of its own."""
    config = inference.Config(str(program), str(program.with_suffix(".pdiparams")))
    config.disable_mkldnn()
    config.disable_glog_info()
    config.switch_ir_optim(False)
    engine = inference.create_predictor(config)

    def predict(*arrays):
        for name, array in zip(engine.get_input_names(), arrays, strict=True):
            engine.get_input_handle(name).copy_from_cpu(np.ascontiguousarray(array))
        engine.run()
        results = [engine.get_output_handle(n).copy_to_cpu() for n in engine.get_output_names()]
        return results if len(results) > 1 else results[0]

    return predict


def pictures_of_text(batch, height, width):
    """Lines of print, scaled as PaddleOCR scales them. Each picture has other words."""
    font, pictures = ImageFont.load_default(min(height, 48) * 2 // 3), []
    for index in range(batch):
        picture = Image.new("RGB", (width, height), "white")
        for top in range(2, height, 96):
            words = f"{index + top} Sphinx of black quartz, judge my vow. " * 3
            ImageDraw.Draw(picture).text((3, top), words, "black", font)
        pictures.append(np.asarray(picture, np.float32).transpose(2, 0, 1) / 127.5 - 1)
    return np.stack(pictures)
