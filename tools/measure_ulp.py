"""Measures the worst error of each math built-in, and prints the table of docs/math.md.

    python tools/measure_ulp.py [--samples N] [name ...]

The tests use the same compiled functions, samples and references, with fewer samples.
"""

from __future__ import annotations

import argparse
import ctypes
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from mpmath import mp  # type: ignore[import-untyped]
from numpy.typing import NDArray

from gradloom.compiler.codegen.builder import Type
from gradloom.compiler.codegen.math import BINARY, UNARY, define
from gradloom.compiler.target import Target

Array = NDArray[np.floating[Any]]

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()

NAMES = [*UNARY, *BINARY]
DTYPES: dict[str, np.dtype[Any]] = {"float": np.dtype("float32"), "double": np.dtype("float64")}
MOST_LANES = 16

# Where long double is no wider than f64, it cannot serve as the reference for f64.
HAS_LONG_DOUBLE = np.finfo(np.longdouble).nmant > 52

X86_LEVELS = {
    "x86-64-v4": {"sse4.1", "avx2", "fma", "avx512f"},
    "x86-64-v3": {"sse4.1", "avx2", "fma"},
    "x86-64-v2": {"sse4.1"},
    "x86-64": set(),
}


def runnable_targets() -> list[Target]:
    """A target for each variant of the code that this machine can run, the best first."""
    triple = llvm.get_process_triple()
    present = {name for name, is_present in llvm.get_host_cpu_features().items() if is_present}
    if not triple.startswith("x86_64"):
        return [Target(triple, "generic", frozenset())]
    return [
        Target(triple, cpu, frozenset(features))
        for cpu, features in X86_LEVELS.items()
        if features <= present
    ]


def machine_for(target: Target, code_model: str = "jitdefault") -> Any:
    features = ",".join(f"+{feature}" for feature in target.features)
    backend = llvm.Target.from_triple(target.triple)
    return backend.create_target_machine(target.cpu, features, codemodel=code_model)


def module_of(names: Iterable[str], types: Iterable[Type], target: Target) -> Any:
    """For each built-in and type, a function `map.<symbol>` that applies it along arrays."""
    pieces: dict[str, str] = {}
    for type in types:
        for name in names:
            definition = define(name, type, target)
            pieces |= definition.declarations
            pieces[definition.symbol] = definition.text + _map(name, type, definition.symbol)
    module = llvm.parse_assembly("\n".join(pieces.values()))
    module.triple = target.triple
    module.verify()
    return module


def _map(name: str, type: Type, symbol: str) -> str:
    arguments = f"{type} %x, {type} %y" if name in BINARY else f"{type} %x"
    return f"""
define void @map.{symbol}(ptr %xs, ptr %ys, ptr %results, i64 %count) {{
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %x.at = getelementptr {type.element}, ptr %xs, i64 %i
  %y.at = getelementptr {type.element}, ptr %ys, i64 %i
  %result.at = getelementptr {type.element}, ptr %results, i64 %i
  %x = load {type}, ptr %x.at, align 4
  %y = load {type}, ptr %y.at, align 4
  %result = call {type} @{symbol}({arguments})
  store {type} %result, ptr %result.at, align 4
  %next = add i64 %i, {type.lanes}
  %more = icmp ult i64 %next, %count
  br i1 %more, label %loop, label %done
done:
  ret void
}}"""


class Compiled:
    """Every built-in for one type and target, callable on arrays."""

    def __init__(self, type: Type, target: Target) -> None:
        self.type = type
        module = module_of(NAMES, [type], target)
        self.engine = llvm.create_mcjit_compiler(module, machine_for(target))
        self.engine.finalize_object()

    def __call__(self, name: str, *arguments: Array) -> Array:
        count = len(arguments[0])
        padded = [np.pad(argument, (0, MOST_LANES)) for argument in arguments]
        results = np.empty_like(padded[0])
        signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64)
        function = signature(self.engine.get_function_address(f"map.{name}.{self.type.suffix}"))
        function(padded[0].ctypes.data, padded[-1].ctypes.data, results.ctypes.data, count)
        return results[:count]


def reference(name: str, *arguments: Array) -> Array:
    """The function in a wider type: f64 for f32, and long double for f64."""
    wide = np.float64 if arguments[0].dtype == np.float32 else np.longdouble
    function: Callable[..., Array] = _erf if name == "erf" else getattr(np, name)
    with np.errstate(all="ignore"):
        return function(*(argument.astype(wide) for argument in arguments))


def _erf(x: Array) -> Array:
    results = np.vectorize(math.erf)(x.astype(np.float64)).astype(x.dtype)
    if x.dtype != np.float64:
        with mp.workprec(80):
            for i in np.flatnonzero((abs(x) < 7) & (x != 0)):
                results[i] = str(mp.erf(float(x[i])))
    return results  # type: ignore[no-any-return]


