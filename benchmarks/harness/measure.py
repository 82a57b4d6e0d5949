"""The method: check every spelling, time them in alternating rounds, and check them again."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.harness import machine
from benchmarks.harness.compare import Reference
from benchmarks.harness.process import Failure, TimedOut, WorkerProcess
from benchmarks.harness.systems import ONE_THREAD, SYSTEMS
from benchmarks.row import Row

OURS = ("gradloom", ONE_THREAD)
HOPELESS = 2  # A spelling this many times slower than its system's best gets no more turns.
ROUNDS_FOR_ALL = 2
TURN_SECONDS = 0.05
COLD_STARTS, COLD_START_SECONDS = 3, 1.5
BRIEF_ROUNDS, BRIEF_TURN_SECONDS = 3, 0.015


@dataclass(frozen=True)
class Settings:
    systems: tuple[str, ...]
    rounds: int
    time_limit: float
    quick: bool
    cold: tuple[str, ...]  # The systems whose first call is timed.


@dataclass
class Outcome:
    """How one system did on one row."""

    turns: dict[str, list[float]] = field(default_factory=dict)  # Seconds a call, by spelling.
    failures: dict[str, Failure] = field(default_factory=dict)  # By spelling or step.
    start_up: float | None = None
    first_call: float | None = None
    peak_bytes: int | None = None

    @property
    def medians(self) -> dict[str, float]:
        return {name: median(times) for name, times in self.turns.items() if times}

    @property
    def fastest(self) -> str | None:
        return min(self.medians, key=self.medians.__getitem__, default=None)

    @property
    def seconds(self) -> float | None:
        return min(self.medians.values(), default=None)

    def contenders(self) -> list[str]:
        best = self.seconds or 0
        return [
            name
            for name, times in self.turns.items()
            if len(times) < ROUNDS_FOR_ALL or min(times) < HOPELESS * best
        ]

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """Record a failure, which disqualifies the spelling of that name, and carry on."""
        try:
            yield
        except Failure as failure:
            self.failures[name] = failure
            self.turns.pop(name, None)


@dataclass(frozen=True)
class Measurement:
    row: str
    outcomes: dict[str, Outcome]
    limits: dict[str, float]  # Seconds, if only copy bandwidth or only the FMA rate counted.

    @property
    def ours(self) -> float | None:
        return self.outcomes.get("gradloom", Outcome()).seconds

    @property
    def ratio(self) -> float | None:
        """The fastest peer's time over ours."""
        peers = [o.seconds for name, o in self.outcomes.items() if name not in OURS and o.seconds]
        return min(peers) / self.ours if peers and self.ours else None

    @property
    def scaling(self) -> float | None:
        """How many times faster all the threads are than one."""
        alone = self.outcomes.get(ONE_THREAD, Outcome()).seconds
        return alone / self.ours if alone and self.ours else None

    @property
    def first_call_over_jax(self) -> float | None:
        ours, theirs = (self.outcomes.get(s, Outcome()).first_call for s in ("gradloom", "jax"))
        return ours / theirs if ours and theirs else None

    @property
    def share_of_limit(self) -> float | None:
        return max(self.limits.values()) / self.ours if self.limits and self.ours else None


class Bench:
    """One process for each system, kept from row to row."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._workers = {name: WorkerProcess(name, settings.time_limit) for name in SYSTEMS}

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()

    def measure(self, row: Row) -> Measurement:
        if sys.stderr.isatty():
            print(f"{row.name} ...\033[K", end="\r", file=sys.stderr, flush=True)
        row.fetch()
        reference = Reference(row.tolerance)
        outcomes = {system: self._enter(system, row, reference) for system in self._systems(row)}
        is_brief = row.brief and self._settings.quick
        rounds, seconds = self._settings.rounds, TURN_SECONDS
        if is_brief:
            rounds, seconds = min(rounds, BRIEF_ROUNDS), BRIEF_TURN_SECONDS
        for _ in range(rounds):
            for system, outcome in outcomes.items():
                self._take_turns(system, row, outcome, seconds)
        for system, outcome in outcomes.items():
            for name in list(outcome.turns):
                with outcome.attempt(name):
                    reference.check(system, self._workers[system].ask("results", row, name))
            if outcome.fastest and system in self._settings.cold:
                self._cold_start(system, row, outcome)
        return Measurement(row.name, outcomes, {} if is_brief else self._limits(row, outcomes))

    def _systems(self, row: Row) -> list[str]:
        """Peers come first, so that one of them provides the reference."""
        chosen = set(self._settings.systems)
        if "gradloom" in chosen:
            chosen.add("library")
        return [system for system in (*row.peers, *OURS) if system in chosen]

    def _enter(self, system: str, row: Row, reference: Reference) -> Outcome:
        """Compile and check each of a system's spellings."""
        worker, outcome = self._workers[system], Outcome()
        with outcome.attempt("loading"):
            for name in worker.ask("spellings", row):
                # A variant of what has just timed out would only do the same.
                if isinstance(outcome.failures.get(name.partition(",")[0]), TimedOut):
                    continue
                with outcome.attempt(name):
                    reference.check(system, worker.ask("results", row, name))
                    outcome.turns[name] = []
        return outcome

    def _take_turns(self, system: str, row: Row, outcome: Outcome, seconds: float) -> None:
        for name in outcome.contenders():
            with outcome.attempt(name):
                outcome.turns[name].append(self._workers[system].ask("turn", row, name, seconds))

    def _cold_start(self, system: str, row: Row, outcome: Outcome) -> None:
        """Each try has a new process and empty caches. Slow compilers get fewer tries."""
        tries: list[tuple[float, float, int | None]] = []
        with outcome.attempt("first call"):
            while len(tries) < COLD_STARTS and sum(t[1] for t in tries) < COLD_START_SECONDS:
                with (
                    TemporaryDirectory() as empty_cache,
                    closing(WorkerProcess(system, self._settings.time_limit, empty_cache)) as fresh,
                ):
                    tries.append(fresh.ask("cold_start", row, outcome.fastest))
            start_ups, first_calls, peaks = zip(*tries)
            outcome.start_up, outcome.first_call = median(start_ups), median(first_calls)
            outcome.peak_bytes = peaks[0]

    def _limits(self, row: Row, outcomes: dict[str, Outcome]) -> dict[str, float]:
        for system, outcome in outcomes.items():
            if outcome.fastest:
                with suppress(Failure):
                    traffic = self._workers[system].ask("traffic", row, outcome.fastest)
                    return machine.limits(traffic, row.multiply_adds())
        return {}
