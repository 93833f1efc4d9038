"""Run a model, and write its outputs to an .npz file.

Code runs eagerly in its own framework, and a saved graph is compiled first.
"""

from __future__ import annotations

import argparse
import sys
import zipfile

import numpy as np
from tabulate import tabulate

from crossfx.api.compiling import Compiled, compile
from crossfx.api.tracing import Traced, capture_of
from crossfx.cli import options
from crossfx.cli.importing import running_user_code
from crossfx.cli.options import call_arguments
from crossfx.errors import InputError
from crossfx.ir import nest
from crossfx.ir.nest import Arguments, Keywords
from crossfx.ir.specs import TensorSpec
from crossfx.runtime import agreement, frameworks
from crossfx.storage.files import replacing

_REMEDY = "Check the number of inputs, and their shapes and dtypes."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser)
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="an .npz file, or an .npy file for one output"
    )


def run(arguments: argparse.Namespace) -> int:
    options.check_folders(arguments.output)
    model = options.load_model(arguments)
    args, kwargs = call_arguments(model, arguments)
    given = options.choose_inputs(model, arguments).given
    if not given or nest.leaves(dict(given), TensorSpec):
        print("warning: inputs that are not given as files are random", file=sys.stderr)
    if isinstance(model, Traced) and capture_of(model) is None:
        model = compile(model, converters=options.parse_converters(arguments))
    if isinstance(model, Compiled):
        result = model(*args, **kwargs)
    else:
        result = _run_in_framework(model, args, kwargs)
    outputs = _named_arrays(result)
    rows = [(name, TensorSpec(x.shape, x.dtype), _first(x)) for name, x in outputs.items()]
    print(tabulate(rows, headers=("output", "spec", "values"), disable_numparse=True))
    if arguments.output:
        _save(outputs, arguments.output)
        print(f"wrote {arguments.output}")
    return 0


def _named_arrays(result: object) -> dict[str, np.ndarray]:
    """Named by the keys that lead to them: ``output``, ``output_1``, ``logits``, ``boxes_0``."""
    arrays: dict[str, np.ndarray] = {}
    for keys, leaf in nest.paths(agreement.as_arrays(result)):
        if isinstance(leaf, np.ndarray | np.generic | int | float):
            is_named = keys and isinstance(keys[0], str)
            name = "_".join(map(str, keys if is_named else ("output", *keys)))
            while name in arrays:
                name += "_"
            arrays[name] = np.asarray(leaf)
    return arrays


def _first(array: np.ndarray, count: int = 4) -> str:
    shown = [f"{x:.4g}" if isinstance(x, float) else str(x) for x in array.flat[:count].tolist()]
    return " ".join(shown) + " ..." * (array.size > count)


def _save(outputs: dict[str, np.ndarray], path: str) -> None:
    is_single = path.lower().endswith(".npy")
    if is_single and len(outputs) != 1:
        raise InputError(f"{path} can hold one array, not {len(outputs)}. Write an .npz file.")
    # NumPy's files have no bfloat16, and float32 holds each of its values.
    arrays = {
        n: x.astype("float32") if x.dtype.name == "bfloat16" else x for n, x in outputs.items()
    }
    with replacing(path) as draft, draft.open("wb") as file:
        if is_single:
            np.save(file, next(iter(arrays.values())))
        else:
            # Not numpy.savez, whose own keywords, such as file, an output may be named after.
            with zipfile.ZipFile(file, "w") as archive:
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                        np.save(entry, array)


def _run_in_framework(model: object, args: Arguments, kwargs: Keywords) -> object:
    """In the model's own framework. It may be a trace that has one."""
    if isinstance(model, Traced):
        model = model.module()
    framework = frameworks.of_model(model)
    packed = agreement.as_arrays((args, dict(kwargs)))
    args, kwargs = nest.unpack(nest.map_leaves(framework.from_numpy, packed, np.ndarray))
    with running_user_code("running the model eagerly", _REMEDY):
        return framework.runnable(model)(*args, **kwargs)
