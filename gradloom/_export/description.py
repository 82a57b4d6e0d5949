"""Makes the manifest, from which the object's interface, the header and the loader all follow."""

from __future__ import annotations

from collections.abc import Sequence

from gradloom import __version__
from gradloom._export.names import identifiers
from gradloom._export.nesting import encode_nesting
from gradloom._lowered import Lowered
from gradloom.compiler.codegen.module import program_is_parallel
from gradloom.compiler.ir import graph
from gradloom.compiler.loops.ir import Program
from gradloom.compiler.target import Target
from gradloom.dsl.diagnostics import Error
from gradloom.runtime.artifact import Buffer, Check, Function, Manifest, Platform, Status

_WASM_BYTES = 1 << 31  # what a module can count on addressing


def describe(
    name: str,
    lowered: Sequence[Lowered],
    programs: Sequence[Program],
    target_name: str,
    target: Target,
    max_threads: int,
) -> Manifest:
    symbols = [f"{name}_{k}" for k in range(len(lowered))] if lowered[1:] else [name]
    functions = [_function(*each, max_threads) for each in zip(symbols, lowered, programs)]
    if target.triple.startswith("wasm"):
        for function, program in zip(functions, programs):
            needed = function.workspace_bytes + sum(t.bytes for t in program.arguments)
            if needed >= _WASM_BYTES:
                raise Error(f"{name} needs {needed >> 20} MiB, and wasm32 has room for 2048")
    signature = lowered[0]._signature
    return Manifest(
        name=name,
        gradloom=__version__,
        target=Platform(target_name, target.triple, sorted(target.features)),
        max_threads=max_threads,
        arguments=encode_nesting(signature.argument_tree),
        results=encode_nesting(signature.result_tree),
        functions=functions,
    )


def _function(symbol: str, lowered: Lowered, program: Program, max_threads: int) -> Function:
    signature, source = lowered._signature, lowered._compilation.source
    names = [*signature.arguments, *signature.results]
    are_numbers = [*signature.are_numbers, *[False] * len(signature.results)]
    buffers = [
        Buffer(name, identifier, tensor.dtype.value, list(tensor.shape), is_number)
        for name, identifier, tensor, is_number in zip(
            names, identifiers(names), (*source.inputs, *source.outputs), are_numbers, strict=True
        )
    ]
    scratch = (k.scratch_bytes * (max_threads if k.task.extent > 1 else 1) for k in program.kernels)
    return Function(
        symbol=symbol,
        entry=f"{symbol}_entry",
        inputs=buffers[: len(source.inputs)],
        outputs=buffers[len(source.inputs) :],
        checks=[_check(check) for check in program.checks],
        is_parallel=program_is_parallel(program),
        arena_bytes=program.arena_bytes,
        scratch_bytes=program.scratch_bytes,
        workspace_bytes=program.arena_bytes + max(scratch, default=0),
    )


def _check(check: graph.Check) -> Check:
    before, after = check.message
    status = Status.INDEX_OUT_OF_RANGE if check.is_subscript else Status.VALUE_DOES_NOT_FIT
    # The lines that follow quote the source, under its path on this machine.
    return Check(status.value, [before, after.partition("\n")[0]])
