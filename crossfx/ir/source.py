"""Where in the user's code a node came from."""

from __future__ import annotations

import functools
import itertools
import linecache
import os
import sys
import sysconfig
from collections.abc import Callable, Iterable
from types import FrameType

import attrs
import numpy as np

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_NUMPY = os.path.dirname(np.__file__) + os.sep
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep


@attrs.frozen(cache_hash=True)
class Source:
    """A line of code."""

    file: str
    line: int
    text: str = ""

    @property
    def brief(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@attrs.frozen(cache_hash=True)
class Frame:
    """One call of a layer: its path, the name of its class, and how many calls came before.

    `source` is the line that called it.
    """

    path: str
    kind: str
    call: int = 0
    source: Source | None = attrs.field(default=None, eq=False)


@attrs.frozen(cache_hash=True)
class Origin:
    """The written node that a canonical node came from.

    `module_path` is the innermost layer that was running, which may lie inside a leaf layer.
    `label` is what the user would call the operation: ``BatchNorm2d`` or ``relu``.
    `scope` has the layer calls that were running, outermost first. `grad_enabled` is false inside
    the model's own ``no_grad`` blocks.
    """

    node: str
    module_path: str = ""
    source: Source | None = None
    label: str = ""
    scope: tuple[Frame, ...] = ()
    grad_enabled: bool = True


def path_parts(module_path: str) -> list[str]:
    return module_path.split(".") if module_path else []


def shared_parts(paths: Iterable[list[str]]) -> list[str]:
    """The modules that all of these paths start with."""
    steps = zip(*paths, strict=False)
    return [step[0] for step in itertools.takewhile(lambda step: len(set(step)) == 1, steps)]


def shared_depth(first: str, second: str) -> int:
    """How many modules two paths have in common."""
    return len(shared_parts([path_parts(first), path_parts(second)]))


def source_at(file: str, line: int) -> Source:
    return Source(file, line, linecache.getline(file, line).strip())


def find_source(is_framework: Callable[[str], bool] = lambda file: False) -> Source | None:
    """The innermost running line that is not in crossfx, the framework or Python itself."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        file = frame.f_code.co_filename
        if not is_internal(file) and not is_framework(file):
            return source_at(file, frame.f_lineno)
        frame = frame.f_back
    return None


@functools.cache
def is_internal(file: str) -> bool:
    """Whether `file` belongs to crossfx, NumPy or the standard library."""
    in_standard_library = file.startswith(_STANDARD_LIBRARY) and "-packages" not in file
    return in_standard_library or file.startswith((_PACKAGE, _NUMPY, "<frozen", "<attrs"))
