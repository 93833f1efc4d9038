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
                plain.__code__ = forwarding_code(
                    plain.__code__, _dispatcher(function, plain, handler)
                )
        yield


def _dispatcher(function: Any, plain: FunctionType, handler: Handler) -> Callable[..., Any]:
    original = copy_function(plain)
    thread = threading.get_ident()

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        is_bound = function is not plain
        if threading.get_ident() != thread or (is_bound and args[0] is not function.__self__):
            return original(*args, **kwargs)
        if is_bound:
            return handler(function, functools.partial(original, args[0]), args[1:], kwargs)
        return handler(function, original, args, kwargs)

    return dispatch


def copy_function(function: FunctionType) -> FunctionType:
    """A function that goes on running the present code, whatever `function` is given later."""
    copy = FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def forwarding_code(code: CodeType, callee: Callable[..., Any]) -> CodeType:
    """Code that can replace `code`. It keeps the globals, so `callee` goes in as a constant."""
    stub = _stub(len(code.co_freevars))
    return stub.replace(co_consts=tuple(callee if c == "callee" else c for c in stub.co_consts))


@functools.cache
def _stub(cell_count: int) -> CodeType:
    """Python wants as many cells as the function has, and only its compiler can set them up."""
    cells = ", ".join(f"cell{index}" for index in range(cell_count))
    source = (
        f"def enclose({cells}):\n"
        "    def stub(*args, **kwargs):\n"
        f"        callee, _ = 'callee', [{cells}]\n"
        "        return callee(*args, **kwargs)\n"
        "    return stub\n"
    )
    namespace: dict[str, Any] = {}
    exec(compile(source, "<frozen crossfx stub>", "exec"), namespace)
    return namespace["enclose"](*range(cell_count)).__code__
