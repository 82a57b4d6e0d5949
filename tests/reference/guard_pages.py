"""Arrays that touch a page which may not be read, so that one stray byte ends the process."""

import ctypes
import mmap
from math import prod

import numpy as np

_LIBC = ctypes.CDLL(None, use_errno=True)
_NO_ACCESS = 0


def poisoned(shape, dtype, side):
    """A fresh array whose "start" or "end" touches the page.

    Its floats are NaN on one side and huge on the other, so whatever depends on memory that was
    never written differs between the two.
    """
    page, size = mmap.PAGESIZE, prod(shape) * np.dtype(dtype).itemsize
    span = -(-size // page) * page
    memory = np.frombuffer(mmap.mmap(-1, span + 2 * page, mmap.MAP_PRIVATE), np.uint8)
    memory[page : page + span] = poison(side)
    _protect(memory.ctypes.data, page, _NO_ACCESS)
    _protect(memory.ctypes.data + page + span, page, _NO_ACCESS)
    return np.ndarray(shape, dtype, memory, page + {"start": 0, "end": span - size}[side])


def poison(side):
    return {"start": 0x7F, "end": 0xFF}[side]


def guarded(array, side):
    """A copy that cannot be written to either."""
    copy = poisoned(array.shape, array.dtype, side)
    copy[...] = array
    if copy.size:
        slack = copy.ctypes.data % mmap.PAGESIZE
        _protect(copy.ctypes.data - slack, slack + copy.nbytes, mmap.PROT_READ)
    return copy


def _protect(address, size, access):
    if _LIBC.mprotect(ctypes.c_void_p(address), ctypes.c_size_t(size), access):
        raise OSError(ctypes.get_errno(), "mprotect failed")
