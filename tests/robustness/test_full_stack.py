"""Whose fault it is when Python's stack runs out during a trace."""

import inspect
import sys

import numpy as np
import pytest

import gradloom as gl

X = np.float32([1, 2, 3])
TRANSFORMS = {
    "jit": lambda fn: gl.jit(fn)(X),
    "lower": lambda fn: gl.jit(fn).lower(X),
    "grad": lambda fn: gl.grad(fn)(X),
    "jit of grad": lambda fn: gl.jit(gl.grad(fn))(X),
    "vjp": lambda fn: gl.vjp(fn, X),
    "check_grads": lambda fn: gl.check_grads(fn, (X,)),
}
each_transform = pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=list(TRANSFORMS))


def with_room(frames, call):
    def descend(levels):
        return descend(levels - 1) if levels else call()

    return descend(sys.getrecursionlimit() - len(inspect.stack(0)) - frames)


@each_transform
def test_a_full_stack_is_refused(transform):
    def loss(x):
        return gl.ops.sum(gl.ops.softmax(x * 2) * x[::-1])

    transform(loss)
    for frames in range(50, 110):
        try:
            with_room(frames, lambda: transform(loss))
            break  # more room changes nothing
        except gl.Error as error:
            assert "Python's stack" in str(error)


@each_transform
@pytest.mark.parametrize("step", [lambda x: x, lambda x: x + 1, gl.ops.exp])
def test_endless_recursion_stays_the_users(transform, step):
    def endless(x):
        return endless(step(x))

    with pytest.raises(RecursionError) as caught:
        transform(endless)
    assert "endless" in [entry.name for entry in caught.traceback]
