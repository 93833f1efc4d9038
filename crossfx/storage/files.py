"""Writing a file whole or not at all, and turning what goes wrong with one into a clear error."""

from __future__ import annotations

import contextlib
import os
import secrets
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from crossfx.errors import CrossfxError, FileFormatError, InputError, MissingExtraError

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a path to write to, which takes the place of `path` if the block succeeds."""
    target = Path(os.path.realpath(_checked(path)))
    draft = target.with_name(f".crossfx-{secrets.token_hex(8)}{target.suffix[:16]}")
    try:
        if target.exists() and not target.is_file():
            raise InputError(f"cannot write {path}: it is not a regular file. Give a file's path.")
        draft.touch(exist_ok=False)
        try:
            yield draft
            if target.exists():
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            with draft.open("rb") as written:
                os.fsync(written.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot write {path}: {error.strerror or error}. "
            "Check that its folder exists, is writable and has room."
        ) from error


@contextlib.contextmanager
def reading(path: PathLike) -> Iterator[BinaryIO]:
    try:
        # Opening a pipe would wait for a writer.
        if not stat.S_ISREG(os.stat(_checked(path)).st_mode):
            raise InputError(f"cannot read {path}: it is not a regular file. Give a file's path.")
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from error


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory(prefix="crossfx-", ignore_cleanup_errors=True) as folder:
            yield Path(folder)
    except OSError as error:
        raise CrossfxError(
            f"cannot write a temporary file: {error.strerror or error}. "
            "Set TMPDIR to a writable folder that has room."
        ) from error


@contextlib.contextmanager
def parsing(path: PathLike) -> Iterator[None]:
    """Whatever the contents of a file make the code in this block raise is the file's fault."""
    try:
        yield
    except (FileFormatError, MissingExtraError):
        raise
    except Exception as error:
        cause = str(error) if isinstance(error, CrossfxError) else repr(error)
        raise damaged(path, f"its contents are not valid ({cause[:200]})") from error


def damaged(path: PathLike, cause: str) -> FileFormatError:
    return FileFormatError(f"cannot load {path}: {cause}. Copy it again, or write it anew.")


def foreign(path: PathLike) -> FileFormatError:
    return FileFormatError(
        f"{path} is not a crossfx file, or has lost a part. "
        "Give one that Traced.save or Compiled.export wrote."
    )


def check_version(path: PathLike, version: int, newest: int) -> None:
    if version > newest:
        raise FileFormatError(
            f"{path} has format version {version}, and this release reads up to version {newest}. "
            "Upgrade crossfx."
        )
    if version < 1:
        raise damaged(path, f"there is no format version {version}")


def _checked(path: PathLike) -> PathLike:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InputError(f"{path!r} is not a path. Give a string or a pathlib.Path.")
    return path
