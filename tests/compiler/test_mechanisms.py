"""Loop forms that small random programs seldom reach: each is chosen, and gives right results."""

import math
import re

import numpy as np
import pytest
from reference.agreement import check
from reference.machine import cpus

import gradloom as gl
from gradloom.compiler.pipeline import Compilation
from gradloom.compiler.target import named_target

OPS = gl.loads("""
op strided(x: T[B, L], w: T[K], stride) -> y:
    y[b, t in L // stride + 1] = sum((x[b, stride * t + k - 2] ?? 0) * w[k] for k)

op blend(table: T[H, W, C], a: T[N, 2], b: T[N, 2], top: i32[N], left: i32[N]) -> y:
    y[n, c] = sum((table[top[n] + i, left[n] + j, c] ?? 0) * a[n, i] * b[n, j] for i, j)

op backwards(x: T[L, C], w: T[K, C, O]) -> y:
    y[t in L, o] = sum(x[t + 1 - k, c] * w[k, c, o] for k, c if 0 <= t + 1 - k < L)

op correlate(x: T[R, L], w: T[K]) -> y:
    y[t in L - K + 1, r] = sum(x[r, t + k] * w[k] for k)

op planar(x: T[C, L], w: T[K, C, O]) -> y:
    y[o, t in L] = sum((x[c, t + k - 1] ?? 0) * w[k, c, o] for k, c)
""")
each_cpu = pytest.mark.parametrize("cpu", cpus(), ids=lambda target: f"{target.vector_bytes}-byte")


def eighths(*shape):
    return np.random.default_rng(shape).integers(-8, 9, shape).astype(np.float32) / 8


def loops_of(compilation):
    nests = (nest for group in compilation.schedule.groups for nest in group.nests.values())
    return [loop for nest in nests for loop in nest.loops]


@each_cpu
@pytest.mark.parametrize(("length", "stride"), [(257, 2), (96, 2), (195, 3), (262, 4)])
def test_the_gradient_of_a_strided_window_interleaves_its_lanes(cpu, length, stride):
    op = lambda x, w: OPS.strided(x, w, stride)  # noqa: E731
    compilation = check(op, [eighths(3, length), eighths(5)], cpu)
    assert stride != 2 or any(loop.phases == 2 for loop in loops_of(compilation))


@each_cpu
@pytest.mark.parametrize("channels", [1, 2, 3, 7, 8, 13, 19])
def test_guarded_lookups_of_short_rows_share_their_sum(cpu, channels):
    top, left = np.random.default_rng(0).integers(-3, 9, (2, 50), np.int32)
    top[0], left[1] = 2**31 - 1, -(2**31)
    arguments = [eighths(6, 7, channels), eighths(50, 2), eighths(50, 2)[::-1].copy(), top, left]
    graph = check(OPS.blend, arguments, cpu).graph
    readers = [stage for stage in graph.stages if graph.inputs[0] in stage.reads]
    assert channels == 1 or len(readers) == 2  # the result, and one sum for both weights


@each_cpu
def test_operands_are_packed_for_lanes_along_an_outer_axis(cpu):
    compilation = check(OPS.planar, [eighths(64, 33), eighths(3, 64, 48)], cpu)
    result = next(g.nests[s] for g in compilation.schedule.groups for s in g.stages if s.over)
    assert [loop.extent for loop in result.loops if loop.lanes > 1] == [48]


@each_cpu
def test_a_mask_that_an_inner_loop_leaves_alone_is_applied_after_it(cpu):
    arguments = [eighths(20, 40), eighths(3, 40, 32)]
    arguments[1][2, 0, 0] = np.inf  # under the mask, for the first result
    check(OPS.backwards, arguments, cpu, transforms=())
    lines = OPS.backwards.lower(*arguments).text("loops", target="x86-64-v3").splitlines()
    assert any(".before." in line for line in lines)
    assert not any("fma(" in line and " else %" in line for line in lines)


def test_pieces_of_rows_are_prefetched_a_step_ahead():
    def prefetched(rows, depth, columns):
        specs = gl.Spec([rows, depth]), gl.Spec([depth, columns])
        text = gl.jit(lambda a, b: a @ b).lower(*specs).text("loops", target="x86-64-v3")
        return set(re.findall(r"from (\w+)\[%row\.ahead", text))

    assert prefetched(2048, 2048, 2048) == {"a", "b", "matmul"}
    assert not prefetched(256, 256, 256)


def test_no_rows_are_prefetched_inside_a_loop_of_vectors():
    x, w = eighths(600, 600), eighths(64)
    windows = np.lib.stride_tricks.sliding_window_view(x, len(w), axis=1)
    np.testing.assert_array_equal(OPS.correlate(x, w), (windows @ w).T)


def test_a_shared_sum_is_not_stored_for_every_tap_of_a_window():
    pair = gl.loads("""
op pair(x: T[L], w: T[K, C, R], g: T[R]) -> y:
    y[t in L - K + 1, c] = sum(x[t + k] * w[k, c, r] * g[r] for k, r)
""").pair
    gradient = gl.jit(gl.grad(lambda *args: gl.ops.sum(pair(*args) ** 2), (0, 1, 2)))
    lowered = gradient.lower(gl.Spec([100_000]), gl.Spec([4096, 2, 4]), gl.Spec([4]))
    assert lowered._compilation.program.arena_bytes < 16 << 20


def test_with_sixteen_registers_a_convolution_keeps_twelve_sums():
    x, w = gl.Spec((1, 56, 56, 64)), gl.Spec((3, 3, 64, 64))
    source = gl.ops.conv2d.lower(x, w, 1, "same")._compilation.source
    groups = Compilation(source, named_target("x86-64-v3")).schedule.groups
    nest = next(group.nests[stage] for group in groups for stage in group.stages if stage.over)
    assert math.prod(loop.unroll for loop in nest.loops if not loop.is_reduction) == 12


def test_an_upsampling_leaves_the_loops_of_the_next_window_whole():
    doubled = gl.loads(
        "op doubled(x: T[C, L]) -> y:\n  y[c, t in 4 * L] = exp(x[c, t // 4])"
    ).doubled
    arguments = [eighths(4, 32), eighths(3, 4, 8)]
    graph = check(lambda x, w: OPS.planar(doubled(x), w), arguments, cpus()[0], []).graph
    assert [stage.tensor.shape for stage in graph.stages if stage.over] == [(8, 128)]
