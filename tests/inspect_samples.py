"""Programs in which every statement gives code, in every way that one can."""

import re

import gradloom as gl

CALLS = """\
op f(x: T[N, N], w: T[N, N], v: T[N, N]) -> y:
    h = x @ w
    z = h + 1
    r = relu(z)
    g = r @ v
    s = tanh(g)
    again = tanh(g)
    t = transpose(s * again)
    y = softmax(t)
"""
RULES = """\
op squash(x: T[...]) -> y:
    y = x / (1 + abs(x))

grad squash saves x:
    slope = 1 / (1 + abs(x)) ** 2
    x.grad = y.grad * slope

op both(tensors: list[T[N, N]]) -> y:
    y = tensors[0] * tensors[1]

grad both saves tensors:
    tensors.grad = [y.grad * tensors[1], y.grad * tensors[0]]

op f(x: T[N, N], w: T[N, N], v: T[N, N]) -> y:
    s = squash(x)
    b = both([s, w])
    y = b * v
"""
ELEMENTS = """\
def smooth(a):
    square = a * a
    return square / (1 + square)

op f(x: T[N, N], w: T[N, N], v: T[N, N]) -> y: T[2 * N]:
    s[i, j] = smooth(x[i, j])
    h[t, j] = s[t, j] + (w[t, j] * h[t - 1, j] if t > 0 else 0)
    halves = [h * 2, v * 3]
    joined = concat(halves, 0)
    top[i] = max(joined[i, j] for j)
    y[i // 2] += top[i]
"""
SAMPLES = {"calls": CALLS, "rules": RULES, "elements": ELEMENTS}


def statements(source):
    """By line number."""
    lines = enumerate(source.splitlines(), 1)
    return {number: line.strip() for number, line in lines if re.match(r" +\S", line)}


def training_step(source):
    f = gl.loads(source).f
    step = gl.value_and_grad(lambda *inputs: gl.ops.sum(f(*inputs) ** 2), argnums=(0, 1, 2))
    return gl.jit(step).lower(*[gl.Spec((8, 8))] * 3)
