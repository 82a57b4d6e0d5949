"""Loads the machine code that the adapters hand to a framework."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from string import Template

from gradloom.runtime.llvm import host_machine, object_code
from gradloom.runtime.loader import LoadedCode


def load_template(file: str, imports: Mapping[str, int], **constants: object) -> LoadedCode:
    """An `.ll` file of this package, loaded for good, with each `$constant` filled in."""
    text = Template(Path(__file__).with_name(file).read_text("utf-8")).substitute(constants)
    code = LoadedCode(object_code(text, replace(host_machine(), codegen_level=0)), imports)
    code.keep_forever()  # a framework's threads may be in it while the interpreter shuts down
    return code
