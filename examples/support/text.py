"""Reads a text file, however it was saved."""

import codecs
import re
from pathlib import Path

from charset_normalizer import from_bytes

from .script import BadInput

# UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0e-\x1a]")


def read_text(path: Path, encoding: str | None = None) -> tuple[str, str]:
    """The text, with every line ending as a newline, and the encoding that it was read in."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    encoding = encoding or guess_encoding(data)
    if encoding is None:
        raise BadInput(f"{path} does not look like text; if it is, name its --encoding")
    try:
        text = data.decode(encoding, errors="replace").removeprefix("\ufeff")
    except LookupError:
        raise BadInput(f"{encoding!r} is not a text encoding") from None
    if not text.strip():
        raise BadInput(f"{path} is empty")
    if len(CONTROL_CHARACTERS.findall(text)) > len(text) / 50:
        raise BadInput(
            f"{path} does not look like text in {encoding}; if it is, name its --encoding"
        )
    return re.sub(r"\r\n?", "\n", text), encoding


def guess_encoding(data: bytes) -> str | None:
    for mark, encoding in MARKS.items():
        if data.startswith(mark):
            return encoding
    # UTF-16 without a mark can be valid UTF-8 too, but its zeros give it away.
    has_zeros = data.count(0) > len(data) / 100
    if not has_zeros and is_mostly_utf8(data):
        return "utf-8"
    if not has_zeros and is_western(data):
        return "cp1252"
    best = from_bytes(data).best()
    return best.encoding if best else None


def is_mostly_utf8(data: bytes) -> bool:
    """Forgives the odd damaged character, such as one that the end of the file cuts in two."""
    valid = data.decode("utf-8", errors="ignore")
    damaged = len(data) - len(valid.encode())
    beyond_ascii = len(valid) - len(valid.encode("ascii", errors="ignore"))
    return damaged <= beyond_ascii / 10


def is_western(data: bytes) -> bool:
    """Statistics confuse the Latin code pages, so the commonest gets the benefit of the doubt."""
    is_accented_latin = len(data.decode("ascii", errors="ignore")) > 0.8 * len(data)
    return is_accented_latin and bool(from_bytes(data, cp_isolation=["cp1252"]))
