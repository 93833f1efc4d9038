"""PyTorch's own OpInfo samples in float32, one case for each deterministic operator.

Every tensor of a sample is an input at run time. An operator is right only if all its samples are.
The reference route takes up to 32 samples and the others up to 8, evenly spread.
"""

import functools
import unittest
import warnings

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode

import crossfx
from crossfx.ir import nest
from tests.support import oracle


class RandomnessWatch(TorchDispatchMode):
    """OpInfo seeds its random operators, so running one twice would not tell."""

    has_drawn = False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        before = torch.get_rng_state()
        result = op(*args, **kwargs or {})
        self.has_drawn |= not torch.equal(before, torch.get_rng_state())
        return result


class Call:
    """A sample as a function of its tensors."""

    def __init__(self, op, sample):
        self.op = op
        self.arguments = ((sample.input, *sample.args), dict(sample.kwargs))
        self.tensors = nest.leaves(self.arguments, torch.Tensor)

    def __call__(self, *tensors):
        args, kwargs = nest.fill(self.arguments, tensors, torch.Tensor)
        return self.op(*args, **kwargs)

    def is_real_and_deterministic(self):
        if any(x.is_complex() or x.layout != torch.strided for x in self.tensors):
            return False
        copies = oracle.map_tensors(np.array, self.tensors)
        try:
            with RandomnessWatch() as watch:
                self(*copies)
        except (RuntimeError, AssertionError):  # It needs a GPU, or memory around its tensor.
            return False
        return not watch.has_drawn


def calls_of(info, dtype, limit):
    torch.manual_seed(0)
    calls = [Call(info.op, sample) for sample in info.sample_inputs("cpu", dtype)]
    spread = np.linspace(0, len(calls) - 1, min(limit, len(calls))).round().astype(int)
    usable = [calls[index] for index in spread if calls[index].is_real_and_deterministic()]
    # A random operator draws nothing for a few samples, such as the empty ones.
    return usable if 2 * len(usable) >= len(spread) else []


def check(calls, route):
    """All the calls as one model, which costs one compilation."""

    def model(inputs):
        return [call(*tensors) for call, tensors in zip(calls, inputs, strict=True)]

    inputs = [call.tensors for call in calls]
    traced = crossfx.trace(model, (oracle.map_tensors(np.ones_like, inputs),))
    oracle.assert_runs_like(oracle.runner(traced, route), model, inputs)


def check_operator(info, dtype=torch.float32, route=None):
    warnings.simplefilter("ignore")
    route = route or oracle.default_route()
    calls = [] if "empty" in info.name else calls_of(info, dtype, 32 if route == "reference" else 8)
    if not calls:
        raise unittest.SkipTest("it has no real, deterministic sample")
    try:
        check(calls, route)
    except crossfx.CrossfxError:
        # A refusal of one sample must not hide a wrong result for another.
        accepted = [call for call in calls if is_accepted(call)]
        if accepted:
            check(accepted, route)
        raise


def is_accepted(call):
    try:
        _ = crossfx.trace(lambda tensors: call(*tensors), (call.tensors,)).canonical
    except crossfx.CrossfxError:
        return False
    return True


def cases(dtype=torch.float32):
    return {
        info.full_name: functools.partial(check_operator, info, dtype)
        for info in op_db
        if dtype in info.supported_dtypes("cpu")
    }
