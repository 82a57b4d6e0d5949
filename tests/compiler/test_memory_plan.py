"""How much workspace a program takes."""

from itertools import combinations

import numpy as np
import pytest

import gradloom as gl
from gradloom.compiler.ir.dtypes import F32
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.loops import memory
from gradloom.compiler.loops.ir import Copy
from gradloom.compiler.pipeline import Compilation
from gradloom.compiler.target import Target

TARGET = Target("x86_64-linux", "x86-64-v4", frozenset({"avx512f", "fma"}), 48 << 10, 1 << 20, 4)
MIB = 1 << 20


def buffer_of(mebibytes):
    return Tensor("buffer", (int(mebibytes * MIB) // 4,), F32)


def test_a_small_buffer_does_not_stand_in_the_way_of_a_large_one():
    early, small, late = map(buffer_of, (3, 1, 4))
    _, size = memory.place([[early, small], [small], [small, late]])
    assert size < 5.1 * MIB


@pytest.mark.parametrize("seed", range(5))
def test_buffers_that_live_together_never_overlap(seed, monkeypatch):
    monkeypatch.setattr(memory, "_MOST_AHEAD", 12)
    random = np.random.default_rng(seed)
    lives = {
        buffer_of(random.exponential(2)): sorted(random.integers(40, size=2)) for _ in range(40)
    }
    offsets, size = memory.place([[b for b in lives if step in lives[b]] for step in range(40)], 64)
    assert all(64 <= offsets[b] <= size - b.bytes for b in lives)
    for a, b in combinations(sorted(lives, key=offsets.get), 2):
        if lives[a][0] <= lives[b][1] and lives[b][0] <= lives[a][1]:
            assert offsets[a] + a.bytes <= offsets[b]


def test_an_activation_that_shares_its_parts_with_its_slope_is_not_kept():
    def loss(x, weights):
        for up, down in weights:
            x = gl.ops.layer_norm(gl.ops.gelu(x @ up) @ down, np.ones(32, "f"), np.zeros(32, "f"))
        return gl.ops.sum(x * x)

    weights = [(gl.Spec([32, 1024]), gl.Spec([1024, 32]))] * 3
    source = gl.jit(gl.grad(loss, 1)).lower(gl.Spec([1024, 32]), weights)._compilation.source
    # One product for each layer, and the gradient of one of them.
    assert Compilation(source, TARGET).program.arena_bytes < 4.75 * 4 * MIB


def test_a_donated_array_is_updated_in_place_when_its_axes_are_split():
    def step(w, heads):
        return w - gl.ops.reshape(gl.ops.transpose(heads, (2, 0, 1)), w.shape)

    w, heads = np.arange(40.0 * 48).reshape(40, 48), np.arange(40.0 * 48).reshape(3, 16, 40)
    expected = w - heads.transpose(2, 0, 1).reshape(w.shape)
    lowered = gl.jit(step, donate_argnums=0).lower(w, heads)
    copies = [step for step in lowered._compilation.program.steps if isinstance(step, Copy)]
    assert [copy.is_donation for copy in copies] == [True]
    np.testing.assert_array_equal(lowered.compile()(w, heads), expected)


def test_a_result_in_scratch_takes_the_place_of_an_operand_that_is_done_with():
    graph = gl.jit(lambda x, w: gl.ops.softmax(x @ x.T) @ w)
    lowered = graph.lower(gl.Spec([4096, 64]), gl.Spec([4096, 64]))
    program = Compilation(lowered._compilation.source, TARGET).program
    (kernel,) = (kernel for kernel in program.kernels if kernel.scratch)
    strips = [buffer for buffer in kernel.scratch if buffer.shape[-1] >= 4096]
    assert len(strips) > 1
    assert len({kernel.scratch[buffer] for buffer in strips}) == 1
