"""Reroutes Paddle's entry points to the calling thread's handler, for as long as one is active.

Paddle has no hook for tensor-like types, so every way into it is patched. The patches are global,
but a thread without a handler falls through each of them and stays eager.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import sys
import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType
from typing import Any, NoReturn, Protocol

import attrs
import paddle
from paddle.autograd import PyLayer
from paddle.base.dygraph import base as dygraph
from paddle.base.framework import Variable
from paddle.base.layer_helper_base import LayerHelperBase
from paddle.jit.dy2static.program_translator import StaticFunction

from crossfx.frontends.common.redirection import copy_function, forwarding_code
from crossfx.ir.written.regions import Region

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
Function = Callable[..., Any]


class Handler(Protocol):
    """`eager` is the code that the call would have run."""

    def call_function(self, function: Function, eager: Function, args: Args, kwargs: Kwargs) -> Any:
        """A Python function of Paddle's, or an intercepted one of the user's."""

    def call_kernel(self, kernel: Function, args: Args, kwargs: Kwargs) -> Any:
        """One of `paddle._C_ops`."""

    def call_method(self, name: str, args: Args, kwargs: Kwargs) -> Any:
        """A method of the tensor that is the first of `args`."""

    def get_attribute(self, tensor: Any, name: str) -> Any: ...

    def call_layer(self, layer: Any, eager: Function, args: Args, kwargs: Kwargs) -> Any: ...

    def call_py_layer(self, py_layer: type, args: Args, kwargs: Kwargs) -> Any: ...

    def enter_region(self, region: Region) -> None: ...

    def exit_region(self) -> None: ...

    def refuse(self, cause: str, remedy: str) -> NoReturn: ...


class _Thread(threading.local):
    handler: Handler | None = None


_thread = _Thread()


def current() -> Handler | None:
    return _thread.handler


@contextlib.contextmanager
def handled_by(handler: Handler | None) -> Iterator[None]:
    """Send this thread's calls to `handler`. With None they are eager."""
    previous, _thread.handler = _thread.handler, handler
    try:
        yield
    finally:
        _thread.handler = previous


_KERNELS: dict[int, Function] = {
    id(kernel): kernel
    for module in (paddle._C_ops, paddle._legacy_C_ops)
    for kernel in vars(module).values()
    if isinstance(kernel, BuiltinFunctionType)
}

_NAMESPACES = (
    *("paddle", "paddle.tensor", "paddle.linalg", "paddle.fft", "paddle.signal", "paddle.special"),
    *("paddle.nn.functional", "paddle.vision.ops", "paddle.geometric", "paddle.compat"),
    *("paddle.compat.nn.functional", "paddle.incubate.nn.functional"),
)
_OPERATOR_MODULES = (*_NAMESPACES[1:], "paddle.base.dygraph.generated_tensor_methods_patch")
# These tell about a tensor without computing with it, so a real one can answer for itself.
_INTROSPECTION = frozenset(
    (
        *("__new__", "__hash__", "__str__", "__repr__", "__format__", "__len__", "is_tensor"),
        *("dim", "ndimension", "element_size", "is_dense", "is_dist", "_is_initialized"),
        *("is_floating_point", "is_integer", "is_complex", "create_parameter"),
    )
)
_COMPUTED_ATTRIBUTES = ("T", "mT", "data")


@functools.cache
def public_functions() -> dict[Function, str]:
    """Paddle's operators that are written in Python, each with the name that users know."""
    found: dict[Function, str] = {}
    for namespace in _NAMESPACES:
        for name, function in vars(importlib.import_module(namespace)).items():
            is_operator = (
                isinstance(function, FunctionType)
                and function.__module__.startswith(_OPERATOR_MODULES)
                and function.__module__ != "paddle.compat.proxy"
            )
            if not is_operator or name.startswith("_") or name in _INTROSPECTION:
                continue
            if name == function.__name__.lstrip("_") or function not in found:
                found[function] = name
    return found


def kernel_name(kernel: Function) -> str:
    is_legacy = kernel is not _unrouted(getattr(paddle._C_ops, kernel.__name__, None))
    return f"legacy.{kernel.__name__}" if is_legacy else kernel.__name__


def routed(function: Function) -> Function:
    """A node's target as the handler will see it: a kernel cannot be patched where it is stored."""
    return _routed_builtin(function) if id(function) in _KERNELS else function


def tensor_member(name: str) -> Any:
    """A member of `paddle.Tensor` as it is without the patches, or None."""
    patch = _applied.get((id(paddle.Tensor), name))
    return patch.original if patch else vars(paddle.Tensor).get(name)


