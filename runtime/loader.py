"""Puts object files into executable memory."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from string import Template

from gradloom.dsl.diagnostics import Error
from gradloom.runtime.binding import locked_llvm
from gradloom.runtime.host import host
from gradloom.runtime.llvm import host_machine, object_code
from gradloom.runtime.symbols import undefined_symbols


class LoadedCode:
    """An object file, linked against `imports` and the process. Unmapped when this object dies."""

    def __init__(self, code: bytes, imports: Mapping[str, int]) -> None:
        needed = undefined_symbols(code)
        with locked_llvm() as llvm:
            # An engine frees its module and target machine, so it gets its own. llvmlite's memory
            # manager keeps the sections together, which their 32-bit offsets rely on.
            self._engine = llvm.create_mcjit_compiler(
                llvm.parse_assembly(""),
                llvm.Target.from_triple(host().triple).create_target_machine(),
                use_lmm=True,
            )
            for name, address in imports.items():
                llvm.add_symbol(name, address)
            # The engine would end the process instead.
            if missing := sorted(name for name in needed if not llvm.address_of_symbol(name)):
                raise Error(f"cannot load machine code: nothing defines {', '.join(missing)}")
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))

    def address(self, function: str) -> int:
        with locked_llvm():
            address: int = self._engine.get_function_address(function)
        if not address:
            raise Error(f"cannot load machine code: it does not define {function}")
        return address

    def keep_forever(self) -> None:
        """Leaves the code mapped even while the interpreter shuts down."""
        self._engine._owned = True


def runtime_text(*files: str, **constants: object) -> str:
    """This package's `.ll` files as one module, with each `$constant` filled in."""
    text = "\n".join(Path(__file__).with_name(file).read_text("utf-8") for file in files)
    return Template(text).substitute(constants)


def load_runtime(*files: str, imports: Mapping[str, int], **constants: object) -> LoadedCode:
    # Every process pays for this at start-up, and the code is mostly calls and atomics.
    machine = replace(host_machine(), codegen_level=0)
    loaded = LoadedCode(object_code(runtime_text(*files, **constants), machine), imports)
    loaded.keep_forever()  # workers and array destructors outlast every Python object
    return loaded
