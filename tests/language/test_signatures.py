"""Packs, `@`, lists, optional tensors, and what a name refers to."""

import numpy as np
import pytest
from language.support import assert_close, assert_same, f32, normal, op, refusal

import gradloom as gl


@pytest.mark.parametrize("axis", [None, 1, -1, [0, 2], []])
def test_pack_at_any_axes(axis):
    f = op("op f(x: T[*B, *R @ axis], axis) -> y:\n  y[*b] = sum(x[*b, *r] for *r)")
    x = normal(2, 3, 4)
    assert_close(f(x, axis), x.sum(tuple(axis) if isinstance(axis, list) else axis))


def test_output_axis_moves_back():
    f = op("""
        op f(x: T[*B, N @ dim], dim) -> y: T[*B, M @ dim]:
            y[*b, n in N - 1] = x[*b, n + 1] - x[*b, n]
    """)
    x = normal(3, 4, 2)
    assert_close(f(x, 1), np.diff(x, axis=1))


def test_arithmetic_on_a_pack():
    f = op("op f(x: T[...], begin, size) -> y:\n  y[*i in size] = x[*(2 * i + begin)]")
    x = normal(5, 6)
    assert_same(f(x, [1, 0], [2, 3]), x[1::2, ::2])


def test_lists_in_and_out():
    f = op("""
        op f(xs: list[T[N]], weights) -> total, scaled:
            total[i] = sum([w * x[i] for w, x in zip(weights, xs)])
            scaled = [k * x for k, x in enumerate(xs) if k > 0]
    """)
    total, scaled = f([f32(1, 2), f32(3, 4), f32(5, 6)], [1, 10, 100])
    assert_same(total, f32(531, 642))
    assert_same(np.array(scaled), np.float32([[3, 4], [10, 12]]))


def test_optional_tensor():
    f = op("""
        op f(x: T[N], bias: T[N] = None) -> y:
            y[i] = x[i] + (0 if bias is None else bias[i])
    """)
    assert_same(f(f32(1, 2)), f32(1, 2))
    assert_same(f(f32(1, 2), f32(10, 20)), f32(11, 22))


def test_int_or_list_attribute():
    f = op("""
        op f(x: T[], k) -> y:
            if is_int(k):
                y = x * k
            elif is_list(k):
                y = x * prod(k)
            else:
                y = x
    """)
    assert [f(np.float32(1), k) for k in (2, [2, 3], None)] == [2, 6, 1]


def test_definition_shadows_the_library_in_its_own_file_only():
    f = op("""
        op exp(x: T[...]) -> y:
            y = x + 1
        def max(a, b):
            return a - b
        op f(x: T[N]) -> y:
            y = max(exp(x), softmax(x))
    """)
    assert_same(f(f32(3, 3)), f32(3.5, 3.5))


def test_imported_op_keeps_its_rule_and_its_own_scope(tmp_path):
    (tmp_path / "other.loom").write_text(
        "def factor():\n  return 2\n"
        "op double(x: T[...]) -> y:\n  y = x * factor()\n"
        "grad double:\n  x.grad = 5 * y.grad\n"
    )
    (tmp_path / "main.loom").write_text(
        "from other import double\n"
        "def factor():\n  return 100\n"
        "op f(x: T[]) -> y:\n  y = double(x) + factor()\n"
    )
    f = gl.load(tmp_path / "main.loom").f
    assert gl.value_and_grad(f)(np.float32(1)) == (102, 5)


@pytest.mark.parametrize(
    ("arguments", "parts"),
    [
        ((normal(2, 3), normal(4)), ["`N` is 3", "`x:", "but 4", "`w:"]),
        ((normal(2, 3), normal(3, 1)), ["`w` must be T[N]", "[3, 1]"]),
        ((normal(), normal(3)), ["`x` must be", "[]"]),
        ((normal(2, 3), normal(3), 2), ["`dim` is 2", "-2 to 1"]),
        ((normal(2, 3), normal(3), 1.0), ["`dim` must be an integer", "1.0"]),
        ((normal(2, 3), normal(3), [1]), ["`dim` must be an integer", "[1]"]),
        ((normal(2, 3), None), ["`w` must be T[N]", "None"]),
        ((normal(2, 3),), ["`w` is missing"]),
    ],
)
def test_wrong_argument_names_both_sides(arguments, parts):
    message = refusal("op f(x: T[*B, N @ dim], w: T[N], dim=-1) -> y:\n  y = x * w", *arguments)
    assert message.startswith("f: ")
    assert [part for part in parts if part not in message] == []
