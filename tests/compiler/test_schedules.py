"""Each mechanism of the scheduler: a few lines of Loom in, the printed schedule out.

They are for one fixed CPU. `test_tiles.py` runs the code that the same mechanisms lead to.
"""

from dataclasses import replace
from textwrap import dedent

import gradloom as gl
from gradloom.compiler.pipeline import Compilation
from gradloom.compiler.target import named_target

CPU = replace(named_target("x86-64-v3"), cores=2)  # 16 registers of 8 lanes; 32 KB and 512 KB
PRODUCT = "op f(a: T[M, K], b: T[K, N]) -> y:\n y[i, j] = sum(a[i, k] * b[k, j] for k)"


def assert_schedule(source, shapes, expected, cpu=CPU):
    graph = gl.loads(dedent(source)).f.lower(*map(gl.Spec, shapes))._compilation.source
    printed = "\n".join(map(str, Compilation(graph, cpu).schedule.groups))
    assert printed == dedent(expected).strip()


def test_a_register_tile_fills_the_registers():
    expected = """
        1 task
          y: i unrolled by 3, j in 8 lanes, j unrolled by 4
    """
    assert_schedule(PRODUCT, [(24, 16), (16, 32)], expected)


def test_a_tile_follows_the_number_of_registers():
    expected = """
        1 task
          y: i unrolled by 6, j in 16 lanes, j unrolled by 4
    """
    assert_schedule(PRODUCT, [(24, 16), (16, 64)], expected, named_target("x86-64-v4"))


def test_short_rows_share_their_lanes():
    expected = """
        1 task
          y: i * j in 8 lanes, i * j unrolled by 8
    """
    assert_schedule("op f(x: T[M, N]) -> y:\n y[i, j] = x[i, j] + 1", [(100, 3)], expected)


def test_a_stride_has_lanes_take_turns():
    source = """
        op f(x: T[N]) -> y:
            y[i in 2 * N] = sum(x[(i + k) // 2] ?? 0 for k in 4 if (i + k) % 2 == 0)
    """
    expected = """
        1 task
          y: i in 8 lanes, i in 2 phases, i unrolled by 4, k unrolled by 4
    """
    assert_schedule(source, [(500,)], expected)


def test_stages_fuse_and_keep_their_results_in_scratch():
    source = """
        op f(x: T[M, N]) -> y:
            top[i] = max(x[i, j] for j)
            e[i, j] = exp(x[i, j] - top[i])
            total[i] = sum(e[i, j] for j)
            y[i, j] = e[i, j] / total[i]
    """
    expected = """
        64 tasks, i in tiles of 4
          top in scratch: i unrolled by 4, j in 8 lanes, j unrolled by 2
          e in scratch: j in 8 lanes, j unrolled by 2
          total in scratch: i unrolled by 4, j in 8 lanes, j unrolled by 2
          y: j in 8 lanes, j unrolled by 4
    """
    assert_schedule(source, [(4096, 256)], expected)


def test_a_long_sum_leaves_partial_results():
    expected = """
        64 tasks, i in tiles of 256
          y: j in 8 lanes, j unrolled by 4
        1 task
          y: i in 8 lanes, i unrolled by 4
    """
    assert_schedule("op f(x: T[M, N]) -> y:\n y[j] = sum(x[i, j] for i)", [(65536, 32)], expected)


def test_a_large_product_has_a_block_for_each_cache():
    expected = """
        8 tasks, i in tiles of 500
          b.packed: j in 8 lanes, j unrolled by 8
        8 tasks, i in tiles of 504, j in tiles of 512
          y: j in blocks of 256, k in blocks of 250, i unrolled by 6, j in 8 lanes, j unrolled by 2
    """
    assert_schedule(PRODUCT, [(4000, 4000), (4000, 1000)], expected)


def test_blocks_follow_the_caches():
    cpu = replace(CPU, l1_bytes=16 << 10, l2_bytes=256 << 10)
    expected = """
        8 tasks, i in tiles of 256
          b.packed: j in 8 lanes, j unrolled by 8
        8 tasks, i in tiles of 378
          y: j in blocks of 208, k in blocks of 128, i unrolled by 6, j in 8 lanes, j unrolled by 2
    """
    assert_schedule(PRODUCT, [(3000, 2048), (2048, 1024)], expected, cpu)


def test_an_operand_that_outgrows_the_caches_is_passed_over_seldom():
    expected = """
        63 tasks, j in tiles of 8
          b.packed: i unrolled by 8, j in 8 lanes
        8 tasks, i in tiles of 378
          y: j in blocks of 256, k in blocks of 242, i unrolled by 6, j in 8 lanes, j unrolled by 2
    """
    source = "op f(a: T[M, K], b: T[N, K]) -> y:\n y[i, j] = sum(a[i, k] * b[j, k] for k)"
    assert_schedule(source, [(3000, 4100), (500, 4100)], expected)


