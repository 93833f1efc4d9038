"""Lets a tracer answer a model's calls of ``int``, ``len``, ``type``, ``math.sqrt`` and the like.

Python gives these no hook that may return a stand-in, so they would specialise a symbolic size.
Rebinding the builtins would also change ``isinstance(n, int)`` and ``dtype=float``, so the calls
alone are redirected, in the bytecode.
"""

from __future__ import annotations

import builtins
import contextlib
import dis
import functools
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any, TypeAlias

import attrs
import numpy as np

from crossfx.frontends.common.patching import Patch, Patches, Router
from crossfx.frontends.common.reachability import names_in
from crossfx.ir.nest import Function

# By the function's name. Each takes its positional arguments, and may return NotImplemented.
Shadows: TypeAlias = Mapping[str, Function]

_BUILTINS = frozenset(("type", "len", "int", "float", "max", "min", "next"))
_ROUTER: Router[Shadows] = Router("crossfx_shadows")


@attrs.frozen
class TracedKinds:
    """A frontend's traced tensors and symbolic numbers, as the shadows need to know them.

    `number_of` gives a traced value as a symbolic number, or None. `functions` has the symbolic
    forms of "float", "sqrt", "max" and "min", the last two for two operands.
    """

    class_of: Callable[[Any], type | None]
    is_tensor: Callable[[object], bool]
    number: tuple[type, ...]
    number_of: Function
    functions: Mapping[str, Function]

    def shadows(self) -> Shadows:
        return {
            "type": lambda value, *rest: self.class_of(value) or NotImplemented,
            "len": self._len,
            "int": functools.partial(self._convert, _truncate),
            "float": functools.partial(self._convert, self.functions["float"]),
            "sqrt": functools.partial(self._convert, self.functions["sqrt"]),
            "max": functools.partial(self._extreme, self.functions["max"]),
            "min": functools.partial(self._extreme, self.functions["min"]),
            "prod": self._product,
        }

    def _len(self, value: Any) -> object:
        return value.shape[0] if self.is_tensor(value) and value.ndim else NotImplemented

    def _convert(self, convert: Function, value: object, *base: object) -> object:
        number = self.number_of(value)
        return NotImplemented if number is None else convert(number)

    def _extreme(self, pick: Function, *args: object) -> object:
        values = args[0] if len(args) == 1 else args
        return functools.reduce(pick, self._numbers(values) or [NotImplemented])

    def _product(self, values: object, *axis: object) -> object:
        numbers = [] if axis else self._numbers(values)
        return math.prod(numbers) if numbers else NotImplemented

    def _numbers(self, values: object) -> list[Any]:
        """`values`, if they are all numbers and some are symbolic."""
        items = list(values) if isinstance(values, tuple | list) else []
        is_symbolic = any(isinstance(item, self.number) for item in items)
        are_numbers = all(isinstance(item, (int, float, *self.number)) for item in items)
        return items if is_symbolic and are_numbers else []


@contextlib.contextmanager
def shadow_builtins(functions: Iterable[FunctionType], shadows: Shadows) -> Iterator[None]:
    """For this thread. Any code other than `functions` calls the builtins as they are."""
    patches = [_ROUTER.patch(math, "sqrt", _answer), _ROUTER.patch(np, "prod", _answer)]
    for function in functions:
        names = frozenset(name for name in _BUILTINS if name not in function.__globals__)
        patches.append(Patch(function, "__code__", _rewriter(names)))
    with Patches(patches), _ROUTER.handled_by(shadows):
        yield


def also_shadowing(**shadows: Function) -> contextlib.AbstractContextManager[None]:
    """Add to the shadows that are in force."""
    return _ROUTER.handled_by({**(_ROUTER.current() or {}), **shadows})


def _truncate(number: Any) -> object:
    return number if isinstance(number, int) and type(number) is not bool else math.trunc(number)


def _answer(shadows: Shadows, original: Function, /, *args: object, **kwargs: object) -> object:
    shadow = shadows.get(original.__name__)
    result = NotImplemented if shadow is None or kwargs or not args else shadow(*args)
    return original(*args, **kwargs) if result is NotImplemented else result


@functools.cache
def _rewriter(names: frozenset[str]) -> Callable[[CodeType], CodeType]:
    return lambda code: _rewrite(code, names, code.co_filename)


@functools.lru_cache(maxsize=4096)
def _rewrite(code: CodeType, names: frozenset[str], file: str) -> CodeType:
    """`file` is only a cache key: the equality of code objects ignores `co_filename`."""
    if names.isdisjoint(names_in(code)):
        return code
    constants = [
        _rewrite(value, names, file) if isinstance(value, CodeType) else value
        for value in code.co_consts
    ]
    bytecode = bytearray(code.co_code)
    steps = list(dis.get_instructions(code))
    for before, step, after in zip(steps, steps[1:], steps[2:], strict=False):
        # LOAD_GLOBAL's low bit pushes NULL, so this global is about to be called.
        is_callee = step.opname == "LOAD_GLOBAL" and (step.arg or 0) & 1
        is_plain = before.opname != "EXTENDED_ARG" and after.opname != "LOAD_ATTR"
        if is_callee and is_plain and step.argval in names:
            room = after.offset - step.offset
            bytecode[step.offset : after.offset] = _load_callee(len(constants), room)
            constants.append(_ROUTER.routed(getattr(builtins, step.argval), _answer))
    return code.replace(co_code=bytes(bytecode), co_consts=tuple(constants))


def _load_callee(constant: int, room: int) -> bytes:
    """A global's lookup is followed by its cache, which leaves room for these instructions."""
    load = [dis.opmap["EXTENDED_ARG"], constant >> 8, dis.opmap["LOAD_CONST"], constant & 255]
    marker = [dis.opmap["PUSH_NULL"], 0]
    steps = load + marker if sys.version_info >= (3, 13) else marker + load
    return bytes(steps + [dis.opmap["NOP"], 0] * ((room - len(steps)) // 2))
