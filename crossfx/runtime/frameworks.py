"""Tells which framework a model or tensor belongs to, without importing one that is not in use."""

from __future__ import annotations

import functools
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

import numpy as np

from crossfx.errors import InputError
from crossfx.frontends.common.protocol import Framework
from crossfx.frontends.common.reachability import variables
from crossfx.ir.specs import TensorSpec
from crossfx.runtime.extras import load_part, missing_extra

NAMES = ("torch", "paddle")


@functools.cache
def named(name: str) -> Framework:
    return load_part(name).FRAMEWORK


@functools.lru_cache(maxsize=1024)
def _owner_of_class(cls: type) -> str | None:
    packages = (str(base.__module__).partition(".")[0] for base in cls.__mro__)
    return next((package for package in packages if package in NAMES), None)


def _owner_of_object(value: object) -> str | None:
    cls: type = type(value)
    return _owner_of_class(cls)


def of_tensor(value: object) -> Framework | None:
    """None for anything that is not a framework's tensor, a NumPy array included."""
    name = _owner_of_object(value)
    return named(name) if name and named(name).is_tensor(value) else None


def of_tensors(values: Iterable[Any]) -> Framework | None:
    """The one framework among `values`, if any."""
    found = {framework.name: framework for framework in map(of_tensor, values) if framework}
    if len(found) > 1:
        raise InputError(
            "the inputs mix Torch and Paddle tensors. Use one framework's, or NumPy arrays."
        )
    return next(iter(found.values()), None)


def spec_of(value: object) -> TensorSpec | None:
    """The spec of a NumPy array or of either framework's tensor, and None for anything else."""
    if isinstance(value, np.ndarray):
        return TensorSpec(value.shape, value.dtype)
    framework = of_tensor(value)
    return framework.spec_of(value) if framework else None


def is_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray) or of_tensor(value) is not None


def to_numpy(tensor: Any) -> np.ndarray:
    framework = of_tensor(tensor)
    if framework:
        return framework.to_numpy(tensor)
    return np.asarray(tensor, tensor.dtype.newbyteorder("="))


@functools.lru_cache(maxsize=1024)
def converter_for(cls: type) -> Callable[[Any], np.ndarray] | None:
    """`to_numpy` for an array, or for a tensor of a framework's own class and not a subclass."""
    if cls is np.ndarray:
        return to_numpy
    name = _owner_of_class(cls)
    return named(name).to_numpy if name and cls is sys.modules[name].Tensor else None


def of_model(model: object, tensors: Iterable[Any] = ()) -> Framework:
    """The framework of a module, or of a function: by its inputs, or else by what it refers to."""
    if isinstance(model, type):
        raise InputError(f"{model.__name__} is a class. Pass an instance: {model.__name__}(...).")
    own = _owner_of_object(getattr(model, "__self__", model))
    if is_tensor(model) or not (own or callable(model)):
        raise InputError(
            f"cannot trace a {type(model).__name__}. Pass a torch.nn.Module, a paddle.nn.Layer, an "
            "exported program or a function."
        )
    given = of_tensors(tensors)
    referred = [own] if own else _referred_to(model)
    if given and referred and given.name not in referred:
        raise InputError(
            f"a {referred[0].title()} model was given {given.name.title()} tensors. "
            f"Pass {referred[0].title()} tensors, NumPy arrays or TensorSpecs."
        )
    if given:
        return given
    if len(referred) > 1:
        raise InputError(
            "the function refers to both Torch and Paddle. Pass example tensors of one of them."
        )
    # A function of operators alone means the same in both.
    candidates = [*referred, *(name for name in NAMES if sys.modules.get(name))]
    candidates = candidates or [name for name in NAMES if importlib.util.find_spec(name)]
    if not candidates:
        raise missing_extra("torch", "neither PyTorch nor PaddlePaddle is installed")
    return named(candidates[0])


def _referred_to(function: object) -> list[str]:
    """The frameworks that a function is part of, or names among its globals and free variables."""
    while isinstance(function, functools.partial):
        function = function.func
    mentioned = [function]
    if inspect.isfunction(function):
        mentioned += [value for _, value in variables(function)]
    found = {_owner(value) for value in mentioned}
    return [name for name in NAMES if name in found]


def _owner(value: object) -> str | None:
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0]
    if inspect.isroutine(value):
        return str(getattr(value, "__module__", "")).partition(".")[0]
    return _owner_of_object(value)
