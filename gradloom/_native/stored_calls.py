"""Code that a later process finds without tracing, for a function that a key can describe.

Its entry in the cache has two programs: one that folds the constants, and the function's own. It
names the arrays that the function holds by their places, and has the values of any others.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from gradloom._native.calls import NativeCall, are_numbers, compile_for, constants_as_inputs
from gradloom._native.code_cache import CodeCache, joined, split
from gradloom._native.folding import Folding, fold_constants
from gradloom._native.machine_code import MachineCode, host_target, machine_code
from gradloom._native.sources import package_digest
from gradloom._native.transposed import orders_of, transposing, with_transposed_inputs
from gradloom._values.arrays import Argument
from gradloom._values.constants import Constant, derived, identity
from gradloom.compiler.ir.dtypes import DTYPE_NAMES
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.ir.graph import Graph
from gradloom.dsl.limits import within_resources
from gradloom.runtime.executable import Slot, load_entry
from gradloom.runtime.native_call import native_call

_MOST_STORED_BYTES = 4 << 20  # of the constants that the function does not hold


def stored_call(
    key: Callable[[], Hashable],
    held: Sequence[Constant],
    trace: Callable[[], Graph],
    arguments: Sequence[Argument],
    name: str,
) -> NativeCall:
    """The key and the arrays that the function holds must decide all that `trace` does."""
    cache, orders = CodeCache(host_target()), orders_of(arguments)
    if not cache.is_on or not (sources := package_digest()):
        return compile_for(fold_constants(trace()), arguments, name)
    flags = are_numbers(arguments)
    whole_key = sources, np.__version__, key(), [*map(identity, held)]
    if not (entry := cache.read(whole_key)):
        graph, places = trace(), {id(array): place for place, array in enumerate(held)}
        others = [array for array in graph.constants.values() if id(array) not in places]
        if sum(array.nbytes for array in others) > _MOST_STORED_BYTES:
            return compile_for(fold_constants(graph), arguments, name)
        places |= {id(array): place for place, array in enumerate(others, start=len(held))}
        count = len(held) + len(others)
        with within_resources(f"compile {name}"):
            entry = _entry(with_transposed_inputs(graph, orders), places, others, count)
        if package_digest() == sources:
            cache.write(whole_key, entry)
    call = _linked(entry, held, flags, name)
    return transposing(call, orders) if orders else call


def _entry(graph: Graph, places: dict[int, int], others: list[Constant], count: int) -> bytes:
    """The constants are numbered: the `count` that are held or others, then the folded ones."""
    folding = Folding.of(graph)
    numbers = {tensor: places[id(array)] for tensor, array in graph.constants.items()}
    numbers |= {tensor: number for number, tensor in enumerate(folding.recipes, start=count)}
    own = folding.rest([np.empty(0)] * len(folding.recipes))  # its code suits any values of these
    programs = [(own, [*own.constants])]
    if folding.recipes:
        maker = constants_as_inputs(folding.maker())
        programs.append((maker, [*maker.inputs]))
    header = {
        "others": [(array.shape, array.dtype.name) for array in others],
        "recipes": list(folding.recipes.values()),
        "programs": [
            (_kinds(each.inputs), _kinds(each.outputs), [numbers[tensor] for tensor in taken])
            for each, taken in programs
        ],
    }
    codes = [machine_code(each, host_target()).encode() for each, _ in programs]
    return joined(header, [*(array.tobytes() for array in others), *codes])


def _linked(entry: bytes, held: Sequence[Constant], flags: Sequence[bool], name: str) -> NativeCall:
    header, parts = split(entry)
    constants = [*held]
    for (shape, dtype), data in zip(header["others"], parts):
        constants.append(np.frombuffer(data, DTYPE_NAMES[dtype].numpy).reshape(shape).copy())
    programs = [*zip(header["programs"], parts[len(header["others"]) :])]

    def fold(places: list[int]) -> list[Constant]:
        (inputs, outputs, taken), code = programs[1]
        call = _call(code, [*map(_slot, inputs)], [*map(_slot, outputs)], [], name)
        values = call(*(constants[number] for number in taken))
        return [values[place] for place in places]

    constants += derived(header["recipes"], fold)
    (inputs, outputs, taken), code = programs[0]
    sources = [constants[number] for number in taken]
    return _call(code, [*map(_slot, inputs, flags)], [*map(_slot, outputs)], sources, name)


def _call(
    encoded: bytes, inputs: list[Slot], outputs: list[Slot], sources: list[Constant], name: str
) -> NativeCall:
    code = MachineCode.decode(encoded)
    return native_call(
        load_entry(code.objects),
        name=name,
        variables=[],
        names=[],
        inputs=inputs,
        constants=code.arrays(sources),
        outputs=outputs,
        messages=code.messages,
        arena_bytes=code.arena_bytes,
        scratch_bytes=code.scratch_bytes,
        returns_tuple=True,
    )


def _kinds(tensors: Iterable[Tensor]) -> list[Any]:
    return [(tensor.shape, tensor.dtype.value) for tensor in tensors]


def _slot(kind: Any, is_number: bool = False) -> Slot:
    return Slot(tuple(kind[0]), DTYPE_NAMES[kind[1]].numpy, is_number)
