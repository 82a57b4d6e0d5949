import importlib
import os
from pathlib import Path

import pytest

import gradloom as gl

ROOT = Path(__file__).parents[2]

# For meshes. JAX reads it on import, and whichever test comes first imports it.
os.environ["JAX_NUM_CPU_DEVICES"] = "4"


def optional(name):
    """Optional for users, but CI must not lose these tests without a word."""
    if os.environ.get("CI") == "true":
        return importlib.import_module(name)
    return pytest.importorskip(name, reason=f"this test needs the package {name}")


@pytest.fixture
def torch():
    torch = optional("torch")
    torch.manual_seed(0)
    return torch


@pytest.fixture
def jax():
    jax = optional("jax")
    importlib.import_module("jax.test_util")
    return jax


@pytest.fixture
def distributed():
    return optional("distributed")


MINE = """
op pick(x: T[B, K], labels: i32[B]) -> y:
    y[b] = x[b, labels[b]] ** 3

op softplus(x: T[...]) -> y:
    y = log(1 + exp(x))

grad softplus saves y:
    x.grad = y.grad * (1 - exp(-y))

op wave(x: T[...]) -> y:
    phase = x * x
    y = sin(phase)

grad wave saves x, phase:
    x.grad = y.grad * cos(phase) * 2 * x

op rounded(x: T[...]) -> y:
    y = floor(x)

grad rounded:
    x.grad = y.grad

op clipped(x: T[...]) -> y:
    y = x

grad clipped:
    x.grad = clip_by_value(y.grad, -1, 1)
"""


@pytest.fixture(scope="session")
def mine():
    return gl.loads(MINE)


@pytest.fixture(
    params=["softmax", "matmul", "cumsum", "saves output", "saves intermediate", "scan", "function"]
)
def case(request, mine):
    """A differentiable function, and the shapes of its arguments."""
    scan = gl.load(ROOT / "examples/own_ops/selective_scan.loom").selective_scan

    def function(x, w):
        y = gl.ops.tanh(x @ w)
        return y, gl.ops.sum(y * y), y, x

    return {
        "softmax": (gl.ops.softmax, [(2, 3)]),
        "matmul": (gl.ops.matmul, [(2, 3), (3, 2)]),
        "cumsum": (gl.ops.cumsum, [(4,)]),
        "saves output": (mine.softplus, [(3,)]),
        "saves intermediate": (mine.wave, [(3,)]),
        "scan": (scan, [(1, 3, 2), (1, 3, 2), (2, 2), (1, 3, 2), (1, 3, 2), (2,)]),
        "function": (function, [(2, 3), (3, 2)]),
    }[request.param]
