"""NumPy's `.npy` and `.npz` formats. Nothing here ever unpickles."""

from __future__ import annotations

import math
import tokenize
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from gradloom._values.foreign_arrays import unsupported_type
from gradloom.dsl.diagnostics import Error, suggest

_OTHER_FORMATS = {b"PK": "an .npz archive", b"\x80": "a pickle, which is never loaded"}
_SAVE_IT = "Save one array of numbers with `numpy.save`."
_HEADER_READERS = {
    npy.magic(1, 0): npy.read_array_header_1_0,
    npy.magic(2, 0): npy.read_array_header_2_0,
    npy.magic(3, 0): npy.read_array_header_2_0,  # it differs only in the names of fields
}
# NumPy's parser lets through what Python's raises, and that runs out of memory on deep nesting.
_HEADER_ERRORS = (
    *(ValueError, TypeError, LookupError, OverflowError),
    *(SyntaxError, tokenize.TokenError, RecursionError, MemoryError),
)


def read_array(path: Path) -> NDArray[Any]:
    try:
        with path.open("rb") as file:
            return _read(path, file)
    except FileNotFoundError:
        neighbours = (neighbour.name for neighbour in path.parent.glob("*.npy"))
        hint = suggest(path.name, neighbours) or f"It was looked for in {path.absolute().parent}."
        raise Error(f"there is no file {path}\n{hint}") from None
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}") from None


def _read(path: Path, file: BinaryIO) -> NDArray[Any]:
    shape, is_fortran, dtype = _read_header(path, file)
    if dtype.hasobject:
        raise Error(f"{path} holds pickled Python objects, which are never loaded\n{_SAVE_IT}")
    if dtype.kind not in "biuf":
        raise Error(f"{path} {unsupported_type(dtype)}")
    # Read before anything is allocated for it, as a damaged header can claim any size.
    data, size = file.read(), math.prod(shape) * dtype.itemsize
    if len(data) < size:
        raise Error(f"{path} is truncated: it has {len(data)} of its {size} bytes of data")
    if len(data) > size and not data.startswith(npy.MAGIC_PREFIX, size):  # or more arrays follow
        raise Error(f"{path} is damaged: it has {len(data)} bytes of data, and should have {size}")
    return np.ndarray(shape, dtype, data, order="F" if is_fortran else "C")


def _read_header(path: Path, file: BinaryIO) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    magic = file.read(npy.MAGIC_LEN)
    if not magic.startswith(npy.MAGIC_PREFIX):
        kinds = (kind for start, kind in _OTHER_FORMATS.items() if magic.startswith(start))
        raise Error(f"{path} is {next(kinds, 'not a .npy file')}\n{_SAVE_IT}")
    try:
        with warnings.catch_warnings(action="ignore"):  # of old spellings, which are still read
            shape, is_fortran, dtype = _HEADER_READERS[magic](file)
        np.broadcast_to(np.empty((), dtype), shape)  # refuses a shape that no array can have
    except _HEADER_ERRORS:
        raise Error(f"{path} has a truncated or damaged header\n{_SAVE_IT}") from None
    return shape, is_fortran, dtype


def write_array(file: BinaryIO, array: NDArray[Any]) -> None:
    # `numpy.save` asks a file for its position, which a pipe does not have.
    npy.write_array_header_1_0(file, npy.header_data_from_array_1_0(array))
    file.write(array.reshape(-1).data)


def write_archive(file: BinaryIO, arrays: Mapping[str, NDArray[Any]]) -> None:
    """As `numpy.savez`, which cannot name an array `file`."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            file_name = f"{name}.npy".encode(errors="backslashreplace").decode()  # as it is printed
            with archive.open(file_name, "w", force_zip64=True) as member:
                np.save(member, array)
