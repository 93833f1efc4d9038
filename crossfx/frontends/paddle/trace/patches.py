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
from collections.abc import Callable, Iterable, Iterator
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, ModuleType
from typing import Any, NoReturn

import paddle
from paddle.autograd import PyLayer
from paddle.base.dygraph import base as dygraph
from paddle.base.framework import Variable
from paddle.base.layer_helper_base import LayerHelperBase
from paddle.jit.dy2static.program_translator import StaticFunction

from crossfx.frontends.common.patching import Patch, plain_functions, unpatched
from crossfx.frontends.common.randomness import ignore
from crossfx.frontends.paddle import routing
from crossfx.frontends.paddle.routing import ROUTER, Handler
from crossfx.ir.nest import Function
from crossfx.ir.written.regions import Region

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


# Functions of Paddle's in whose place other code runs under a trace.
SUBSTITUTES: dict[Function, Function] = {}


def entry_points(functions: Iterable[object]) -> Iterator[Patch]:
    """The patches of every way into Paddle, and of `functions`."""
    yield from _discovered_patches()
    yield from (ROUTER.patch_code(f, _call_function, f) for f in plain_functions(functions))
    yield from (ROUTER.patch_code(f, _substitute, other) for f, other in SUBSTITUTES.items())
    # Libraries add methods of their own, so these are looked up each time.
    for name in list(vars(paddle.Tensor)):
        is_method = isinstance(routing.tensor_member(name), FunctionType | MethodDescriptorType)
        if is_method and name not in _INTROSPECTION:
            yield _method_patch(name)


def kept_builtins(function: Any, covered: set[int]) -> Iterator[Patch]:
    """For the kernels that a user's function keeps in its globals, its closure or its layer.

    `covered` has the ids of the namespaces that need no second look, and gains these.
    """
    owner = getattr(function, "__self__", None)
    plain = inspect.unwrap(getattr(function, "__func__", function))
    for namespace in (getattr(plain, "__globals__", None), getattr(owner, "__dict__", None)):
        if type(namespace) is dict and id(namespace) not in covered:
            covered.add(id(namespace))
            yield from _builtin_patches(namespace, namespace)
    for cell in getattr(plain, "__closure__", None) or ():
        yield from _builtin_patches(cell, ["cell_contents"])


@functools.cache
def _discovered_patches() -> list[Patch]:
    patches = [ROUTER.patch_code(f, _call_function, f) for f in public_functions()]
    for name, module in list(sys.modules.items()):
        if any(module is kernels for kernels in (*routing.KERNEL_MODULES, paddle._pir_ops)):
            patches.append(Patch(module, "__class__", lambda plain: _KernelModule))
        elif name.partition(".")[0] == "paddle" and not name.startswith("paddle.base.libpaddle"):
            patches += _builtin_patches(vars(module), vars(module))
    for context in (paddle.no_grad, paddle.enable_grad, paddle.set_grad_enabled):
        patches += [ROUTER.patch(context, "__enter__", _enter)]
        patches += [ROUTER.patch(context, "__exit__", _exit)]
    for context, describe in (
        (paddle.amp.amp_guard, _auto_cast_region),
        (dygraph._switch_tracer_mode_guard_, lambda is_train=True: grad_region(is_train)),
    ):
        # The generator behind a context manager, which its use as a decorator also reaches.
        patches.append(ROUTER.patch_code(inspect.unwrap(context), _run_block, describe))
    return [
        *patches,
        *(Patch(paddle.Tensor, name, _routed_property(name)) for name in _COMPUTED_ATTRIBUTES),
        Patch(PyLayer, "apply", lambda inherited: classmethod(_apply_py_layer)),
        Patch(type(Variable), "__instancecheck__", _admitting_stand_ins),
        ROUTER.patch(paddle.nn.Layer, "__call__", _call_layer),
        ROUTER.patch_code(paddle.seed, _seed, paddle.seed),
        ROUTER.patch_code(paddle.set_rng_state, ignore),
        ROUTER.patch(StaticFunction, "__call__", _call_unconverted),
        ROUTER.patch(LayerHelperBase, "create_parameter", _refuse_new_parameter),
    ]


@functools.cache
def _method_patch(name: str) -> Patch:
    return ROUTER.patch(paddle.Tensor, name, _call_method, name)


class _KernelModule(ModuleType):
    """Routes thousands of kernels with one patch."""

    def __getattribute__(self, name: str) -> object:
        value = super().__getattribute__(name)
        return value if routing.current() is None else routing.routed(value)


