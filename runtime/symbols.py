"""Reads which symbols an object file needs from outside. llvmlite has no call for that."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from gradloom.dsl.diagnostics import Error

_ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_ELF_SYMBOL_TABLE = 2
_MACH_O_64 = b"\xcf\xfa\xed\xfe"
_MACH_O_SYMBOL_TABLE = 2
_MACH_O_UNDEFINED_EXTERNAL = 1


def undefined_symbols(code: bytes) -> frozenset[str]:
    """The names, as LLVM IR spells them, that `code` uses but does not define."""
    try:
        if code.startswith(_ELF_64_LITTLE_ENDIAN):
            return frozenset(_undefined_in_elf(code)) - {"", "_GLOBAL_OFFSET_TABLE_"}
        if code.startswith(_MACH_O_64):
            return frozenset(_undefined_in_mach_o(code))
    except (struct.error, IndexError, ValueError) as cause:
        raise Error("cannot load machine code: the object file is damaged") from cause
    raise Error("cannot load machine code: it is not a 64-bit ELF or Mach-O object file")


def _undefined_in_elf(code: bytes) -> Iterator[str]:
    headers, header_bytes, count = struct.unpack_from("<40xQ10xHH", code)
    sections = [
        struct.unpack_from("<4xI16xQQI20x", code, headers + i * header_bytes) for i in range(count)
    ]
    for kind, start, size, names_section in sections:
        if kind == _ELF_SYMBOL_TABLE:
            _, names, _, _ = sections[names_section]
            for name, section in struct.iter_unpack("<I2xH16x", code[start : start + size]):
                if section == 0:
                    yield _string_at(code, names + name)


def _undefined_in_mach_o(code: bytes) -> Iterator[str]:
    (commands,) = struct.unpack_from("<16xI", code)
    position = 32
    for _ in range(commands):
        kind, size = struct.unpack_from("<II", code, position)
        if kind == _MACH_O_SYMBOL_TABLE:
            start, count, names = struct.unpack_from("<8xIII", code, position)
            for name, flags in struct.iter_unpack("<IB11x", code[start : start + 16 * count]):
                if flags == _MACH_O_UNDEFINED_EXTERNAL:
                    yield _string_at(code, names + name).removeprefix("_")
        position += size


def _string_at(code: bytes, start: int) -> str:
    return code[start : code.index(b"\0", start)].decode()
