"""Reads and writes the frameworks' checkpoints. No code from a file is run."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from crossfx.errors import CrossfxWarning, FileFormatError, InputError
from crossfx.frontends.common.protocol import Framework
from crossfx.ir import dtypes
from crossfx.runtime import frameworks
from crossfx.storage.files import reading, replacing

_FRAMEWORK_OF_SUFFIX = {".pth": "torch", ".pt": "torch", ".ckpt": "torch", ".pdparams": "paddle"}
_FRAMEWORK_OF_TAG = {"pt": "torch", "pd": "paddle", "paddle": "paddle"}
SUFFIXES = (*_FRAMEWORK_OF_SUFFIX, ".safetensors")
# What DataParallel, torch.compile and Lightning put in front of each name.
_WRAPPER = re.compile(r"(module|_orig_mod|_layers|model)\.")
# Where a training script keeps the model's own weights, beside others such as a moving average.
_USUAL_KEYS = ("state_dict", "model_state_dict", "model", "net")
_NAMES_SHOWN = 8

Arrays = dict[str, np.ndarray]


def load_checkpoint(model: object, path: str) -> None:
    """Keys that the model lacks are a warning. After any error the model is as it was."""
    framework = frameworks.of_model(model)
    wanted = _state_of(model, framework)
    if not wanted:
        raise InputError(f"the model has no weights to load {path} into. Name a module or layer.")
    arrays = _choose(_tables(_read(path, framework)), wanted.keys(), path)
    # Tied weights are often saved under one of their names, and old files lack BatchNorm's count.
    loaded = {wanted[name].data_ptr() for name in arrays.keys() & wanted.keys()} - {0}
    missing = [
        name
        for name, tensor in wanted.items()
        if name not in arrays
        and tensor.data_ptr() not in loaded
        and not name.endswith("num_batches_tracked")
    ]
    unexpected = [name for name in arrays if name not in wanted]
    specs = {name: framework.spec_of(wanted[name]) for name in arrays if name in wanted}
    misshapen = [
        f"{name} is {list(arrays[name].shape)} in the file and {list(spec.shape)} in the model"
        for name, spec in specs.items()
        if arrays[name].shape != spec.shape and not arrays[name].size == spec.size == 1
    ]
    faults = {"missing keys": missing, "unexpected keys": unexpected, "other shapes": misshapen}
    if missing or misshapen:
        lines = [f"\n  {kind}: {_listed(names)}" for kind, names in faults.items() if names]
        raise InputError(
            f"{path} does not fit the model{''.join(lines)}\n"
            "Build the model with the arguments that it was trained with."
        )
    if unexpected:
        message = f"{path} has unexpected keys, which were not loaded: {_listed(unexpected)}"
        warnings.warn(message, CrossfxWarning, stacklevel=2)
    for name, spec in specs.items():
        array = arrays[name].astype(dtypes.to_numpy(spec.dtype), copy=False)
        framework.assign(wanted[name], array.reshape([int(size) for size in spec.shape]))


def save_checkpoint(model: object, path: str) -> None:
    """As safetensors if the name says so, and otherwise in the framework's own format."""
    framework = check_can_save(model, path)
    with replacing(path) as draft:
        if not _is_safetensors(path):
            framework.training.save(model, draft)
            return
        state = _state_of(model, framework)
        arrays = {name: np.asarray(framework.to_numpy(x), order="C") for name, x in state.items()}
        tag = next(tag for tag, name in _FRAMEWORK_OF_TAG.items() if name == framework.name)
        draft.write_bytes(safetensors.numpy.save(arrays, {"format": tag}))


def check_can_save(model: object, path: str) -> Framework:
    framework = frameworks.of_model(model) if hasattr(model, "state_dict") else None
    if framework is None or not _state_of(model, framework):
        raise InputError(f"there are no weights to save as {path}. Give a module or layer.")
    if _framework_of_name(path) not in (None, framework.name):
        suffix = next(s for s, name in _FRAMEWORK_OF_SUFFIX.items() if name == framework.name)
        raise InputError(
            f"{path} is named like the other framework's checkpoints, and the weights are a "
            f"{framework.name.title()} model's. End the name in {suffix} or .safetensors."
        )
    return framework


