import numpy as np
import pytest

import gradloom as gl

OPS = gl.loads("""
op square(x: f32[N], factor=1.0, at=-1) -> y:
    y[n] = x[n] * x[n]

grad square saves x:
    x.grad[n] = y.grad[n] * 2 * x[n] * (factor if n == at or at < 0 else 1.0)

op flat_slope(x: f32[N]) -> y:
    y = x * x

grad flat_slope saves x:
    x.grad = y.grad * 2 * stop_gradient(x)

op loss(x: f32[B, K], labels: i32[B]) -> y:
    log_probabilities = log_softmax(x)
    y = -sum(log_probabilities[b, labels[b]] for b)
""")


def sample(*shape):
    return np.random.default_rng(1).uniform(0.5, 2, shape).astype(np.float32)


@pytest.mark.parametrize(
    ("fn", "args", "order"),
    [
        (OPS.square, (sample(5),), 3),
        (OPS.square, (sample(5000),), 1),
        (OPS.square, (1e6 * sample(5),), 1),
        (OPS.square, (sample(0),), 1),
        (OPS.loss, (sample(2, 3), np.array([2, 0])), 2),
        (gl.ops.softmax, (sample(9, 9).T, 0), 2),
        (gl.ops.softmax, (np.float32([-np.inf, 0, 1]),), 1),
        (gl.ops.abs, (np.float32([-1, 0, 1] * 30),), 1),
        (gl.jit(lambda p, rate: {"y": p["w"] ** rate}), [{"w": sample(3)}, 0.3], 1),
        (lambda x: x**3, (2.0,), 2),
    ],
)
def test_accepts_right_gradients(fn, args, order):
    assert gl.check_grads(fn, args, order) is None


@pytest.mark.parametrize("factor", [0.0, -1.0, 1.0001, float("nan")])
def test_catches_a_wrong_rule(factor):
    with pytest.raises(gl.Error, match=r"square: the gradient is wrong for `x\[0\]`"):
        gl.check_grads(OPS.square, (sample(4), factor))


@pytest.mark.parametrize(("factor", "at"), [(1.001, 0), (1.001, 31337), (float("nan"), 49999)])
def test_finds_one_wrong_element_of_many(factor, at):
    with pytest.raises(gl.Error, match=rf"`x\[{at}\]`"):
        gl.check_grads(OPS.square, (sample(50000), factor, at))


def test_catches_a_rule_that_is_wrong_at_second_order_only():
    gl.check_grads(OPS.flat_slope, (sample(4),))
    with pytest.raises(gl.Error, match="gradient of order 2 is wrong"):
        gl.check_grads(OPS.flat_slope, (sample(4),), order=2)


def test_names_the_leaf():
    with pytest.raises(gl.Error, match=r"`p\.b\[1\]`"):
        gl.check_grads(
            lambda p: p["a"] * OPS.square(p["b"], 2.0, 1), [{"a": sample(3), "b": sample(3)}]
        )
