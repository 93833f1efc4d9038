"""Tracing without inputs, where nothing is known about a value but the node that computes it."""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import torch

from crossfx.errors import TraceError
from crossfx.frontends.common.builtins import Shadows
from crossfx.frontends.common.inputs import NEEDS_INPUTS, lacks_value, unpacked_length
from crossfx.frontends.torch import internals
from crossfx.frontends.torch.internals import OpOverload
from crossfx.frontends.torch.trace import calls, patches
from crossfx.frontends.torch.trace.recorder import Recorder
from crossfx.ir import nest
from crossfx.ir.nest import Arguments, Function, Keywords
from crossfx.ir.node import Node, Target
from crossfx.ir.proxy import VALUE_REMEDY, Proxy
from crossfx.ir.written.operators import AUGMENTED

_SQRT = math.sqrt

_OWN_ATTRIBUTES = frozenset(("node", "apply_operator", "refuse"))
_DESCRIPTIONS = calls.SIZE_QUERIES | calls.OTHER_QUERIES | {"ndim", "dtype", "device"}


class Unknown(Proxy):
    """Each attribute, method call and operator becomes a node."""

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("_") or name in _OWN_ATTRIBUTES:
            return object.__getattribute__(self, name)
        if name in calls.DATA_READS:
            self.refuse(calls.DATA_READS[name], VALUE_REMEDY)
        return _Attribute(self, name)

    def apply_operator(self, function: Function, *operands: object) -> Any:
        has_tensor = any(map(_may_be_tensor, operands))
        if function in AUGMENTED and not _may_be_tensor(self):
            return NotImplemented
        node = _recorder().write("call_function", function, operands, {})
        if has_tensor:
            return UnknownTensor(node)
        if function is operator.getitem:
            return Unknown(node) if isinstance(operands[1], slice) else UnknownSize(node)
        return UnknownSize(node) if isinstance(self, UnknownSize) else Unknown(node)

    def refuse(self, action: str, remedy: str) -> NoReturn:
        _recorder().place.refuse(*lacks_value(action, self.node, remedy))

    def __index__(self) -> int:
        # Torch's argument parser tries this and catches the error, so it must leave no trace.
        return Proxy.refuse(self, "use as a Python integer", NEEDS_INPUTS)

    def __len__(self) -> int:
        self.refuse("len()", VALUE_REMEDY)

    def __iter__(self) -> Iterator[Any]:
        length = unpacked_length(sys._getframe(1))
        if length is None:
            self.refuse("a loop", VALUE_REMEDY)
        return iter([self.apply_operator(operator.getitem, self, n) for n in range(length)])

    @classmethod
    def __torch_function__(
        cls, function: Function, types: object, args: Arguments = (), kwargs: Any = None
    ) -> Any:
        return _recorder().call(function, args, kwargs or {})


class UnknownSize(Unknown, torch.SymInt):
    """Torch's parser takes ``zeros(n, m)`` only if `n` is a SymInt without a __torch_function__."""

    __torch_function__ = internals.no_torch_function
    __hash__ = object.__hash__


class UnknownTensor(Unknown, torch.Tensor):
    def __new__(cls, node: Node) -> UnknownTensor:
        return internals.make_wrapper_subclass(cls, (), dtype=torch.int64)

    @classmethod
    def __torch_dispatch__(
        cls, op: OpOverload, types: object, args: Arguments = (), kwargs: Any = None
    ) -> Any:
        _recorder().place.refuse(f"{op} is called from outside Python", NEEDS_INPUTS)


class _Attribute(Unknown):
    """A method if it is called, and otherwise a property, which gets its node when it is used."""

    def __init__(self, owner: Unknown, name: str) -> None:
        self._owner, self._name = owner, name
        self._is_tensor = name not in _DESCRIPTIONS and _may_be_tensor(owner)

    @functools.cached_property
    def node(self) -> Node:  # type: ignore[override]
        args, is_shape = (self._owner, self._name), self._name == "shape"
        return _recorder().write("call_function", getattr, args, {}, optional=is_shape)

    def __call__(self, *args: object, **kwargs: object) -> Unknown:
        recorder, args = _recorder(), (self._owner, *args)
        if self._is_tensor and recorder.intercepts_method(self._name):
            return recorder.call(*calls.as_function_call(self._name, args, kwargs))
        node = recorder.write("call_method", self._name, args, kwargs)
        if self._is_tensor:
            return UnknownTensor(node)
        is_sequence = self._name in ("size", "stride") and not args and not kwargs
        return Unknown(node) if is_sequence else UnknownSize(node)


class SymbolicRecorder(Recorder):
    """Adds a node for each call without making it."""

    failure_remedy = NEEDS_INPUTS

    def bind(self, value: None, node: Node) -> Unknown:
        """A parameter is taken for a tensor, unless its default is a number."""
        return UnknownSize(node) if node.args else UnknownTensor(node)

    def shadows(self) -> Shadows:
        def shadow(function: Function, *args: object) -> Any:
            unknowns = nest.leaves(args, Unknown)
            if not unknowns or (function is len and args[0] is not unknowns[0]):
                return NotImplemented
            if function is not len and any(map(_may_be_tensor, unknowns)):
                return NotImplemented
            return UnknownSize(self.write("call_function", function, args, {}))

        functions = (len, int, float, max, min, _SQRT)
        return {
            **super().shadows(),
            **{f.__name__: functools.partial(shadow, f) for f in functions},
        }

    def write(
        self, op: str, target: Target, args: Arguments, kwargs: Keywords, **facts: Any
    ) -> Node:
        return self.writer.add(op, target, *self.as_argument((args, kwargs)), **facts)

    def record(
        self,
        op: str,
        target: Target,
        args: Arguments,
        kwargs: Keywords,
        run: Callable[[], Any],
        **facts: Any,
    ) -> Any:
        if target is torch.device:
            return run()
        return UnknownTensor(self.write(op, target, args, kwargs, **facts))

    def is_traced_query(self, callee: calls.Callee, args: Arguments) -> bool:
        return bool(nest.leaves(args, Unknown))

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, torch.Tensor | Unknown)

    def run_cond(
        self, predicate: object, then: Callable[[], Any], otherwise: Callable[[], Any]
    ) -> Any:
        return then(), otherwise()

    def loop(self, target: object, bodies: object, operands: Arguments) -> NoReturn:
        self.place.refuse("a loop needs the shapes of what it carries", NEEDS_INPUTS)

    def returning(
        self, result: object, node: Node, written: object = (), numbers_too: bool = False
    ) -> Any:
        return UnknownTensor(node)


def _may_be_tensor(value: object) -> bool:
    return value._is_tensor if isinstance(value, _Attribute) else isinstance(value, torch.Tensor)


def _recorder() -> SymbolicRecorder:
    recorder = patches.current()
    if not isinstance(recorder, SymbolicRecorder):
        raise TraceError("a value was kept from a trace, and has no data. Run the model eagerly.")
    return recorder
