"""Ops with their gradients, large enough for tasks and partial results, on data that rounds.

Run as a module, it prints a digest of each result.
"""

import hashlib

import numpy as np

import gradloom as gl
from reference.agreement import graph_of
from reference.transforms import with_gradients

OPS = gl.loads("""
op total(x: T[N]) -> y:
    y = sum(exp(x[n]) for n)

op normalise(x: T[B, N], gain: T[N]) -> y:
    mean[b] = sum(x[b, n] for n) / N
    spread[b] = sum((x[b, n] - mean[b]) ** 2 for n) / N
    y[b, n] = (x[b, n] - mean[b]) * rsqrt(spread[b] + 1e-5) * gain[n]

op embed(table: T[V, D], ids: i32[N]) -> y:
    y[n, d] = table[ids[n], d]

op decay(a: T[B, L], x: T[B, L]) -> h:
    h[b, t] = 0.2 * a[b, t] * (h[b, t - 1] ?? 0) + x[b, t]

op every_function(x: T[N], w: T[N]) -> y:
    a = math.sin(x) + math.cos(x) + math.tan(x) + math.asin(x) + math.acos(x) + math.atan(x)
    b = math.sinh(x) + math.cosh(x) + math.tanh(x) + math.asinh(x) + math.acosh(x) + math.atanh(x)
    c = math.exp(x) + math.expm1(x) + math.log(x) + math.log1p(x) + math.erf(x) + math.sqrt(x)
    d = math.floor(x) + math.ceil(x) + math.round(x) + x // w + x % w
    y = a + b + c + d + math.pow(x, w) + math.atan2(x, w) + math.fmod(x, w)
""")


def workloads():
    """Pairs of a function and its arguments."""
    rng = np.random.default_rng(0)

    def normal(*shape):
        return rng.standard_normal(shape, np.float32)

    for op, *arguments in [
        (OPS.total, normal(1_000_003)),
        (OPS.normalise, normal(1001, 300), normal(300)),
        (OPS.embed, normal(50, 200), rng.integers(0, 50, 5000, np.int32)),
        (OPS.decay, normal(300, 500), normal(300, 500)),
        (gl.ops.matmul, normal(40, 3000), normal(3000, 50)),
    ]:
        cotangents = [normal(*y.shape) for y in graph_of(op, arguments).outputs]
        yield with_gradients(op, len(arguments)), [*arguments, *cotangents]


if __name__ == "__main__":
    for function, arguments in workloads():
        for result in gl.jit(function)(*arguments):
            print(hashlib.sha256(result.tobytes()).hexdigest())