@attrs.frozen(eq=False)
class Patch:
    """One replaced attribute, or one replaced entry of a module's globals."""

    owner: Any
    name: str
    replacement: Any
    original: Any

    def set(self, value: Any) -> None:
        if isinstance(self.owner, dict):
            self.owner[self.name] = value
        elif value is _INHERITED:
            delattr(self.owner, self.name)
        else:
            setattr(self.owner, self.name, value)


_INHERITED = object()
_lock = threading.RLock()
_holders: Counter[tuple[int, str]] = Counter()
_applied: dict[tuple[int, str], Patch] = {}


class Patches:
    """The patches that one trace holds. Each is undone when its last holder lets go."""

    def __init__(self, functions: Iterable[Function] = ()) -> None:
        plain = (getattr(function, "__func__", function) for function in functions)
        self._functions = [function for function in plain if isinstance(function, FunctionType)]
        self._held: list[tuple[int, str]] = []
        self._namespaces: set[int] = set()

    def __enter__(self) -> Patches:
        try:
            with _lock:
                self._hold(_paddle_patches())
                self._hold(map(_swap_function, self._functions))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        with _lock:
            while self._held:
                key = self._held.pop()
                _holders[key] -= 1
                if not _holders[key]:
                    del _holders[key]
                    patch = _applied.pop(key)
                    patch.set(patch.original)

    def cover(self, function: Any) -> None:
        """Also patch the builtins that a user's function keeps in its globals, closure or layer."""
        owner = getattr(function, "__self__", None)
        plain = inspect.unwrap(getattr(function, "__func__", function))
        for namespace in (getattr(plain, "__globals__", None), getattr(owner, "__dict__", None)):
            if type(namespace) is dict and id(namespace) not in self._namespaces:
                self._namespaces.add(id(namespace))
                with _lock:
                    self._hold(_builtin_patches(namespace))
        for cell in getattr(plain, "__closure__", None) or ():
            with contextlib.suppress(ValueError):
                if builtin := _unrouted(cell.cell_contents):
                    self.add(Patch(cell, "cell_contents", _routed_builtin(builtin), builtin))

    def add(self, patch: Patch) -> None:
        with _lock:
            self._hold([patch])

    def _hold(self, patches: Iterable[Patch]) -> None:
        for patch in patches:
            key = id(patch.owner), patch.name
            if key not in _applied:
                patch.set(patch.replacement)
                _applied[key] = patch
            _holders[key] += 1
            self._held.append(key)


def _paddle_patches() -> Iterator[Patch]:
    yield from _discovered_patches()
    # Libraries patch these two themselves, so they are wrapped as they are found each time.
    yield _wrap(
        paddle.nn.Layer,
        "__call__",
        lambda handler, eager, args, kwargs: handler.call_layer(args[0], eager, args[1:], kwargs),
    )
    for name, member in list(vars(paddle.Tensor).items()):
        is_method = isinstance(member, FunctionType | MethodDescriptorType)
        if is_method and name not in _INTROSPECTION:
            yield _method_patch(name, member)


@functools.cache
def _discovered_patches() -> list[Patch]:
    patches = [_swap_function(function) for function in public_functions()]
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "paddle" and not name.startswith("paddle.base.libpaddle"):
            patches += _builtin_patches(vars(module))
    return [
        *patches,
        *map(_attribute_patch, _COMPUTED_ATTRIBUTES),
        *_region_patches(),
        Patch(PyLayer, "apply", classmethod(_apply_py_layer), _INHERITED),
        _variable_patch(),
        _wrap(StaticFunction, "__call__", _call_unconverted),
        _wrap(LayerHelperBase, "create_parameter", _refuse_new_parameter),
    ]


def _routed(eager: Function, route: Callable[[Handler, Function, Args, Kwargs], Any]) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        handler = _thread.handler
        return eager(*args, **kwargs) if handler is None else route(handler, eager, args, kwargs)

    wrapper.__name__ = eager.__name__
    return wrapper


def _wrap(owner: type, name: str, route: Callable[[Handler, Function, Args, Kwargs], Any]) -> Patch:
    original = vars(owner)[name]
    return Patch(owner, name, _routed(original, route), original)


@functools.lru_cache(maxsize=2048)
def _method_patch(name: str, member: Function) -> Patch:
    wrapper = _routed(member, lambda handler, _, args, kw: handler.call_method(name, args, kw))
    return Patch(paddle.Tensor, name, wrapper, member)


def _attribute_patch(name: str) -> Patch:
    original = vars(paddle.Tensor)[name]

    def assign(handler: Handler, eager: Function, args: Args, kwargs: Kwargs) -> NoReturn:
        handler.refuse(f"the model assigns to a tensor's .{name}", "Use paddle.assign() instead.")

    getter = _routed(original.__get__, lambda h, _, args, kw: h.get_attribute(args[0], name))
    return Patch(paddle.Tensor, name, property(getter, _routed(original.__set__, assign)), original)


