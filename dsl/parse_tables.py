"""Lark's parser for `grammar.lark`, from the LALR tables that are stored beside it.

Building them takes longer than compiling most ops. `tools/write_parse_tables.py` stores them.
"""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Any

import lark

GRAMMAR = Path(__file__).with_name("grammar.lark")
TABLES = GRAMMAR.with_name("grammar.tables.json")


def lalr_parser(transformer: Any) -> lark.Lark:
    """Tables that were stored for another grammar, or by another Lark, are built afresh."""
    stored = json.loads(TABLES.read_bytes())
    if (stored["grammar"], stored["lark"]) != (grammar_digest(), lark.__version__):
        return _build(transformer)
    data, memo = stored["data"], _numbered(stored["memo"])
    table = data["parser"]["parser"]
    table["states"] = _numbered(table["states"])
    parser: lark.Lark = lark.Lark._load_from_dict(data, memo, transformer=transformer)  # type: ignore[no-untyped-call]
    return parser


def tables_text() -> str:
    data, memo = _build(None).memo_serialize([lark.lexer.TerminalDef, lark.grammar.Rule])
    stored = {"grammar": grammar_digest(), "lark": lark.__version__, "data": data, "memo": memo}
    return json.dumps(stored, separators=(",", ":")) + "\n"


def grammar_digest() -> str:
    return hashlib.sha256(GRAMMAR.read_text("utf-8").encode()).hexdigest()


def _build(transformer: Any) -> lark.Lark:
    return lark.Lark(
        GRAMMAR.read_text("utf-8"),
        parser="lalr",
        lexer="basic",  # the cheapest to set up; it never runs
        start=["file", "placeholder"],
        transformer=transformer,
        keep_all_tokens=True,  # the builder takes its spans from the punctuation
    )


def _numbered(entries: dict[str, Any]) -> dict[int, Any]:
    """JSON has turned the keys into text."""
    return {int(key): value for key, value in entries.items()}
