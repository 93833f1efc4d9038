"""Sees every call of a plain Python function, by whichever name or container it is reached."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

# Called with the function, a copy of it that is not redirected, and the args and kwargs.
Handler = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]


@contextlib.contextmanager
def redirect_calls(functions: Iterable[Callable[..., Any]], handler: Handler) -> Iterator[None]:
    """Send this thread's calls of `functions` to `handler`. Builtins among them are passed over.

    Swapping a function's code, rather than the names bound to it, also reaches from-imports,
    attributes, closures and partials.
    """
    with contextlib.ExitStack() as undo:
        for function in dict.fromkeys(functions):
            plain = getattr(function, "__func__", function)
            if isinstance(plain, FunctionType):
                undo.callback(setattr, plain, "__code__", plain.__code__)
                plain.__code__ = _forwarding_code(
                    plain.__code__, _dispatcher(function, plain, handler)
                )
        yield


def _dispatcher(function: Any, plain: FunctionType, handler: Handler) -> Callable[..., Any]:
    original = FunctionType(
        plain.__code__, plain.__globals__, plain.__name__, plain.__defaults__, plain.__closure__
    )
    original.__kwdefaults__ = plain.__kwdefaults__
    functools.update_wrapper(original, plain)
    del original.__wrapped__  # type: ignore[attr-defined]
    thread = threading.get_ident()

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        is_bound = function is not plain
        if threading.get_ident() != thread or (is_bound and args[0] is not function.__self__):
            return original(*args, **kwargs)
        if is_bound:
            return handler(function, functools.partial(original, args[0]), args[1:], kwargs)
        return handler(function, original, args, kwargs)

    return dispatch


def _forwarding_code(code: CodeType, dispatch: Callable[..., Any]) -> CodeType:
    """Code that can replace `code`. It keeps the globals, so `dispatch` goes in as a constant."""

    def forward(*args: Any, **kwargs: Any) -> Any:
        callee: Any = "dispatch"
        return callee(*args, **kwargs)

    template = forward.__code__
    return template.replace(
        co_consts=tuple(dispatch if value == "dispatch" else value for value in template.co_consts),
        co_freevars=code.co_freevars,
    )
