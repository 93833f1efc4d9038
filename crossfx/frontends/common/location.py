"""Where the model's code is running, for nodes and for errors."""

from __future__ import annotations

import collections
import contextlib
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import NoReturn

import attrs

from crossfx.errors import CrossfxError, ShapeError, TraceError, describe_place
from crossfx.frontends.common.interrupts import check_interrupts
from crossfx.ir import ops
from crossfx.ir.node import Node
from crossfx.ir.source import Frame, Source, find_source, is_internal, source_at
from crossfx.ir.specs import TensorSpec

TRACE_REMEDY = (
    "Check that the model runs eagerly on such inputs. If it does, keep the layer whole with "
    "trace(..., intercept=[TheLayer])."
)

_current: ContextVar[TraceLocation | None] = ContextVar("crossfx_location", default=None)


@attrs.define
class TraceLocation:
    """The layer and the line that a trace, or a replay, has reached.

    `replayed` is the line of the node being replayed, whose code is no longer on the stack.
    `refusal` outlives an ``except`` in the model, which would take a path that eager does not.
    """

    is_framework: Callable[[str], bool]
    module_path: str = ""
    replayed: Source | None = None
    refusal: TraceError | None = None
    scope: tuple[Frame, ...] = ()
    _calls: collections.Counter[str] = attrs.Factory(collections.Counter)
    _failure: tuple[BaseException, str] | None = None

    @staticmethod
    def current() -> TraceLocation | None:
        """That of the trace or replay that this thread is running."""
        return _current.get()

    @property
    def source(self) -> Source | None:
        return self.replayed or find_source(self.is_framework)

    def __str__(self) -> str:
        return describe_place(self.module_path, self.source)

    @contextlib.contextmanager
    def inside(self, module_path: str) -> Iterator[None]:
        check_interrupts()
        outer, self.module_path = self.module_path, module_path
        try:
            yield
        except Exception as error:
            if self._failure is None or self._failure[0] is not error:
                self._failure = error, module_path
            raise
        finally:
            self.module_path = outer

    @contextlib.contextmanager
    def calling(self, path: str | None, layer: object) -> Iterator[None]:
        """Run a layer's forward, in a new frame of `scope`. A layer without a path gets none."""
        outer = self.scope
        if path is not None:
            self.scope = *outer, Frame(path, type(layer).__name__, self._calls[path], self.source)
            self._calls[path] += 1
        try:
            with self.inside(self.module_path if path is None else path):
                yield
        finally:
            self.scope = outer

    def replaying(self, node: Node) -> contextlib.AbstractContextManager[None]:
        self.replayed, self.scope = node.source, node.scope
        return self.inside(node.module_path)

    def refuse(self, cause: str, remedy: str) -> NoReturn:
        error = TraceError.at(cause, remedy, self.module_path, self.source)
        self.refusal = self.refusal or error
        raise error

    def check_carries(self, before: Sequence[TensorSpec], after: Sequence[object]) -> None:
        """Refuse unless a step of a loop gives tensors like those that it took."""
        specs = [spec for spec in after if isinstance(spec, TensorSpec)]
        if len(specs) < len(after) or not ops.are_alike(before, specs):
            old, new = ([*map(str, side)] for side in (before, after))
            self.refuse(
                f"a step of a loop turns the carries {old} into {new}",
                "Keep their shapes and dtypes, by writing into a tensor of the largest size.",
            )

    @contextlib.contextmanager
    def explaining_failures(self, remedy: str) -> Iterator[None]:
        """Turn whatever the model's code raises into a CrossfxError that says where."""
        token = _current.set(self)
        try:
            yield
        except ShapeError as error:
            raise ShapeError(f"{error}\n  {describe_place(*self._of_failure(error))}") from error
        except (CrossfxError, Warning):
            raise
        except Exception as error:
            if self.refusal is not None:
                raise self.refusal from None
            cause = f"the model raised {type(error).__name__}: {error}"
            raise TraceError.at(cause, remedy, *self._of_failure(error)) from error
        finally:
            _current.reset(token)
        if self.refusal is not None:
            raise self.refusal

    def _of_failure(self, error: Exception) -> tuple[str, Source | None]:
        """Where in the model an exception was raised."""
        lines = [
            source_at(frame.f_code.co_filename, line)
            for frame, line in traceback.walk_tb(error.__traceback__)
        ]
        own = [
            line for line in lines if not (is_internal(line.file) or self.is_framework(line.file))
        ]
        module_path = self._failure[1] if self._failure and self._failure[0] is error else ""
        return module_path, own[-1] if own else self.replayed
