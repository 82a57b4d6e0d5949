"""The object file: the JIT's kernels, their constants, a runtime of its own, and C functions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gradloom._native.machine_code import find_target, machine_for
from gradloom._process.progress import enter_phase
from gradloom._system.abi import is_same_platform
from gradloom.compiler.codegen.builder import I1, I32, I64, PTR, Builder, Value, constant
from gradloom.compiler.codegen.entry import Linkage
from gradloom.compiler.codegen.module import emit_program, module_text
from gradloom.compiler.loops.ir import ALIGNMENT
from gradloom.compiler.pipeline import Compilation
from gradloom.compiler.target import NAMED_TARGETS, Target
from gradloom.runtime import llvm, standalone
from gradloom.runtime.artifact import Function, Manifest, Status

_STAMP = "constant.stamp"


def export_target(name: str) -> Target:
    """The host keeps its caches and cores, but only the features that the code can test for."""
    target = find_target(name)
    if name != "host":
        return target
    if target.is_x86:
        return replace(target, features=target.features & standalone.TESTABLE_FEATURES)
    common = next(t for t in NAMED_TARGETS.values() if is_same_platform(t.triple, target.triple))
    return replace(target, triple=common.triple, cpu=common.cpu, features=common.features)


def object_file(manifest: Manifest, compilations: Sequence[Compilation]) -> bytes:
    target = compilations[0].target
    enter_phase("generating code")
    ir = _module(manifest, compilations, target)
    enter_phase("running LLVM")
    # A CPU's name implies features beyond those that are tested for, so it only guides tuning.
    bare = replace(target, cpu="x86-64") if target.is_x86 else target
    return llvm.object_code(ir, machine_for(bare))


def _module(manifest: Manifest, compilations: Sequence[Compilation], target: Target) -> str:
    is_threaded = manifest.max_threads > 1 and any(f.is_parallel for f in manifest.functions)
    threads = manifest.max_threads if is_threaded else 1
    parts = [standalone.standalone_runtime(target.triple, target.features, threads)]
    declarations: dict[str, str] = {}
    constants: dict[bytes, str] = {}
    for function, compilation in zip(manifest.functions, compilations):
        embedded = {
            tensor: constants.setdefault(array.tobytes(), f"constant.{len(constants)}")
            for tensor, array in compilation.constants.items()
        }
        linkage = Linkage(
            entry=function.entry,
            kernel_prefix=f"kernel.{function.symbol}",
            parallel=standalone.DISPATCH,
            embedded=embedded,
            are_outputs_aligned=False,
        )
        functions, needed = emit_program(compilation.program, target, linkage)
        parts += [*functions, _c_function(function, is_threaded and function.is_parallel)]
        parts.append(_alias(manifest.stamped_symbol(function), function))
        declarations |= needed
    parts += [_setter(manifest.name, is_threaded), *declarations.values()]
    parts += [_constant(symbol, data) for data, symbol in constants.items()]
    parts.append(_constant(_STAMP, manifest.stamp()))
    tuning = f'"tune-cpu"="{target.cpu}"' if target.is_x86 else ""
    return module_text(target, parts, tuning)


def _c_function(function: Function, is_threaded: bool) -> str:
    """`int symbol(sizes..., inputs..., outputs..., void *workspace)`."""
    b = Builder()
    count = len(function.inputs) + len(function.outputs)
    pointers = [b.parameter(PTR, "buffer") for _ in range(count)]
    workspace = b.parameter(PTR, "workspace")
    sizes = [b.parameter(I64, "size") for _ in function.sizes]
    table = list(pointers)
    if sizes:
        table.insert(len(function.inputs), _on_stack(b, "i64", sizes, "sizes"))
    buffers = _on_stack(b, "ptr", table, "buffers")

    def require(holds: Value, otherwise: Status) -> None:
        b.return_unless(holds, constant(I32, otherwise))

    require(b.call(standalone.CPU_IS_SUPPORTED, I1), Status.UNSUPPORTED_CPU)
    address, zero = b.convert("ptrtoint", workspace, "i64"), constant(I64, 0)
    excess = b.binary("and", address, constant(I64, ALIGNMENT - 1))
    require(b.compare("ne", address, zero), Status.BAD_WORKSPACE)
    require(b.compare("eq", excess, zero), Status.BAD_WORKSPACE)

    dispatcher = b.call(standalone.OWN_DISPATCHER, PTR) if is_threaded else Value(PTR, "null")
    failed = b.call(function.entry, I32, buffers, workspace, dispatcher)
    status = constant(I32, Status.OK)
    for number, failure in enumerate(function.failures, start=1):
        is_this = b.compare("eq", failed, constant(I32, number))
        status = b.select(is_this, constant(I32, failure.status), status)
    parameters = [*sizes, *pointers, workspace]
    return b.define(function.symbol, parameters, status, standalone.BASELINE, is_exported=True).text


def _on_stack(b: Builder, element: str, values: Sequence[Value], name: str) -> Value:
    array = b.let(PTR, f"alloca [{len(values)} x {element}]", name)
    for position, value in enumerate(values):
        b.do(f"store {value}, {b.offset(array, element, position)}")
    return array


def _alias(symbol: str, function: Function) -> str:
    pointers = ["ptr"] * (len(function.inputs) + len(function.outputs) + 1)
    parameters = ", ".join(["i64"] * len(function.sizes) + pointers)
    return f"@{symbol} = alias i32 ({parameters}), ptr @{function.symbol}"


def _setter(name: str, is_threaded: bool) -> str:
    """Every build has one, so a caller need not change with the shapes or the options."""
    body = f"  call void @{standalone.SET_THREADS}(i32 %count)\n" if is_threaded else ""
    # Nothing else reads the stamp. With `llvm.used`, the bytes would depend on earlier modules.
    body += f"  %kept = load volatile i8, ptr @{_STAMP}\n"
    header = f"define void @{name}_set_threads(i32 %count) {standalone.BASELINE} {{"
    return f"{header}\n{body}  ret void\n}}"


def _constant(symbol: str, data: bytes) -> str:
    escapes = "\\" + data.hex("\\") if data else ""
    return f'@{symbol} = internal constant [{len(data)} x i8] c"{escapes}", align {ALIGNMENT}'
