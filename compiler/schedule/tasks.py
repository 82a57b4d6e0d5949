"""Divides a group's tiles among tasks, by the machine's cores and never the number of threads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil, log2, prod
from typing import NamedTuple, TypeVar

from gradloom.compiler import prices
from gradloom.compiler.ir.index import Size
from gradloom.compiler.ir.sizes import ceil_div, maximum, minimum

T = TypeVar("T")


class Tiling(NamedTuple):
    """For each shared axis: the size of a tile, and how many tiles in a row make a task."""

    tiles: tuple[int, ...]
    runs: tuple[int, ...]
    chunks: tuple[int, ...]  # how many such runs there are, at most
    cycles: float

    @property
    def tasks(self) -> int:
        return prod(self.chunks)


class Share(NamedTuple):
    """How one axis is divided in a call."""

    tiles: Size
    run: Size
    chunks: Size

    @classmethod
    def of(cls, extent: Size, tile: int, run: int, chunks: int) -> Share:
        """Even an empty axis has a tile, in which a sum along it gets its zero."""
        tiles = maximum(ceil_div(extent, tile), 1)
        longer = maximum(ceil_div(tiles, chunks), run)
        return cls(tiles, longer, minimum(ceil_div(tiles, longer), chunks))


@dataclass(frozen=True)
class Partitioner:
    extents: Sequence[int]
    # The bytes of the results that sum over shared axes, by those axes.
    summed: dict[tuple[int, ...], int]
    cores: int

    def total_work(self, tiles: Sequence[int], cycles: float) -> float:
        """With that of combining partial results. Balance is left out: smaller tiles mend it."""
        counts = [ceil(extent / tile) for extent, tile in zip(self.extents, tiles)]
        for axes, size in self.summed.items():
            along = prod([counts[k] for k in axes])
            cycles += _combining(size, min(along, ceil(2 * self.cores * along / prod(counts))))
        return cycles

    def partition(self, tiles: tuple[int, ...], cycles: float) -> Tiling:
        """Splits the outer axes first, and reduced ones while that pays."""
        counts = tuple([ceil(extent / tile) for extent, tile in zip(self.extents, tiles)])
        most = min(prices.MOST_TASKS, cycles / prices.SMALLEST_TASK)
        # Unless partial results could matter, the outermost axis is as good as any.
        tried = len(tiles) if sum(self.summed.values()) * most > cycles / 10 else 1

        def halved(tiling: Tiling, k: int) -> Tiling:
            runs, chunks = list(tiling.runs), list(tiling.chunks)
            runs[k] = ceil(runs[k] / 2)
            chunks[k] = ceil(counts[k] / runs[k])
            return self._priced(tiles, tuple(runs), tuple(chunks), cycles)

        best = current = self._priced(tiles, counts, (1,) * len(tiles), cycles)
        while 2 * current.tasks <= most:
            axes = [k for k, run in enumerate(current.runs) if run > 1]
            if not axes:
                break
            options = [halved(current, k) for k in axes[:tried]]
            current = first_near_cheapest({option: option.cycles for option in options}, 1.02)
            if self._partial_bytes(current) > prices.PARTIALS_ROOM and best.tasks >= 2 * self.cores:
                break
            if current.cycles < best.cycles:
                best = current
        return best

    def _partial_bytes(self, tiling: Tiling) -> int:
        counts = {axes: prod([tiling.chunks[k] for k in axes]) for axes in self.summed}
        return sum(size * counts[axes] for axes, size in self.summed.items() if counts[axes] > 1)

    def stretched(self, tiling: Tiling, bounds: Sequence[int]) -> Tiling:
        """An axis that is longer than planned gets more tasks, as far as they stay worth it."""
        tiles, runs, chunks = list(tiling.tiles), list(tiling.runs), list(tiling.chunks)
        task = max(tiling.cycles / ceil(tiling.tasks / self.cores) - prices.LAUNCH, 1)
        for k in reversed(range(len(bounds))):
            if bounds[k] == self.extents[k]:
                continue
            if tiles[k] >= self.extents[k] and task < prices.SMALLEST_TILE:
                larger = min(tiles[k] << ceil(log2(prices.SMALLEST_TILE / task)), bounds[k])
                tiles[k], task = larger, task * larger / tiles[k]
            count = ceil(bounds[k] / tiles[k])
            if chunks[k] == 1:
                longer = min(ceil(2 * prices.SMALLEST_TASK / task), ceil(count / runs[k]))
                runs[k], task = runs[k] * longer, task * longer
            # Each chunk of a sum leaves a partial result, for which there must be room.
            summed = sum(size for axes, size in self.summed.items() if k in axes)
            room = prices.MOST_TASKS // tiling.tasks if _combining(summed, 2) < task / 5 else 1
            chunks[k] = min(ceil(count / runs[k]), chunks[k] * room if summed else count)
        return Tiling(tuple(tiles), tuple(runs), tuple(chunks), tiling.cycles)

    def _priced(
        self, tiles: tuple[int, ...], runs: tuple[int, ...], chunks: tuple[int, ...], cycles: float
    ) -> Tiling:
        combine, chain = 0.0, 1
        for axes, size in self.summed.items():
            combine += _combining(size, prod([chunks[k] for k in axes]))
            chain = max(chain, prod([runs[k] for k in axes]))
        tasks = prod(chunks)
        longest = prod([r * t / n for r, t, n in zip(runs, tiles, self.extents) if r * t < n])
        # Threads run at different speeds, so the last task can keep the others waiting.
        busiest = min(ceil(tasks / self.cores) * longest, 1 / self.cores + longest / 2)
        elapsed = (cycles + combine) * min(1, max(busiest, longest) + 0.1 * longest)
        # Tiles add into a running result one by one, so a long run of them loses precision.
        if chain > prices.LONGEST_CHAIN:
            elapsed *= 1 + prices.LONG_CHAIN * log2(chain / prices.LONGEST_CHAIN)
        return Tiling(
            tiles, runs, chunks, elapsed + prices.LAUNCH * (1 + bool(combine) + (tasks > 1))
        )


def _combining(size: int, partials: int) -> float:
    return 3 * size * partials / prices.MEMORY_RATE if partials > 1 else 0


def first_near_cheapest(options: Mapping[T, float], margin: float) -> T:
    """On a near tie the outer axis wins, which keeps a tile's memory together."""
    limit = margin * min(options.values())
    return next(option for option, cycles in options.items() if cycles <= limit)
