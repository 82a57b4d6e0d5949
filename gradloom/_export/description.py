"""Makes the manifest, from which the object's interface, the header and the loader all follow."""

from __future__ import annotations

from collections.abc import Sequence

from gradloom._export.names import identifiers
from gradloom._export.nesting import encode_nesting
from gradloom._native.formulas import formula_of, variables_of
from gradloom._native.machine_code import scheduled
from gradloom._tracing.signature import Signature
from gradloom._version import __version__
from gradloom.compiler.ir.graph import Check
from gradloom.compiler.pipeline import Compilation
from gradloom.dsl.diagnostics import Error
from gradloom.runtime.artifact import (
    Buffer,
    Donation,
    Failure,
    Function,
    Manifest,
    Platform,
    SizeParameter,
    Status,
)
from gradloom.runtime.varying import bounds_note

_WASM_BYTES = 1 << 31  # what a module can count on addressing


def describe(
    name: str,
    signatures: Sequence[Signature],
    compilations: Sequence[Compilation],
    target_name: str,
    max_threads: int,
) -> Manifest:
    symbols = [f"{name}_{k}" for k in range(len(signatures))] if signatures[1:] else [name]
    functions = [_function(*each, max_threads) for each in zip(symbols, signatures, compilations)]
    signature, target = signatures[0], compilations[0].target
    if target.is_wasm:
        for function, compilation in zip(functions, compilations):
            tensor_bytes = sum(tensor.most_bytes for tensor in compilation.program.arguments)
            if (needed := function.workspace_bytes + tensor_bytes) >= _WASM_BYTES:
                problem = f"{name} needs {needed >> 20} MiB, and wasm32 has room for 2048"
                raise Error(problem + bounds_note(function.sizes))
    return Manifest(
        name=name,
        gradloom=__version__,
        target=Platform(target_name, target.triple, sorted(target.features)),
        max_threads=max_threads,
        arguments=encode_nesting(signature.argument_tree),
        results=encode_nesting(signature.result_tree),
        functions=functions,
    )


def _function(
    symbol: str, signature: Signature, compilation: Compilation, max_threads: int
) -> Function:
    source, program = compilation.source, scheduled(compilation)
    names = [*signature.arguments, *signature.results]
    are_numbers = [*signature.are_numbers, *[False] * len(signature.results)]
    buffers = [
        Buffer(name, identifier, tensor.dtype.value, [*map(formula_of, tensor.shape)], is_number)
        for name, identifier, tensor, is_number in zip(
            names, identifiers(names), (*source.inputs, *source.outputs), are_numbers, strict=True
        )
    ]
    variables = variables_of(source.inputs)
    spellings = identifiers((v.name for v in variables), "size", (b.identifier for b in buffers))
    scratch = (
        k.scratch_bytes * (max_threads if k.task.extent != 1 else 1) for k in program.kernels
    )
    return Function(
        symbol=symbol,
        entry=f"{symbol}_entry",
        inputs=buffers[: len(source.inputs)],
        outputs=buffers[len(source.inputs) :],
        checks=[_failure(check) for check in program.checks],
        is_parallel=program.is_parallel,
        arena_bytes=program.arena_bytes,
        scratch_bytes=program.scratch_bytes,
        workspace_bytes=program.arena_bytes + max(scratch, default=0),
        sizes=[
            SizeParameter(**vars(v), identifier=spelling)
            for v, spelling in zip(variables, spellings)
        ],
        requirements=list(map(_first_line, source.requirements.values())),
        donations=[Donation(*pair) for pair in source.donors.items()],
    )


def _failure(check: Check) -> Failure:
    before, after = check.message
    status = Status.INDEX_OUT_OF_RANGE if check.is_subscript else Status.VALUE_DOES_NOT_FIT
    return Failure(status.value, [before, _first_line(after)])


def _first_line(message: str) -> str:
    """Those that follow quote the source, under its path on this machine."""
    return message.partition("\n")[0]