def _call_function(
    handler: Handler, eager: Function, f: Function, /, *args: object, **kw: object
) -> Any:
    return handler.call_function(f, eager, args, kw)


def _substitute(
    handler: Handler, eager: Function, other: Function, /, *args: object, **kw: object
) -> Any:
    return other(*args, **kw)


def _call_method(
    handler: Handler, eager: Function, name: str, /, *args: object, **kw: object
) -> Any:
    if name == "__init__":
        # ``paddle.Tensor([1.0])`` makes a real tensor, which is a constant of the graph.
        with routing.handled_by(None):
            return eager(*args, **kw)
    return handler.call_method(name, args, kw)


def _call_layer(
    handler: Handler, eager: Function, layer: object, /, *args: object, **kw: object
) -> Any:
    return handler.call_layer(layer, eager, args, kw)


def _call_unconverted(handler: Handler, eager: Function, f: Any, /, *args: Any, **kw: Any) -> Any:
    """A function under `paddle.jit.to_static` is traced as it was written."""
    return f._call_dygraph_function(*args, **kw)


def _seed(handler: Handler, eager: Function, function: Function, seed: int) -> object:
    """A trace draws nothing, and must not rewind the generator under other threads."""
    getattr(handler, "record_effect", ignore)(function, (seed,))
    return paddle.base.core.default_cpu_generator()


def _builtin_patches(owner: object, names: Iterable[str]) -> list[Patch]:
    """For the kernels, and the `apply` of PyLayers, among some variables."""

    def is_paddles(value: object) -> bool:
        if type(value) is not BuiltinFunctionType:
            return False
        is_apply = value.__name__ == "apply" and isinstance(value.__self__, type(PyLayer))
        return is_apply or id(value) in routing.KERNELS_BY_ID

    return [
        Patch(owner, n, routing.routed_builtin)
        for n in list(names)
        if is_paddles(unpatched(owner, n))
    ]


def _routed_property(name: str) -> Callable[[Any], property]:
    def get(handler: Handler, eager: Function, tensor: object) -> object:
        return handler.get_attribute(tensor, name)

    def assign(handler: Handler, *args: object) -> NoReturn:
        handler.refuse(f"the model assigns to a tensor's .{name}", "Use paddle.assign() instead.")

    return lambda own: property(ROUTER.routed(own.__get__, get), ROUTER.routed(own.__set__, assign))


def _apply_py_layer(py_layer: Any, *args: Any, **kwargs: Any) -> Any:
    handler = routing.current()
    if handler is None:
        return super(PyLayer, py_layer).apply(*args, **kwargs)
    return handler.call_py_layer(py_layer, args, kwargs)


def _admitting_stand_ins(original: Any) -> object:
    """Paddle's code tests for tensors with ``Variable``, whose check ignores `__class__`."""

    def check(cls: type, value: object) -> bool:
        is_stand_in = routing.current() is not None and isinstance(value, paddle.Tensor)
        return is_stand_in or original.__func__(cls, value)

    return classmethod(check)


def _refuse_new_parameter(handler: Handler, *args: object, **kwargs: object) -> NoReturn:
    handler.refuse(
        "the model creates a parameter while it runs",
        "Create it in __init__, or call the model once before tracing it.",
    )


def grad_region(enabled: bool) -> Region:
    context = paddle.enable_grad if enabled else paddle.no_grad
    return Region("enable_grad" if enabled else "no_grad", context)


def _enter(handler: Handler, eager: Function, context: object) -> None:
    eager(context)
    handler.enter_region(grad_region(paddle.is_grad_enabled()))


def _exit(handler: Handler, eager: Function, *args: object) -> None:
    eager(*args)
    handler.exit_region()


def _auto_cast_region(*args: object, **kwargs: object) -> Region:
    signature = inspect.signature(paddle.amp.auto_cast)
    settings = {
        name: value
        for name, value in signature.bind(*args, **kwargs).arguments.items()
        if value != signature.parameters[name].default
    }
    return Region("auto_cast", paddle.amp.auto_cast, settings)


def _run_block(
    handler: Handler,
    eager: Function,
    describe: Callable[..., Region],
    /,
    *args: object,
    **kwargs: object,
) -> Iterator[None]:
    with contextlib.contextmanager(eager)(*args, **kwargs):
        handler.enter_region(describe(*args, **kwargs))
        try:
            yield
        finally:
            handler.exit_region()