def test_a_copy_that_few_rows_read_is_a_panel_in_scratch():
    expected = """
        48 tasks, j in tiles of 64
          b.packed in scratch: j in 8 lanes, j unrolled by 8
          y: i unrolled by 6, j in 8 lanes, j unrolled by 2
    """
    assert_schedule(PRODUCT, [(197, 768), (768, 3072)], expected)


def test_both_operands_are_packed_where_both_are_read_down_columns():
    source = "op f(a: T[K, M], b: T[K, N]) -> y:\n y[i, j] = sum(a[k, i] * b[k, j] for k)"
    expected = """
        4 tasks, i in tiles of 256
          a.packed: i unrolled by 8, j in 8 lanes
        16 tasks, j in tiles of 64
          b.packed in scratch: j in 8 lanes, j unrolled by 8
          y: i unrolled by 6, j in 8 lanes, j unrolled by 2
    """
    assert_schedule(source, [(1024, 1024), (1024, 1024)], expected)


def test_a_few_rows_read_a_large_operand_along_its_rows():
    expected = """
        8 tasks, k in tiles of 192
          y: k in blocks of 8, i unrolled by 6, j in 8 lanes, j unrolled by 2
        12 tasks, i in tiles of 1, j in tiles of 1024
          y: j in 8 lanes, j unrolled by 8
    """
    assert_schedule(PRODUCT, [(12, 3072), (3072, 4000)], expected)


def test_a_few_rows_become_the_lanes_against_a_transposed_operand():
    source = "op f(a: T[M, K], b: T[N, K]) -> y:\n y[i, j] = sum(a[i, k] * b[j, k] for k)"
    expected = """
        4 tasks, i in tiles of 768
          a.packed: i unrolled by 8, j in 8 lanes
        32 tasks, j in tiles of 126
          y: i in 8 lanes, i unrolled by 2, j unrolled by 6
    """
    assert_schedule(source, [(16, 3072), (4000, 3072)], expected)


def test_a_tensor_far_larger_than_its_operands_is_made_in_strips():
    source = """
        op f(q: T[L, D], k: T[L, D]) -> y:
            e[i, j] = exp(sum(q[i, d] * k[j, d] for d))
            total[i] = sum(e[i, j] for j)
            y[i, d] = sum(e[i, j] * k[j, d] for j) / total[i]
    """
    expected = """
        16 tasks, j in tiles of 64
          k.packed: i unrolled by 8, j in 8 lanes
        56 tasks, i in tiles of 84, j in tiles of 256
          e.sum in scratch: i unrolled by 3, j in 8 lanes, j unrolled by 4
          e in scratch: j in 8 lanes, j unrolled by 2
          total: i unrolled by 7, j in 8 lanes, j unrolled by 2
          y.sum: i unrolled by 6, d in 8 lanes, d unrolled by 2
        2 tasks, i in tiles of 256
          total: i in 8 lanes, i unrolled by 8
        64 tasks, i in tiles of 16
          y.sum: j in 8 lanes, j unrolled by 8
        16 tasks, i in tiles of 64
          y: d in 8 lanes, d unrolled by 4
    """
    assert_schedule(source, [(4096, 64), (4096, 64)], expected)


def test_a_reader_of_other_strips_has_it_computed_again():
    source = """
        op f(q: T[L, D], k: T[L, D]) -> y:
            s[i, j] = sum(q[i, d] * k[j, d] for d)
            rows[i] = max(s[i, j] for j)
            y[j] = sum(s[i, j] * rows[j] * rows[i] for i)
    """
    expected = """
        16 tasks, j in tiles of 64
          k.packed: i unrolled by 8, j in 8 lanes
        56 tasks, i in tiles of 147, j in tiles of 128
          s in scratch: i unrolled by 3, j in 8 lanes, j unrolled by 4
          rows: i unrolled by 7, j in 8 lanes, j unrolled by 2
        1 task
          rows: i in 8 lanes, i unrolled by 8, chunk unrolled by 2
        16 tasks, j in tiles of 64
          k.packed: i unrolled by 8, j in 8 lanes
        64 tasks, i in tiles of 513, j in tiles of 64
          s in scratch: i unrolled by 3, j in 8 lanes, j unrolled by 4
          y: j in 8 lanes, j unrolled by 8
        2 tasks, i in tiles of 256
          y: i in 8 lanes, i unrolled by 8
    """
    assert_schedule(source, [(4096, 64), (4096, 64)], expected)


def test_stencils_fuse_with_halos():
    source = """
        op f(x: T[H, W], w: T[5]) -> y:
            down[i in H - 4, j] = sum(x[i + k, j] * w[k] for k)
            across[i, j in W - 4] = sum(down[i, j + k] * w[k] for k)
            y[i in H - 8, j in W - 8] = max(across[i + p, j + q] for p in 5, q in 5)
    """
    expected = """
        64 tasks, i in tiles of 16
          down in scratch, i +0..+8: i unrolled by 8, j in 8 lanes, k unrolled by 5
          across in scratch, i +0..+4: i unrolled by 4, j in 8 lanes, j unrolled by 3
          y: i unrolled by 8, j in 8 lanes, p unrolled by 5
    """
    assert_schedule(source, [(2056, 2056), (5,)], expected)
