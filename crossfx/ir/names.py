"""The name by which users import a function or a class, such as ``torch.nn.functional.relu``."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator, Mapping
from types import ModuleType


def import_path(target: object) -> str | None:
    """The shortest public path to `target` in its package, or None if it has no path."""
    module, name = getattr(target, "__module__", None), getattr(target, "__name__", None)
    if not isinstance(module, str) or not isinstance(name, str):
        return None
    package = "operator" if module == "_operator" else module.partition(".")[0]
    for home in _homes(package, module):
        # A function written in C may have its module's name in front, as fft_rfft has.
        for spelling in (
            name.strip("_"),
            name.lstrip("_"),
            name,
            name.removeprefix(home.rpartition(".")[2] + "_"),
        ):
            if _members(home).get(spelling) is target:
                return f"{home}.{spelling}".removeprefix("builtins.")
    return None


def numbered(stem: str, start: int = 1) -> Iterator[str]:
    """Names to try in turn: ``conv``, ``conv_1``, ``conv_2`` and so on."""
    return itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(start)))


def _homes(package: str, module: str) -> Iterator[str]:
    """Where to look, best first. Both frameworks keep the functions of layers in nn.functional."""
    yield from (package, f"{package}.nn.functional")
    children = [
        name for name, value in _members(package).items() if issubclass(type(value), ModuleType)
    ]
    for name in sorted(children, key=lambda name: (name.startswith("_"), name)):
        yield f"{package}.{name}"
    yield from itertools.accumulate(module.split("."), "{}.{}".format)


def _members(module: str) -> Mapping[str, object]:
    return getattr(sys.modules.get(module), "__dict__", {})
