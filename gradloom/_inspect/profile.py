"""How long each kernel takes, and how near that is to what the machine can do."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gradloom._inspect.limits import copy_bandwidth, peak_flops
from gradloom._inspect.outline import Outline, Run
from gradloom._inspect.timing import launch_times
from gradloom._inspect.wording import counted, duration, shortened
from gradloom._values.arrays import Argument
from gradloom._values.random_data import filled
from gradloom._values.spec import Spec
from gradloom.compiler.ir.dtypes import F64
from gradloom.compiler.ir.expr import Apply, Tensor
from gradloom.compiler.ir.graph import Stage
from gradloom.compiler.ir.printing import printable
from gradloom.compiler.ir.shapes import typical_shape
from gradloom.compiler.ir.terms import postorder
from gradloom.runtime.host import host, thread_count

COLUMNS = ("#", "kernel", "calls", "time", "share", "GFLOP/s", "peak", "GB/s", "copy", "of limit")
_SECONDS = 0.3
_LONGEST_NAME = 40
_CLOCK_TICK = 1e-9


@dataclass(frozen=True)
class KernelProfile:
    """`seconds` is for all its calls together. Each rate is followed by this machine's limit."""

    number: int
    name: str
    calls: int
    seconds: float
    gflops: float
    peak_gflops: float
    gbps: float
    copy_gbps: float
    busiest: str  # the stage with the most work. The kernel is named after what it stores.


class Profile(tuple[KernelProfile, ...]):
    """The kernels, slowest first. It prints as a table."""

    def __repr__(self) -> str:
        table = [COLUMNS, *(cells(self, kernel) for kernel in self)]
        busiest = ["busiest stage", *(shortened(k.busiest, 2 * _LONGEST_NAME) for k in self)]
        widths = [max(map(len, column)) for column in zip(*table)]
        aligned = (
            "  ".join(
                cell.ljust(width) if title == "kernel" else cell.rjust(width)
                for title, cell, width in zip(COLUMNS, row, widths)
            )
            for row in table
        )
        return "\n".join([*map("  ".join, zip(aligned, busiest)), caption(self)])


def cells(profile: Profile, kernel: KernelProfile) -> tuple[str, ...]:
    rates = kernel.gflops, kernel.peak_gflops, kernel.gbps, kernel.copy_gbps
    compute, memory = kernel.gflops / kernel.peak_gflops, kernel.gbps / kernel.copy_gbps
    return (
        str(kernel.number),
        shortened(kernel.name, _LONGEST_NAME),
        str(kernel.calls),
        duration(kernel.seconds),
        f"{kernel.seconds / sum(other.seconds for other in profile):.1%}",
        *(f"{rate:.1f}" for rate in rates),
        f"{compute:.0%} peak" if compute > memory else f"{memory:.0%} copy",
    )


def caption(profile: Profile) -> str:
    total = duration(sum(kernel.seconds for kernel in profile))
    return f"{total} in all, on {counted(thread_count(), 'thread')} of {host().cpu}"


def measure(outline: Outline, given: Mapping[str, Argument]) -> Profile:
    """An input that is not `given`, by name, is filled at random. Sizes are typical."""
    graph = outline.compilation.graph
    wanted = {
        f"{k}: {tensor.name}": given.get(
            tensor.name, Spec(typical_shape(tensor.shape), tensor.dtype.numpy)
        )
        for k, tensor in enumerate(graph.inputs)
    }
    values = zip(filled(wanted, is_positive=True).values(), graph.inputs)
    inputs = [np.asarray(value, tensor.dtype.numpy) for value, tensor in values]
    inputs += [np.array([dim.typical for dim in graph.dims], np.int64)] if graph.dims else []
    times = launch_times(
        outline.program, [*inputs, *outline.compilation.constants.values()], _SECONDS
    )
    seconds = np.bincount([run.number for run in outline.runs], np.median(times, axis=0))
    kernels = (_rated(runs, float(time)) for runs, time in zip(outline.runs_of, seconds))
    return Profile(sorted(kernels, key=lambda kernel: -kernel.seconds))


def _rated(runs: list[Run], seconds: float) -> KernelProfile:
    run, seconds = runs[0], max(seconds, _CLOCK_TICK)
    stages, traffic, rate = run.group.stages, _traffic(run), len(runs) / seconds / 1e9
    is_double = any(stage.tensor.dtype is F64 for stage in stages)
    return KernelProfile(
        run.number,
        run.name,
        len(runs),
        seconds,
        gflops=sum(map(_operations, stages)) * rate,
        peak_gflops=peak_flops() / (2e9 if is_double else 1e9),
        gbps=traffic * rate,
        copy_gbps=copy_bandwidth(traffic) / 1e9,
        busiest=printable(max(stages, key=lambda s: (_operations(s), s.iterations)).tensor.name),
    )


def _operations(stage: Stage) -> int:
    """On floats, as written: `exp` is one."""
    arithmetic = (term for term in postorder([stage.body]) if isinstance(term, Apply))
    count = sum(term.dtype.is_float and term.op not in ("select", "cast") for term in arithmetic)
    return stage.iterations * (count + bool(stage.reducer and stage.tensor.dtype.is_float))


def _traffic(run: Run) -> int:
    """The bytes of its buffers, each once, less what a lookup in a large one cannot reach."""
    reached: Counter[Tensor] = Counter()
    for stage in run.group.stages:
        for read in stage.loads:
            reached[read.tensor] += stage.iterations
    unread = (
        max(0, tensor.size - count) * tensor.dtype.bytes
        for tensor, count in reached.items()
        if tensor not in run.group.writes
    )
    return sum(tensor.bytes for tensor in run.launch.arguments) - sum(unread)
