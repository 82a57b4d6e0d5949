"""One function with every kind of step: loops, branches, rows, swaps and copies."""

import numpy as np

import gradloom as gl

INPUTS = [np.random.default_rng(0).standard_normal(shape) for shape in [(19,), (5, 19)]]


def every_control(start, xs):
    def step(carry, x):
        a, b = carry
        return (b, gl.cond(x[0] > 0, lambda: a[::-1] + x, lambda: a)), b

    (a, b), ys = gl.scan(step, (start, start), xs, reverse=True)
    return a, gl.while_loop(lambda c: gl.ops.max(abs(c)) > 0.1, lambda c: c[::-1] / 2, b), ys


def in_python(start, xs):
    a, b, ys = start, start, []
    for x in xs[::-1]:
        ys.insert(0, b)
        a, b = b, a[::-1] + x if x[0] > 0 else a
    while abs(b).max() > 0.1:
        b = b[::-1] / 2
    return a, b, np.array(ys)


def decayed(rate, xs, scan=gl.scan, cond=gl.cond):
    """It has gradients, and takes another framework's loops too."""

    def step(total, x):
        return cond(x > 0, lambda: total * rate + x, lambda: total * total), total

    return scan(step, rate, xs)
