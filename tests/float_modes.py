"""Sets a thread's floating-point mode, as PyTorch, XLA or a library built with -ffast-math may."""

import contextlib
import ctypes
import platform

import pytest

# The word of a `fenv_t` with the control register, and the bits of each mode in it.
_WORD, MODES = {
    "x86_64": (7, {"flush": 0x8040, "down": 0x2000, "up": 0x4000}),
    "aarch64": (0, {"flush": 1 << 24, "down": 2 << 22, "up": 1 << 22}),
}.get(platform.machine() if platform.system() == "Linux" else "", (0, {}))
_libc = ctypes.CDLL(None)

each_mode = pytest.mark.parametrize("mode", MODES)


def _environment():
    _libc.fegetenv(environment := (ctypes.c_uint32 * 32)())
    return environment


@contextlib.contextmanager
def float_mode(mode):
    """Also checks that the block leaves the mode as it found it."""
    usual, changed = _environment(), _environment()
    changed[_WORD] |= MODES[mode]
    _libc.fesetenv(changed)
    try:
        yield
        assert _environment()[_WORD] >> 6 == changed[_WORD] >> 6  # the lowest bits are flags
    finally:
        _libc.fesetenv(usual)
