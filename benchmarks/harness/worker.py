"""The process that holds one system. It runs the methods of `Worker` on request."""

import sys
from collections.abc import Callable
from itertools import chain, repeat
from multiprocessing.connection import Connection
from statistics import median
from time import perf_counter

import numpy as np

from benchmarks.harness import memory
from benchmarks.harness.systems import SYSTEMS, Call, System
from benchmarks.row import AS_GIVEN, Array, Row, Spelling, Spellings, Tensor

WARM_UP_SHARE = 0.2  # To refill the caches and wake the pool after another system's turn.
SAMPLE_SECONDS = 1e-4  # Shorter calls are timed in batches, so that the clock costs nothing.


class Worker:
    """Every request names its row, so a replacement for a killed worker needs no history."""

    def __init__(self, system: Callable[[], System]) -> None:
        start = perf_counter()
        self._system = system()
        self._importing = perf_counter() - start
        self._row: Row | None = None
        self._inputs: list[Array] = []
        self._spellings: Spellings = {}
        self._calls: dict[str, Call] = {}

    def spellings(self, row: Row) -> list[str]:
        self._switch_to(row)
        return list(self._spellings)

    def results(self, row: Row, name: str) -> list[Array]:
        returned = self._call(row, name)()
        tensors = returned if isinstance(returned, tuple) else (returned,)
        layouts = chain(self._spellings[name].result_layouts, repeat(AS_GIVEN))
        return [layout.restore(self._system.to_numpy(t)) for t, layout in zip(tensors, layouts)]

    def traffic(self, row: Row, name: str) -> int:
        results = self.results(row, name)
        return row.traffic(self._inputs, results)

    def turn(self, row: Row, name: str, seconds: float) -> float:
        """The median seconds of a call, over one short turn."""
        call = self._call(row, name)
        estimate = median(sample(call, WARM_UP_SHARE * seconds, batch=1))
        return median(sample(call, seconds, batch=max(1, int(SAMPLE_SECONDS / estimate))))

    def cold_start(self, row: Row, name: str) -> tuple[float, float, int | None]:
        """In a fresh worker: the seconds of start-up and of the first call, and later calls' bytes.

        Start-up is the imports and the conversion of the inputs, which starts JAX's backend.
        Memory counts from before the first call, so that arenas and pools which a system keeps
        between calls are included, and what its compiler has freed is not, unless the row asks.
        """
        inputs = row.inputs(np.random.default_rng(0))
        start = perf_counter()
        spelling = self._system.spellings(row)[name]  # This is where Loom source is parsed.
        loading = perf_counter() - start
        args = self._arguments(spelling, inputs)
        start_up = self._importing + perf_counter() - start - loading
        baseline = memory.settle()

        start = perf_counter()
        call = self._system.bind(spelling, args)
        call()
        first_call = loading + perf_counter() - start

        if baseline is None:
            return start_up, first_call, None
        if not row.peak_counts_first_call:
            memory.settle()
        call()
        return start_up, first_call, max(memory.peak() - baseline, 0)

    def _switch_to(self, row: Row) -> None:
        if row != self._row:
            self._row, self._calls = None, {}
            self._system.reset()
            self._inputs = row.inputs(np.random.default_rng(0))
            self._spellings = self._system.spellings(row)
            self._row = row

    def _call(self, row: Row, name: str) -> Call:
        self._switch_to(row)
        if name not in self._calls:
            spelling = self._spellings[name]
            call = self._system.bind(spelling, self._arguments(spelling, self._inputs))
            call()
            self._calls[name] = call
        return self._calls[name]

    def _arguments(self, spelling: Spelling, inputs: list[Array]) -> list[Tensor]:
        layouts = chain(spelling.layouts, repeat(AS_GIVEN))
        return [self._system.from_numpy(layout.arrange(a)) for a, layout in zip(inputs, layouts)]


def sample(call: Call, duration: float, batch: int) -> list[float]:
    """Seconds for each call, averaged over a batch, until `duration` has passed."""
    samples: list[float] = []
    deadline = perf_counter() + duration
    while (start := perf_counter()) < deadline or not samples:
        for _ in range(batch):
            call()
        samples.append((perf_counter() - start) / batch)
    return samples


def serve(system: str, connection: Connection) -> None:
    worker = None
    while True:
        try:
            method, args = connection.recv()
        except EOFError:
            return
        try:
            worker = worker or Worker(SYSTEMS[system])
            connection.send((getattr(worker, method)(*args), None))
        except Exception as error:
            connection.send((None, f"{type(error).__name__}: {error}"))


if __name__ == "__main__":
    serve(sys.argv[1], Connection(int(sys.argv[2])))
