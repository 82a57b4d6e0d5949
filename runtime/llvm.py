"""LLVM IR text in; optimised text, assembly or an object file out.

The IR arrives vectorised, unrolled and hoisted, so the pipeline only inlines, promotes allocas to
registers and tidies up. Nothing here may change how a floating-point value is rounded.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from gradloom.runtime.binding import locked_llvm, once, sheltered
from gradloom.runtime.host import host

# The loader reserves memory by an object's sections, then needs a writable page for the addresses
# of external functions, and aborts if there is none.
_WRITABLE_BYTE = """
@gradloom.writable = internal global i8 0
@llvm.compiler.used = appending global [1 x ptr] [ptr @gradloom.writable], section "llvm.metadata"
"""


@dataclass(frozen=True)
class Machine:
    """What to generate code for. `features` is in LLVM's form: `+avx2,-avx512f`."""

    triple: str
    cpu: str
    features: str = ""
    codegen_level: int = 2

    @property
    def is_wasm(self) -> bool:
        return self.triple.startswith("wasm")


@once
def host_machine() -> Machine:
    # Absent features are listed too: a hypervisor may hide some that the CPU's name implies.
    with locked_llvm() as llvm:
        return Machine(host().triple, host().cpu, llvm.get_host_cpu_features().flatten())


@once
def version() -> str:
    with locked_llvm() as llvm:
        import llvmlite

        return f"llvmlite {llvmlite.__version__}, LLVM {llvm.llvm_version_info}"


@sheltered
def optimised_text(ir: str, machine: Machine | None = None) -> str:
    with _optimised(ir, machine) as (module, _):
        return str(module)


@sheltered
def assembly(ir: str, machine: Machine | None = None) -> str:
    with _optimised(ir, machine) as (module, target_machine):
        return str(target_machine.emit_assembly(module))


@sheltered
def object_code(ir: str, machine: Machine | None = None) -> bytes:
    writable = "" if machine and machine.is_wasm else _WRITABLE_BYTE
    with _optimised(ir + writable, machine) as (module, target_machine):
        return bytes(target_machine.emit_object(module))


@contextmanager
def _optimised(ir: str, machine: Machine | None) -> Iterator[tuple[Any, Any]]:
    machine = machine or host_machine()
    # A context never forgets a type or a constant, so each module gets its own.
    with locked_llvm() as llvm, llvm.parse_assembly(ir, llvm.create_context()) as module:
        target_machine = _target_machine(llvm, machine)
        module.triple = machine.triple
        with target_machine.target_data as layout:
            module.data_layout = str(layout)
        module.verify()  # passes abort the process on invalid IR
        _run_passes(llvm, module, target_machine)
        yield module, target_machine


@functools.cache
def _target_machine(llvm: Any, machine: Machine) -> Any:
    """Shared by all modules, and so never to be given to an engine, which would free it."""
    if machine.triple != host().triple:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    relocation = "static" if machine.is_wasm else "pic"
    return llvm.Target.from_triple(machine.triple).create_target_machine(
        machine.cpu, machine.features, machine.codegen_level, reloc=relocation, codemodel="small"
    )


def _run_passes(llvm: Any, module: Any, target_machine: Any) -> None:
    # Neither a builder nor a manager survives a second run.
    with (
        llvm.create_pipeline_tuning_options() as options,
        llvm.create_pass_builder(target_machine, options) as builder,
        llvm.create_new_module_pass_manager() as passes,
    ):
        try:
            passes.add_always_inliner_pass()
            passes.add_global_dead_code_eliminate_pass()
            passes.add_sroa_pass()
            passes.add_dead_code_elimination_pass()
            passes.run(module, builder)
        finally:
            # llvmlite's `close` finds an empty `_dispose` first, and would leak the manager.
            llvm.NewPassManager._dispose(passes)
            passes.detach()
