"""LLVM IR text in; optimised text, assembly or an object file out.

The IR arrives vectorised, unrolled and hoisted, so the pipeline only inlines, promotes allocas to
registers and tidies up. Nothing here may change how a floating-point value is rounded.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

from gradloom._system.abi import abi_of
from gradloom.runtime.binding import in_background, locked_llvm, on_llvm_thread, once
from gradloom.runtime.host import cpu_features, host
from gradloom.runtime.llvmlite_internals import emit_object_unlocked, free_pass_manager

# The loader reserves memory by an object's sections, then needs a writable page for the addresses
# of external functions, and aborts if there is none.
_WRITABLE_BYTE = "@gradloom.writable = internal global i8 0"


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
    features = (("+" if on else "-") + name for name, on in sorted(cpu_features().items()))
    return Machine(host().triple, host().cpu, ",".join(features))


@once
def version() -> str:
    with locked_llvm() as llvm:
        import llvmlite

        return f"llvmlite {llvmlite.__version__}, LLVM {llvm.llvm_version_info}"


@on_llvm_thread
def optimised_text(ir: str, machine: Machine | None = None) -> str:
    with _optimised(ir, machine) as (module, _):
        return str(module)


@on_llvm_thread
def assembly(ir: str, machine: Machine | None = None) -> str:
    with _optimised(ir, machine) as (module, target_machine):
        return str(target_machine.emit_assembly(module))


@on_llvm_thread
def object_code(ir: str, machine: Machine | None = None) -> bytes:
    with _optimised(_loadable(ir, machine), machine) as (module, target_machine):
        return bytes(target_machine.emit_object(module))


def object_key(ir: str, machine: Machine) -> str:
    """Equal where one object file will do for another."""
    return repr((version(), machine, abi_of(machine.triple).code_model, _loadable(ir, machine)))


@on_llvm_thread
def start_object_code(
    ir: str, machine: Machine | None = None, finished: SimpleQueue[None] | None = None
) -> Callable[[], bytes]:
    """Leaves most of `object_code` to a thread of its own. The result waits for that."""
    machine = machine or host_machine()
    idle = _idle_target_machines.setdefault(machine, [])
    with locked_llvm() as llvm:
        target_machine = idle.pop() if idle else _new_target_machine(llvm, machine)
        module = _optimised_module(llvm, _loadable(ir, machine), machine, target_machine)

    def emit() -> bytes:
        try:
            code = emit_object_unlocked(llvm, module, target_machine)
            idle.append(target_machine)
            return code
        finally:
            if finished:
                finished.put(None)

    return in_background(emit)


def object_codes(modules: Iterable[str], threads: int) -> list[bytes]:
    """Compiles each module while the next is being made."""
    started: list[Callable[[], bytes]] = []
    finished = SimpleQueue[None]()
    for module in modules:
        if len(started) >= 2 * threads - 1:  # so many keep the cores busy while Python waits
            finished.get()
        started.append(start_object_code(module, finished=finished))
    return [result() for result in started]


def _loadable(ir: str, machine: Machine | None) -> str:
    """Adds what the object needs, although no instruction of the module refers to it."""
    machine = machine or host_machine()
    if machine.is_wasm:
        return ir
    probe = abi_of(machine.triple).stack_probe
    additions = f"{_WRITABLE_BYTE}\n{probe.read_text('utf-8') if probe else ''}"
    kept = [f"ptr {name}" for name in re.findall(r"@[\w.]+", additions)]
    table = f"[{len(kept)} x ptr] [{', '.join(kept)}]"
    used = f'@llvm.compiler.used = appending global {table}, section "llvm.metadata"'
    return "\n".join([ir, additions, used])


@contextmanager
def _optimised(ir: str, machine: Machine | None) -> Iterator[tuple[Any, Any]]:
    machine = machine or host_machine()
    with locked_llvm() as llvm:
        target_machine = _shared_target_machine(llvm, machine)
        with _optimised_module(llvm, ir, machine, target_machine) as module:
            yield module, target_machine


def _optimised_module(llvm: Any, ir: str, machine: Machine, target_machine: Any) -> Any:
    # A context never forgets a type or a constant, so each module gets its own.
    module = llvm.parse_assembly(ir, llvm.create_context())
    try:
        module.triple = machine.triple
        with target_machine.target_data as layout:
            module.data_layout = str(layout)
        module.verify()  # passes abort the process on invalid IR
        _run_passes(llvm, module, target_machine)
    except BaseException:
        module.close()  # the cycle collector might free its context first
        raise
    return module


def _new_target_machine(llvm: Any, machine: Machine) -> Any:
    if machine.triple != host().triple:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    relocation = "static" if machine.is_wasm else "pic"
    model = abi_of(machine.triple).code_model
    return llvm.Target.from_triple(machine.triple).create_target_machine(
        machine.cpu, machine.features, machine.codegen_level, reloc=relocation, codemodel=model
    )


# Never to be given to an engine, which would free it.
_shared_target_machine = functools.cache(_new_target_machine)
# For threads in the background, one each. A new one costs as much as a small module.
_idle_target_machines: dict[Machine, list[Any]] = {}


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
            free_pass_manager(llvm, passes)
