"""The samples of `opinfo` and `paddle_ops` again, each op in one dtype drawn with a fixed seed."""

import random

import torch

from crossfx.ir import dtypes
from tests.sweeps import opinfo, paddle_ops

OTHERS = [dtype for dtype in dtypes.ALL if dtype != "float32"]


def one_dtype_each(framework, cases_in, seed):
    choices = {}
    for dtype in OTHERS:
        for name, case in cases_in(dtype).items():
            choices.setdefault(name, []).append((f"{framework}/{name}/{dtype}", case))
    return dict(map(random.Random(seed).choice, choices.values()))


def cases(seed=0):
    of_torch = one_dtype_each("torch", lambda dtype: opinfo.cases(getattr(torch, dtype)), seed)
    return of_torch | one_dtype_each("paddle", paddle_ops.cases, seed)
