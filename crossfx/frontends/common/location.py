"""Where the model's code is running, for nodes and for errors."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Callable, Iterator
from typing import NoReturn

import attrs

from crossfx.errors import CrossfxError, ShapeError, TraceError, describe_place
from crossfx.ir.source import Source, find_source, is_internal, source_at


@attrs.define
class TraceLocation:
    """`replayed` is the line of the node being replayed, whose code is no longer on the stack.

    `refusal` outlives an ``except`` in the model, which would take a path that eager does not.
    """

    is_framework: Callable[[str], bool]
    module_path: str = ""
    replayed: Source | None = None
    refusal: TraceError | None = None
    _failure: tuple[BaseException, str] | None = None

    @property
    def source(self) -> Source | None:
        return self.replayed or find_source(self.is_framework)

    def __str__(self) -> str:
        return describe_place(self.module_path, self.source)

    @contextlib.contextmanager
    def inside(self, module_path: str) -> Iterator[None]:
        outer, self.module_path = self.module_path, module_path
        try:
            yield
        except Exception as error:
            if self._failure is None or self._failure[0] is not error:
                self._failure = error, module_path
            raise
        finally:
            self.module_path = outer

    def refuse(self, cause: str, remedy: str) -> NoReturn:
        error = TraceError.at(cause, remedy, self.module_path, self.source)
        self.refusal = self.refusal or error
        raise error

    @contextlib.contextmanager
    def explaining_failures(self, remedy: str) -> Iterator[None]:
        """Turn whatever the model's code raises into a CrossfxError that says where."""
        try:
            yield
        except ShapeError as error:
            raise ShapeError(f"{error}\n  {self._of_failure(error)}") from error
        except (CrossfxError, Warning):
            raise
        except Exception as error:
            if self.refusal is not None:
                raise self.refusal from None
            cause = f"the model raised {type(error).__name__}: {error}"
            raise TraceError(f"{cause}\n  {self._of_failure(error)}\n{remedy}") from error
        if self.refusal is not None:
            raise self.refusal

    def _of_failure(self, error: Exception) -> str:
        """Where in the model an exception was raised."""
        lines = [
            source_at(frame.f_code.co_filename, line)
            for frame, line in traceback.walk_tb(error.__traceback__)
        ]
        own = [
            line for line in lines if not (is_internal(line.file) or self.is_framework(line.file))
        ]
        module_path = self._failure[1] if self._failure and self._failure[0] is error else ""
        return describe_place(module_path, own[-1] if own else self.replayed)