def _state_of(model: object, framework: Framework) -> dict[str, Any]:
    """The framework's tensors by name. One that is tied has several."""
    state = model.state_dict() if hasattr(model, "state_dict") else {}
    return {name: value for name, value in state.items() if framework.is_tensor(value)}


def _framework_of_name(path: str) -> str | None:
    return _FRAMEWORK_OF_SUFFIX.get(os.path.splitext(path)[1].lower())


def _is_safetensors(path: str) -> bool:
    return path.lower().endswith(".safetensors")


def _read(path: str, framework: Framework) -> object:
    _require_own(_framework_of_name(path), framework, path)
    with reading(path) as file:
        try:
            if not _is_safetensors(path):
                return framework.training.load(file)
            dtypes.to_numpy("bfloat16")  # Teaches NumPy the name, by which safetensors asks for it.
            with safetensors.safe_open(path, "numpy") as opened:
                tag = (opened.metadata() or {}).get("format", "")
                arrays = {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118
        except Exception as error:
            if named := re.search(r"GLOBAL ([\w.]+)", str(error)):
                raise FileFormatError(
                    f"{path} holds more than weights: reading it would run {named[1]}. If you "
                    "trust the file, load it in Python and save the model's state_dict() alone."
                ) from error
            cause = re.split(r"\.\s|\n", str(error))[0] or type(error).__name__
            raise FileFormatError(
                f"cannot load {path}: it is damaged, or is not a checkpoint ({cause}). "
                "Copy it again, or save the model's state_dict() anew."
            ) from error
    _require_own(_FRAMEWORK_OF_TAG.get(tag), framework, path)
    return arrays


def _require_own(writer: str | None, framework: Framework, path: str) -> None:
    """Names and shapes can fit across frameworks while a square matrix is the wrong way round."""
    if writer not in (None, framework.name):
        raise InputError(
            f"{path} is a {str(writer).title()} checkpoint, and the model is "
            f"{framework.name.title()}'s. Convert it: crossfx compare ORIGINAL PORT --input ... "
            f"--left-checkpoint {path} --save-weights FILE."
        )


def _tables(value: object, key: str = "", depth: int = 3) -> dict[str, Arrays]:
    """Each dict of tensors in a checkpoint, by the keys that lead to it."""
    if not isinstance(value, Mapping) or not depth:
        return {}
    arrays = {str(name): x for name, item in value.items() if (x := _array(item)) is not None}
    tables = {key: arrays} if arrays else {}
    for name, item in value.items():
        tables |= _tables(item, f"{key}/{name}" if key else str(name), depth - 1)
    return tables


def _array(item: object) -> np.ndarray | None:
    # Below the top level Paddle saves a tensor as (name, array), and it saves bfloat16 as uint16.
    if isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str):
        item = item[1]
    if isinstance(item, np.ndarray) and item.dtype == np.uint16:
        return item.view(dtypes.to_numpy("bfloat16"))
    return frameworks.to_numpy(item) if frameworks.is_tensor(item) else None


def _choose(tables: Mapping[str, Arrays], names: Collection[str], path: str) -> Arrays:
    """The table that has most of the model's names, without the prefixes of wrappers."""
    if not tables:
        raise FileFormatError(f"{path} holds no dict of tensors. Save the model's state_dict().")
    tables = {key: _unwrapped(arrays, names) for key, arrays in tables.items()}
    fits = {key: len(arrays.keys() & names) for key, arrays in tables.items()}
    best = [key for key in tables if fits[key] == max(fits.values())]
    chosen = next((key for key in ("", *_USUAL_KEYS) if key in best), best[0])
    if len(best) > 1 and fits[chosen]:
        message = f"{path} has the model's weights under {_listed(best)}. Loaded {chosen!r}."
        warnings.warn(message, CrossfxWarning, stacklevel=3)
    return tables[chosen]


def _unwrapped(arrays: Arrays, names: Collection[str]) -> Arrays:
    spellings = [arrays]
    while wrapper := next(filter(None, map(_WRAPPER.match, spellings[-1])), None):
        spellings.append({name.removeprefix(wrapper[0]): x for name, x in spellings[-1].items()})
    # If no spelling fits, the bare one is what an error should show.
    return max(reversed(spellings), key=lambda spelling: len(spelling.keys() & names))


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more