def _builtin_patches(namespace: dict[str, Any]) -> list[Patch]:
    # One that another trace has patched is held too, or it would be undone too early.
    builtins = {name: _unrouted(value) for name, value in list(namespace.items())}
    return [Patch(namespace, name, _routed_builtin(b), b) for name, b in builtins.items() if b]


_builtins_by_wrapper: dict[int, Function] = {}


def _unrouted(value: Any) -> Function | None:
    """`value` without its patch, if it is a kernel or a PyLayer's `apply`."""
    if type(value) is not BuiltinFunctionType:
        return _builtins_by_wrapper.get(id(value))
    is_apply = value.__name__ == "apply" and isinstance(value.__self__, type(PyLayer))
    return value if is_apply or id(value) in _KERNELS else None


@functools.cache
def _routed_builtin(builtin: Any) -> Function:
    def route(handler: Handler, eager: Function, args: Args, kwargs: Kwargs) -> Any:
        if id(builtin) in _KERNELS:
            return handler.call_kernel(builtin, args, kwargs)
        return handler.call_py_layer(builtin.__self__, args, kwargs)

    wrapper = _routed(builtin, route)
    _builtins_by_wrapper[id(wrapper)] = builtin
    return wrapper


def _swap_function(function: Any) -> Patch:
    return _swap_code(
        function, lambda handler, eager, args, kw: handler.call_function(function, eager, args, kw)
    )


def _swap_code(function: Any, route: Callable[[Handler, Function, Args, Kwargs], Any]) -> Patch:
    """Patch the function itself, so that from-imports, partials and stored copies see it too."""
    code, wrapper = function.__code__, _routed(copy_function(function), route)
    return Patch(function, "__code__", forwarding_code(code, wrapper), code)


def _apply_py_layer(py_layer: Any, *args: Any, **kwargs: Any) -> Any:
    handler = _thread.handler
    if handler is None:
        return super(PyLayer, py_layer).apply(*args, **kwargs)
    return handler.call_py_layer(py_layer, args, kwargs)


def _variable_patch() -> Patch:
    """Paddle's code tests for tensors with ``Variable``, whose check ignores `__class__`."""
    owner, name = type(Variable), "__instancecheck__"
    original = vars(owner)[name]

    def check(cls: type, value: Any) -> bool:
        is_stand_in = _thread.handler is not None and isinstance(value, paddle.Tensor)
        return is_stand_in or original.__func__(cls, value)

    return Patch(owner, name, classmethod(check), original)


def _call_unconverted(handler: Handler, eager: Function, args: Args, kwargs: Kwargs) -> Any:
    """A function under `paddle.jit.to_static` is traced as it was written."""
    return args[0]._call_dygraph_function(*args[1:], **kwargs)


def _refuse_new_parameter(handler: Handler, eager: Function, args: Args, kwargs: Kwargs) -> Any:
    handler.refuse(
        "the model creates a parameter while it runs",
        "Create it in __init__, or call the model once before tracing it.",
    )


def grad_region(enabled: bool) -> Region:
    return Region(
        *(("enable_grad", paddle.enable_grad) if enabled else ("no_grad", paddle.no_grad))
    )


def _region_patches() -> Iterator[Patch]:
    def enter(handler: Handler, eager: Function, args: Args, kwargs: Kwargs) -> None:
        eager(*args)
        handler.enter_region(grad_region(paddle.is_grad_enabled()))

    def leave(handler: Handler, eager: Function, args: Args, kwargs: Kwargs) -> None:
        eager(*args)
        handler.exit_region()

    for context in (paddle.no_grad, paddle.enable_grad, paddle.set_grad_enabled):
        yield _wrap(context, "__enter__", enter)
        yield _wrap(context, "__exit__", leave)
    yield _generator_patch(paddle.amp.amp_guard, _auto_cast_region)
    yield _generator_patch(
        dygraph._switch_tracer_mode_guard_, lambda is_train=True: grad_region(is_train)
    )


def _auto_cast_region(*args: Any, **kwargs: Any) -> Region:
    signature = inspect.signature(paddle.amp.auto_cast)
    settings = {
        name: value
        for name, value in signature.bind(*args, **kwargs).arguments.items()
        if value != signature.parameters[name].default
    }
    return Region("auto_cast", paddle.amp.auto_cast, settings)


def _generator_patch(context: Function, describe: Callable[..., Region]) -> Patch:
    """Patch the generator behind a context manager, which its use as a decorator also reaches."""

    def route(
        handler: Handler, eager: Function, args: Args, kwargs: Kwargs
    ) -> Generator[None, None, None]:
        with contextlib.contextmanager(eager)(*args, **kwargs):
            handler.enter_region(describe(*args, **kwargs))
            try:
                yield
            finally:
                handler.exit_region()

    return _swap_code(inspect.unwrap(context), route)
