"""Time what `to_torch` and `to_jax` add to a call, and our threads beside PyTorch's."""

import argparse
import functools
import itertools
import statistics
import time
import timeit
from collections.abc import Callable

import numpy as np

import gradloom as gl

Work = Callable[[], object]


def best_microseconds(work: Work) -> float:
    work()
    return min(timeit.repeat(work, number=200, repeat=25)) / 200 * 1e6


def overhead() -> None:
    """On 8 elements, beside the framework's own op, which shows the price of any call there."""
    import jax
    import torch

    array = np.ones(8, np.float32)
    tensor, leaf, jax_array = torch.ones(8), torch.ones(8, requires_grad=True), jax.numpy.ones(8)

    def in_torch(exp: Callable[[torch.Tensor], torch.Tensor]) -> dict[str, Work]:
        y = exp(leaf)
        return {
            "PyTorch, no gradient": lambda: exp(tensor),
            "PyTorch, forward": lambda: exp(leaf),
            "PyTorch, backward": lambda: torch.autograd.grad(y, leaf, tensor, retain_graph=True),
        }

    def in_jax(exp: Callable[[jax.Array], jax.Array]) -> dict[str, Work]:
        jitted = jax.jit(exp)
        return {
            "JAX, eager": lambda: exp(jax_array).block_until_ready(),
            "JAX, jit": lambda: jitted(jax_array).block_until_ready(),
        }

    ours = in_torch(gl.to_torch(gl.ops.exp)) | in_jax(gl.to_jax(gl.ops.exp))
    theirs = in_torch(torch.exp) | in_jax(jax.numpy.exp)
    print(f"A plain call takes {best_microseconds(lambda: gl.ops.exp(array)):.1f} us.\n")
    print("| call | adapted, us | the framework's own, us |\n|---|---|---|")
    for name in ours:
        own = best_microseconds(theirs[name])
        print(f"| {name} | {best_microseconds(ours[name]):.1f} | {own:.1f} |")


def median_microseconds(*works: Work) -> list[float]:
    """Of each, when they take turns."""
    for work in works:
        work()
    time.sleep(0.1)  # until the threads of the last measurement sleep
    rounds, end = [], time.perf_counter() + 1
    while time.perf_counter() < end:
        rounds.append(list(map(microseconds, works)))
    return [statistics.median(column) for column in zip(*rounds)]


def microseconds(work: Work) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1e6


def threads() -> None:
    """Two pools that fight over the cores are slower in turns than alone.

    `to_torch` runs on PyTorch's threads, and a plain call on our own.
    """
    import torch

    routes = {"to_torch": gl.to_torch(gl.ops.matmul), "plain call": gl.ops.matmul}
    print(f"Matmuls on {torch.get_num_threads()} threads, in us.\n")
    print("| size | route | alone | in turns | PyTorch alone | in turns | both: turns / alone |")
    print("|---|---|---|---|---|---|---|")
    for size, (route, matmul) in itertools.product([128, 512, 1024], routes.items()):
        x = torch.randn(size, size)
        works = functools.partial(matmul, x, x), functools.partial(torch.matmul, x, x)
        alone = [median_microseconds(work)[0] for work in works]
        in_turns = median_microseconds(*works)
        times = " | ".join(f"{time:.0f}" for pair in zip(alone, in_turns) for time in pair)
        print(f"| {size} | {route} | {times} | {sum(in_turns) / sum(alone):.2f} |")


if __name__ == "__main__":
    measurements = {"overhead": overhead, "threads": threads}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.adapters", description=__doc__)
    parser.add_argument("measurement", choices=measurements)
    measurements[parser.parse_args().measurement]()
