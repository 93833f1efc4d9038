"""The places where Torch offers no hook to see a call. Other threads are not affected."""

from __future__ import annotations

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch._higher_order_ops.utils
from torch.autograd.function import FunctionMeta

from crossfx.frontends.torch.fake.numbers import DISGUISES
from crossfx.frontends.torch.trace import regions
from crossfx.ir.proxy import Proxy

if TYPE_CHECKING:
    from crossfx.frontends.torch.trace.session import Session

ACTIVE: ContextVar[Session | None] = ContextVar("crossfx_torch_session", default=None)

_lock = threading.Lock()
_undo = contextlib.ExitStack()
_users = 0


@contextlib.contextmanager
def serving(session: Session | None) -> Iterator[None]:
    """Route this thread's calls to `session`, or with None to Torch as it is."""
    global _users
    with _lock:
        if _users == 0:
            for owner, name, handler in _PATCHES:
                _install(owner, name, handler)
        _users += 1
    token = ACTIVE.set(session)
    try:
        yield
    finally:
        ACTIVE.reset(token)
        with _lock:
            _users -= 1
            if _users == 0:
                _undo.close()


def _install(owner: Any, name: str, handler: Callable[..., Any]) -> None:
    original = vars(owner).get(name) or getattr(type, name)

    @functools.wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        session = ACTIVE.get()
        if session is None:
            return original(*args, **kwargs)
        return handler(session, original, *args, **kwargs)

    if name in vars(owner):
        _undo.callback(setattr, owner, name, original)
    else:
        _undo.callback(delattr, owner, name)
    setattr(owner, name, patched)


def _call_layer(session: Session, original: Any, layer: Any, /, *args: Any, **kwargs: Any) -> Any:
    return session.call_layer(layer, args, kwargs)


def _function_attribute(session: Session, original: Any, cls: type, name: str) -> Any:
    """``apply`` is often bound early, but it looks `forward` up on every call."""
    found = original(cls, name)
    return functools.partial(session.apply_function, cls, found) if name == "forward" else found


def _cond(
    session: Session, original: Any, pred: Any, true_fn: Any, false_fn: Any, operands: Any = ()
) -> Any:
    return session.cond(pred, lambda: true_fn(*operands), lambda: false_fn(*operands))


def _higher_order(
    session: Session, original: Any, function: Any, args: Any, kwargs: Any = None
) -> Any:
    """Reached by a ``cond`` that was imported by name, and by Torch's loops."""
    if function.__name__ != "_cond_op_wrapper":
        session.refuse_higher_order(function.__name__.strip("_").removesuffix("_op_wrapper"))
    return _cond(session, original, *args)


def _enter(session: Session, original: Any, context: Any) -> Any:
    session.enter_region(context)
    with torch._C.DisableTorchFunction():
        return original(context)


def _exit(session: Session, original: Any, context: Any, *exception: Any) -> Any:
    session.exit_region(context)
    with torch._C.DisableTorchFunction():
        return original(context, *exception)


def _check_all(
    session: Session, original: Any, error: type, truth: Any, message: Any = None
) -> None:
    text = message() if callable(message) else message
    torch._assert_async(truth.all(), str(text or "a check in the model failed"))


def _is_causal(
    session: Session, original: Any, mask: Any, is_causal: Any = None, size: Any = None
) -> bool:
    """Torch looks at a mask's data only to find a faster way to the same result."""
    return is_causal is True


def _sqrt(session: Session, original: Any, number: Any) -> Any:
    if isinstance(number, Proxy):
        return number.apply_operator(original, number)
    return torch.sym_sqrt(number) if isinstance(number, DISGUISES) else original(number)


def _product(session: Session, original: Any, sizes: Any, *args: Any, **kwargs: Any) -> Any:
    is_symbolic = isinstance(sizes, tuple | list) and any(isinstance(n, DISGUISES) for n in sizes)
    is_plain_call = not args and not kwargs
    return math.prod(sizes) if is_symbolic and is_plain_call else original(sizes, *args, **kwargs)


def _is_exporting(session: Session, original: Any) -> bool:
    """Libraries take no shortcuts for particular sizes in an export."""
    return session.is_symbolic or original()


_PATCHES: list[tuple[Any, str, Callable[..., Any]]] = [
    (torch.nn.Module, "__call__", _call_layer),
    (FunctionMeta, "__getattribute__", _function_attribute),
    (torch, "cond", _cond),
    (torch._higher_order_ops.utils, "_hop_compile_and_call", _higher_order),
    (torch, "_check_tensor_all_with", _check_all),
    (torch.nn.modules.transformer, "_detect_is_causal_mask", _is_causal),
    (torch.backends.mha, "get_fastpath_enabled", lambda session, original: False),
    (math, "sqrt", _sqrt),
    (np, "prod", _product),
    (torch.compiler, "is_compiling", _is_exporting),
    (torch.compiler, "is_exporting", _is_exporting),
    *((context, "__enter__", _enter) for context in regions.CONTEXTS),
    *((context, "__exit__", _exit) for context in regions.CONTEXTS),
]
