"""Runs a user's Python code, and turns what it raises into an error at its own line."""

from __future__ import annotations

import linecache
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType, ModuleType

from gradloom.dsl.diagnostics import Error

# Not `__main__`, so that a script's own work is skipped; nor its stem, which may be taken.
_MODULE_NAME = "__target__"

# Elsewhere in Gradloom, a TypeError can be that of a user's function with the wrong arguments.
_CALL_NO_USERS_CODE = ("gradloom.compiler.", "gradloom.dsl.", "gradloom.runtime.")


def import_file(path: Path) -> ModuleType:
    """As with `python file.py`, the file can import those beside it."""
    try:
        source = path.read_bytes()
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    module = sys.modules[_MODULE_NAME] = ModuleType(_MODULE_NAME)
    module.__file__ = str(path)
    sys.path.insert(0, str(path.resolve().parent))
    with blaming(path):
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """A bug of Gradloom's own passes through."""
    try:
        yield
    except BrokenPipeError:
        raise
    except SyntaxError as error:
        message = f"{type(error).__name__}: {error.msg}"
        raise _located(error.filename or str(path), error.lineno or 1, message) from None
    except (Exception, SystemExit) as error:
        message = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
            if _is_bug(error, frame):
                raise
            if _is_users(frame, path):
                raise _located(frame.f_code.co_filename, line, message) from None
        raise Error(f"{path}: {message}") from None


def _is_bug(error: BaseException, frame: FrameType) -> bool:
    is_foreseen = isinstance(error, Error | RecursionError | MemoryError)
    return not is_foreseen and frame.f_globals.get("__name__", "").startswith(_CALL_NO_USERS_CODE)


def _is_users(frame: FrameType, path: Path) -> bool:
    """Whether it runs the file, or code in its folder that is not an installed package."""
    module, file = frame.f_globals.get("__name__", ""), Path(frame.f_code.co_filename).resolve()
    is_installed = module.startswith("gradloom.") or "site-packages" in file.parts
    is_beside = file.is_file() and file.is_relative_to(path.resolve().parent)
    return module == _MODULE_NAME or (is_beside and not is_installed)


def _located(file: str, line: int, message: str) -> Error:
    first, *rest = message.splitlines() or [""]
    code = linecache.getline(file, line).strip()
    return Error("\n".join([f"{file}:{line}: {first}", *([f"    {code}"] if code else []), *rest]))
