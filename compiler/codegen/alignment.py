"""Kernels for callers whose outputs may start anywhere.

A store that goes around the caches faults unless it is aligned. A kernel with such stores is
therefore emitted twice, with and without them, behind a test of its pointers.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gradloom.compiler.codegen.builder import I64, PTR, VOID, Builder, Definition, Value, constant
from gradloom.compiler.codegen.kernels import emit_kernel, kernel_parameters
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.loops.ir import ALIGNMENT, Block, For, If, Kernel, Statement, Store
from gradloom.compiler.target import Target


def emit_kernel_for_any_alignment(kernel: Kernel, symbol: str, target: Target) -> Definition:
    streamed: set[Tensor] = set()
    body = _through_caches(kernel.body, streamed)
    if not streamed:
        return emit_kernel(kernel, symbol, target)
    b = Builder()
    table, _, _ = parameters = kernel_parameters(b)
    positions = [k for k, tensor in enumerate(kernel.parameters) if tensor in streamed]
    b.do(f"br {_are_aligned(b, table, positions)}, label %aligned, label %unaligned")
    b.label("aligned")
    b.call_defined(emit_kernel(kernel, f"{symbol}.aligned", target), VOID, *parameters)
    b.do("ret void")
    b.label("unaligned")
    cached = replace(kernel, lower=lambda: body)
    b.call_defined(emit_kernel(cached, f"{symbol}.unaligned", target), VOID, *parameters)
    return b.define(symbol, parameters)


def _through_caches(body: Sequence[Statement], streamed: set[Tensor]) -> list[Statement]:
    """The body with ordinary stores only. Notes the buffers of those that it changes."""
    changed = []
    for statement in body:
        if isinstance(statement, Store) and statement.bypasses_cache:
            streamed.add(statement.buffer)
            statement = replace(statement, bypasses_cache=False)
        elif isinstance(statement, For | If | Block):
            statement = replace(statement, body=_through_caches(statement.body, streamed))
        changed.append(statement)
    return changed


def _are_aligned(b: Builder, table: Value, positions: Sequence[int]) -> Value:
    bits = constant(I64, 0)
    for position in positions:
        pointer = b.let(PTR, f"load ptr, {b.offset(table, 'ptr', position)}")
        bits = b.binary("or", bits, b.convert("ptrtoint", pointer, "i64"))
    excess = b.binary("and", bits, constant(I64, ALIGNMENT - 1))
    return b.compare("eq", excess, constant(I64, 0))