def ulp_errors(results: Array, exact: Array) -> Array:
    """In units of the last place of the exact value. A wrong NaN or sign is infinitely wrong."""
    info = np.finfo(results.dtype)
    with np.errstate(all="ignore"):
        # Infinity counts as the number that would follow the largest.
        beyond = np.ldexp(exact.dtype.type(1), info.maxexp)
        ours, theirs = np.clip(results, -beyond, beyond), np.clip(exact, -beyond, beyond)
        _, exponent = np.frexp(np.clip(abs(theirs), info.smallest_normal, info.max))
        errors = np.ldexp(abs(ours - theirs), info.nmant + 1 - exponent)
    errors[np.isnan(errors) | (np.signbit(results) != np.signbit(exact))] = np.inf
    errors[np.isnan(results) & np.isnan(exact)] = 0
    return errors  # type: ignore[no-any-return]


def samples(name: str, element: str, count: int) -> list[Array]:
    """Seeded arguments: `count` from each of the regions in which this function could go wrong."""
    regions = _Regions(DTYPES[element], count)
    with np.errstate(all="ignore"):
        columns = zip(*regions.pairs(name)) if name in BINARY else [regions.singles(name)]
        return [np.concatenate([regions.round(part) for part in column]) for column in columns]


class _Regions:
    def __init__(self, dtype: np.dtype[Any], count: int) -> None:
        self.dtype = dtype
        self.count = count
        self.info = np.finfo(dtype)
        self.random = np.random.default_rng(0)

    def round(self, x: Array) -> Array:
        return x.astype(self.dtype)

    def any_bits(self) -> Array:
        return np.frombuffer(self.random.bytes(self.count * self.dtype.itemsize), self.dtype)

    def within(self, limit: float) -> Array:
        return self.random.uniform(-limit, limit, self.count)

    def binades(self, low: int, high: int) -> Array:
        signs = self.random.choice([-1.0, 1.0], self.count)
        exponents = self.random.integers(low, high, self.count)
        return np.ldexp(signs * self.random.uniform(1, 2, self.count), exponents)  # type: ignore[no-any-return]

    def near_subnormal(self) -> Array:
        return self.binades(self.info.minexp - self.info.nmant, self.info.minexp + 4)

    def singles(self, name: str) -> Iterator[Array]:
        yield from (self.any_bits(), self.near_subnormal(), self.binades(-30, 45))
        yield from (self.within(1), self.within(2), self.within(8))
        yield np.sign(self.within(1)) + self.binades(-self.info.nmant, 0)
        if name in ("exp", "expm1", "sinh", "cosh"):
            yield self.within(-1.01 * math.log(self.info.smallest_subnormal))
            yield math.log(self.info.max) + self.within(1)
        elif name in ("sin", "cos", "tan"):
            yield np.round(self.binades(0, 45)) * (math.pi / 2)
        elif name in ("floor", "ceil", "round"):
            yield np.round(self.binades(0, 56)) / 2

    def pairs(self, name: str) -> Iterator[tuple[Array, Array]]:
        yield self.any_bits(), self.any_bits()
        yield self.within(4), self.within(4)
        yield self.within(30), np.round(self.within(30))
        yield self.near_subnormal(), self.near_subnormal()
        yield self.any_bits(), self.near_subnormal()
        if name == "pow":
            # Results from underflow to overflow, which magnify the error of the logarithm most.
            for base in (self.any_bits(), self.within(2), 1 + self.binades(-self.info.nmant, 0)):
                x = abs(self.round(base))
                yield x, self.within(-math.log(self.info.smallest_subnormal)) / np.log(x)
        elif name == "fmod":
            y = self.round(self.within(4))
            yield y * np.round(self.binades(0, 60)), y


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints the worst measured errors, in ULP.")
    parser.add_argument("names", nargs="*", default=NAMES, metavar="name")
    parser.add_argument("--samples", type=int, default=100_000, help="for each region")
    options = parser.parse_args()

    targets = runnable_targets()[:3]
    elements = list(DTYPES) if HAS_LONG_DOUBLE else ["float"]
    compiled = {e: [Compiled(Type(e, 8), target) for target in targets] for e in elements}
    columns = [f"{Type(e).suffix} {target.cpu}" for e in elements for target in targets]
    print(f"| function | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name in options.names:
        worst = []
        for element in elements:
            arguments = samples(name, element, options.samples)
            exact = reference(name, *arguments)
            worst += [ulp_errors(run(name, *arguments), exact).max() for run in compiled[element]]
        print(f"| `{name}` | {' | '.join(f'{error:.2f}' for error in worst)} |", flush=True)


if __name__ == "__main__":
    main()
