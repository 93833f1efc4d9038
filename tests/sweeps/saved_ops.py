"""Paddle's public functions and layers again, each through `paddle.jit.save` and `crossfx.load`.

Static mode spells many of them with other ops than eager mode does. The oracle is Paddle's executor
on the saved program. What Paddle cannot save, or cannot run once saved, is left out.
"""

import contextlib
import functools
import tempfile
import unittest
import warnings
from pathlib import Path

import paddle

import crossfx
from tests.support import oracle
from tests.sweeps import paddle_ops
from tests.sweeps.paddle_ops.undefined import is_defined


class Sample(paddle.nn.Layer):
    def __init__(self, call):
        super().__init__()
        self.call, self.function = paddle.jit.not_to_static(lambda x: call(x)), call.function

    def forward(self, inputs):
        return [x for x in paddle.utils.flatten(self.call(inputs)) if hasattr(x, "is_combine")]


def saved(call, folder):
    """The layer that Paddle loads from `folder`, if Paddle can save and run the call."""
    specs = [paddle.static.InputSpec(x.shape, x.dtype) for x in paddle_ops.to_tensors(call.arrays)]
    with contextlib.suppress(Exception):
        paddle.jit.save(Sample(call), str(folder / "inference"), input_spec=[specs])
        loaded = paddle.jit.load(str(folder / "inference"))
        loaded(*paddle_ops.to_tensors(call.arrays))
        return loaded
    return None


def check_name(name):
    warnings.simplefilter("ignore")
    calls = paddle_ops.calls_of(name, "float32") if is_defined(name, "plain") else []
    checked, refusal = 0, None
    for call in calls:
        with tempfile.TemporaryDirectory() as folder:
            if (loaded := saved(call, Path(folder))) is None:
                continue
            checked += 1
            try:
                traced = crossfx.load(folder)
                runs = oracle.runner(traced), traced.module()
            except crossfx.CrossfxError as error:
                # A refusal of one sample must not hide a wrong result for another.
                refusal = error
                continue
            for run in runs:
                oracle.assert_runs_like(run, loaded, *paddle_ops.to_tensors(call.arrays))
    if refusal:
        raise refusal
    if not checked:
        raise unittest.SkipTest("Paddle saves and runs none of its samples")


def cases():
    names = [name for name in paddle_ops.cases() if not name.endswith("_")]
    names.remove("linalg.matrix_exp")  # paddle.jit.load aborts on what paddle.jit.save wrote.
    return {name: functools.partial(check_name, name) for name in names}
