"""Where a patched entry point of Paddle sends its call: to the calling thread's handler."""

from __future__ import annotations

import functools
from types import BuiltinFunctionType
from typing import Any, NoReturn, Protocol

import paddle

from crossfx.frontends.common.patching import MISSING, Router, unpatched
from crossfx.ir.nest import Arguments, Function, Keywords
from crossfx.ir.written.regions import Region


class Handler(Protocol):
    """`eager` is the code that the call would have run."""

    def call_function(
        self, function: Function, eager: Function, args: Arguments, kwargs: Keywords
    ) -> Any:
        """A Python function of Paddle's, or an intercepted one of the user's."""

    def call_kernel(self, kernel: Function, args: Arguments, kwargs: Keywords) -> Any:
        """One of `paddle._C_ops`."""

    def call_method(self, name: str, args: Arguments, kwargs: Keywords) -> Any:
        """A method of the tensor that is the first of `args`."""

    def get_attribute(self, tensor: object, name: str) -> Any: ...

    def call_layer(
        self, layer: object, eager: Function, args: Arguments, kwargs: Keywords
    ) -> Any: ...

    def call_py_layer(self, py_layer: type, args: Arguments, kwargs: Keywords) -> Any: ...

    def enter_region(self, region: Region) -> None: ...

    def exit_region(self) -> None: ...

    def refuse(self, cause: str, remedy: str) -> NoReturn: ...


ROUTER: Router[Handler] = Router("crossfx_paddle_handler")
current, handled_by = ROUTER.current, ROUTER.handled_by
KERNEL_MODULES = (paddle._C_ops, paddle._legacy_C_ops)
KERNELS_BY_ID: dict[int, Function] = {
    id(kernel): kernel
    for module in KERNEL_MODULES
    for kernel in vars(module).values()
    if isinstance(kernel, BuiltinFunctionType)
}


def kernel_name(kernel: Function) -> str:
    is_legacy = kernel is not vars(paddle._C_ops).get(kernel.__name__)
    return f"legacy.{kernel.__name__}" if is_legacy else kernel.__name__


def routed(function: Function) -> Function:
    """A node's target as the handler will see it: a kernel cannot be patched where it is stored."""
    return routed_builtin(function) if id(function) in KERNELS_BY_ID else function


def tensor_member(name: str) -> Any:
    """A member of `paddle.Tensor` as it is without the patches, or None."""
    member = unpatched(paddle.Tensor, name)
    return None if member is MISSING else member


def _call_builtin(handler: Handler, builtin: Any, /, *args: Any, **kwargs: Any) -> Any:
    if id(builtin) in KERNELS_BY_ID:
        return handler.call_kernel(builtin, args, kwargs)
    return handler.call_py_layer(builtin.__self__, args, kwargs)


@functools.cache
def routed_builtin(builtin: Function) -> Function:
    return ROUTER.routed(builtin, _call_builtin)
