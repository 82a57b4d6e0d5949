"""Shorthands for tests that are written as a few lines of Loom."""

import re
from textwrap import dedent

import numpy as np
import pytest

import gradloom as gl


def op(source):
    """The op named `f` in some indented source."""
    return gl.loads(dedent(source).lstrip("\n")).f


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def f32(*values):
    return np.array(values, np.float32)


def i32(*values):
    return np.array(values, np.int32)


def assert_close(actual, expected):
    """For f64 results."""
    np.testing.assert_allclose(actual, np.asarray(expected), rtol=1e-12, atol=1e-14, strict=True)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def gradient(f, *args, argnum=0):
    """That of the sum of the only output."""
    return gl.grad(lambda *values: gl.ops.sum(f(*values)), argnums=argnum)(*args)


def refusal(source, *args, differentiate=False, **kwargs):
    """The text of the error, whether loading raises it or the call does."""
    with pytest.raises(gl.Error) as caught:
        f = op(source)
        gradient(f, *args) if differentiate else f(*args, **kwargs)
    return str(caught.value)


def underlined(message):
    """The source text above the carets of an error, which must also give file, line and column."""
    found = re.search(r"\S+:\d+:(\d+).*\n(.*)\n( +)(\^+)", message)
    assert found, message
    column, line, indent, carets = found.groups()
    assert len(indent) == len("    ") + int(column) - 1
    return line[len(indent) :][: len(carets)]
