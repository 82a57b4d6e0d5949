"""NumPy's `.npy` and `.npz` formats. Nothing here ever unpickles."""

from __future__ import annotations

import math
import tokenize
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from gradloom.dsl.diagnostics import Error, suggest

_OTHER_FORMATS = {b"PK": "an .npz archive", b"\x80": "a pickle, which is never loaded"}
_SAVE_IT = "Save one array of numbers with `numpy.save`."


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
    magic = file.read(npy.MAGIC_LEN)
    if not magic.startswith(npy.MAGIC_PREFIX):
        kinds = (kind for start, kind in _OTHER_FORMATS.items() if magic.startswith(start))
        raise Error(f"{path} is {next(kinds, 'not a .npy file')}\n{_SAVE_IT}")
    is_first_version = magic.endswith(b"\1\0")
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    try:
        shape, is_fortran, dtype = read_header(file)
        if dtype.hasobject:
            raise Error(f"{path} holds pickled Python objects, which are never loaded\n{_SAVE_IT}")
        # Read before anything is allocated for it, as a damaged header can claim any size.
        data, size = file.read(), math.prod(shape) * dtype.itemsize
        if len(data) < size:
            raise Error(f"{path} is truncated: it has {len(data)} of its {size} bytes of data")
        return np.ndarray(shape, dtype, data, order="F" if is_fortran else "C")
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError):
        raise Error(f"{path} has a truncated or damaged header\n{_SAVE_IT}") from None


def write_array(file: BinaryIO, array: NDArray[Any]) -> None:
    # `numpy.save` asks a file for its position, which a pipe does not have.
    npy.write_array_header_1_0(file, npy.header_data_from_array_1_0(array))
    file.write(array.reshape(-1).data)


def write_archive(file: BinaryIO, arrays: Mapping[str, NDArray[Any]]) -> None:
    """As `numpy.savez`, which cannot name an array `file`."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
