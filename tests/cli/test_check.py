"""`gradloom check`."""

from pathlib import Path

import pytest

from gradloom._api.op import Op
from gradloom.dsl import limits


def write(signature, body, rule=None):
    lines = [f"op f{signature}:", *(f"    {line}" for line in body.split("; "))]
    lines += ["grad f saves x:", f"    {rule}"] if rule else []
    Path("ops.loom").write_text("\n".join(lines))


@pytest.mark.parametrize(
    ("signature", "body", "rule", "words"),
    [
        ("(x: T[N]) -> y", "y[i in N] = x[i + 1]", None, "ops.loom:2:17: the subscript"),
        ("(x: T[*B, N]) -> y", "y[*b, i] = x[*b, i - 1]", None, "`i` has no range"),
        ("(x: T[N]) -> y", "y = maximum(x)", None, "`b` is missing"),
        ("(x: T[N]) -> y: T[N, N]", "y = x", None, "declared with the shape"),
        ("(x: T[N], w: T[M]) -> y", "y = x * w", "x.grad = y.grad", "no gradient for `w`"),
        ("(x: T[N]) -> y", "y = exp(x)", "x.grad = mul(y.grad, y)", "does not save"),
    ],
)
def test_mistakes_that_need_shapes(refusal, signature, body, rule, words):
    write(signature, body, rule)
    assert words in refusal("check ops.loom")


@pytest.mark.parametrize(
    ("signature", "body"),
    [
        ("(x: T[N], w: T[M]) -> y", "y[m] = x[3 * m + 1] * w[m]"),
        ("(w: T[M], x: T[N]) -> y", "y[m] = x[3 * m + 1] * w[m]"),
        ("(x: T[N]) -> y", "y = x[99]"),
        ("(x: T[N]) -> y", 'require N == 5, "five"; y = x'),
        ("(x: T[...]) -> y", "y[i, j] = x[j, i]"),
        ("(x: T[N], ids: I[M]) -> y", "y[m] = x[ids[m]]"),
        ("(x: T[*B, 2 * N @ dim], w: T[N], dim=0) -> y", "y[*b, n] = x[*b, 2 * n] * w[n]"),
        ("(xs: list[T[K]], bias: T[K] = None, K=3) -> y", "y = xs[0] + bias"),
    ],
)
def test_a_guess_that_does_not_suit_is_no_mistake(gradloom, signature, body):
    write(signature, body)
    assert gradloom("check ops.loom") == (
        0,
        "ops.loom: no mistakes found (ops tried: 1 of 1)\n",
        "",
    )


@pytest.mark.parametrize(
    ("signature", "body", "reason"),
    [
        ("(x: T[N], count) -> y", "y = x * count", "there is no default for `count`"),
        ("(x: T[N]) -> y", 'require N < 0, "never"; y = x', "never"),
        ("(x: T[N]) -> y", "y = reshape(x, [7, 11])", "does not fit"),
    ],
)
def test_ops_that_cannot_be_tried(gradloom, signature, body, reason):
    write(signature, body)
    status, out, _ = gradloom("check ops.loom")
    assert status == 0
    assert "`f` was not tried" in out
    assert reason in out


def test_exhausting_the_budget_ends_the_guessing(refusal, monkeypatch):
    lowered, lower = [], Op.lower
    monkeypatch.setattr(Op, "lower", lambda op, **specs: lowered.append(op) or lower(op, **specs))
    monkeypatch.setattr(limits, "MOST_STEPS", 1000)
    Path("ops.loom").write_text(
        "def g(n):\n    return 1 if n == 0 else g(n - 1) + g(n - 1)\n"
        "op f(x: T[N]) -> y:\n    y = x * g(40)\n"
    )
    assert "steps of compile-time work" in refusal("check ops.loom")
    assert len(lowered) == 1


def test_a_recursion_that_ends_only_for_some_sizes_is_no_mistake(gradloom):
    Path("ops.loom").write_text(
        "def g(n):\n    return 1 if n == 2 else 1 + g(n // 2)\n"
        "op f(x: T[N]) -> y:\n    y = x * g(N) / 2\n"
    )
    assert "ops tried: 1 of 1" in gradloom("check ops.loom").out


def test_every_file_is_checked(gradloom):
    write("(x: T[N]) -> y", "y = x")
    status, out, err = gradloom("check missing.loom ops.loom")
    assert status == 1
    assert "there is no file missing.loom" in err
    assert "ops.loom: no mistakes found" in out


def test_a_right_gradient(gradloom):
    status, out, err = gradloom("check log x=f32:3 --order 2")
    assert (status, out) == (0, "log: the gradient agrees with finite differences, to order 2\n")
    assert "between 0.1 and 0.9" in err


def test_a_wrong_gradient_names_the_element(refusal):
    write("(x: T[N]) -> y", "y = x * x", "x.grad[n] = y.grad[n] * x[n] * (3 if n == 2 else 2)")
    assert "f: the gradient is wrong for `x[2]`" in refusal("check ops.loom:f x=f32:4")


def test_nan_is_not_blamed_on_the_gradient(refusal):
    assert "gives NaN on these inputs" in refusal("check log [-1.0]")
