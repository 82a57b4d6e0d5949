"""Emits a program as an LLVM module: its kernels, and an entry that launches them in order."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from gradloom.compiler.codegen.alignment import emit_kernel_for_any_alignment
from gradloom.compiler.codegen.builder import identifier
from gradloom.compiler.codegen.entry import Linkage, Probe, emit_entry
from gradloom.compiler.codegen.kernels import emit_kernel
from gradloom.compiler.loops.ir import Kernel, Program
from gradloom.compiler.target import Target


def emit_module(program: Program, target: Target, probe: Probe | None = None) -> str:
    """The functions of a probe are left to the caller to add."""
    functions, declarations = emit_program(program, target, Linkage(probe=probe))
    return module_text(target, [*functions, *declarations.values()])


def emit_kernel_module(kernel: Kernel, symbol: str, target: Target) -> str:
    """One kernel, to be compiled and cached by itself."""
    function = emit_kernel(kernel, symbol, target, is_exported=True)
    return module_text(target, [function.text, *function.declarations.values()])


def emit_entry_module(program: Program, symbols: Mapping[Kernel, str], target: Target) -> str:
    """The entry, for kernels that are in modules of their own."""
    entry = emit_entry(program, symbols, target, Linkage())
    kernels = {name: f"declare void @{name}(ptr, ptr, i64)" for name in symbols.values()}
    return module_text(target, [entry.text, *entry.declarations.values(), *kernels.values()])


def emit_program(
    program: Program, target: Target, linkage: Linkage
) -> tuple[list[str], dict[str, str]]:
    """The kernels and the entry, and their declarations, for a module with other code too."""
    emit = emit_kernel if linkage.are_outputs_aligned else emit_kernel_for_any_alignment
    symbols = {
        kernel: f"{linkage.kernel_prefix}.{k}.{identifier(kernel.name)}"
        for k, kernel in enumerate(program.kernels)
    }
    functions = [emit(kernel, symbol, target) for kernel, symbol in symbols.items()]
    functions.append(emit_entry(program, symbols, target, linkage))
    declarations = {symbol: text for f in functions for symbol, text in f.declarations.items()}
    return [function.text for function in functions], declarations


def module_text(target: Target, parts: Iterable[str], attributes: str = "") -> str:
    """The `attributes` are added to those of the kernels and the entries."""
    # Without the widths, LLVM splits 512-bit vectors on CPUs that prefer 256.
    bits = 8 * target.vector_bytes
    widths = f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
    group = f"attributes #0 = {{ {f'nounwind {widths} {attributes}'.strip()} }}"
    return "\n\n".join([f'target triple = "{target.triple}"', *parts, group]) + "\n"
