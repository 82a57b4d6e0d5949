"""Runs the source of a flow (`flows.py`): traced, or with Python's loops and NumPy."""

from contextlib import redirect_stdout, suppress
from functools import partialmethod
from math import prod
from operator import attrgetter
from textwrap import dedent
from types import SimpleNamespace

import numpy as np

import gradloom as gl
from gradloom._values.trees import flatten
from gradloom.compiler.ir.dtypes import DTYPE_NAMES
from reference.agreement import graph_of
from reference.comparison import assert_same_outcome, outcome
from reference.interpreter import interpret
from reference.transforms import as_tuple


def traced(flow, op=None, prints=False):
    """Every value is a traced one, as `constant` gives those too.

    With `prints`, each of the flow's functions prints what it takes and gives.
    """
    constant = lambda *kind: gl.ops.cast(_constant(*kind), kind[1])  # noqa: E731
    function = _defined(flow, constant, attrgetter("at"))
    loops = _Talkative(gl, gl.debug_print) if prints else gl
    return lambda *xs: function(loops, gl.ops, lambda *xs: as_tuple(op(*xs)), *xs)


def check_tracing(flow, op, arguments):
    """The graph of a flow means what its source does in Python."""

    def f(*xs):
        xs = list(map(np.asarray, xs))
        return interpret(graph_of(op, xs), xs)

    graph = graph_of(traced(flow, op), arguments)
    results = outcome(interpret, graph, arguments)
    with suppress(_ShapeUnknownError):
        expected = outcome(_defined(flow, _constant, _At), _LOOPS, _OPS, f, *arguments)
        if isinstance(expected, str):
            assert isinstance(results, str), f"only Python's loops fail: {expected}"
        else:
            assert_same_outcome(results, list(map(np.asarray, expected)), graph, "traced, output")


def printing_in_python(flow):
    """The flow calls no op."""
    plain, loops = _defined(flow, _constant, _At), _Talkative(_LOOPS, _python_print)
    return lambda *xs: plain(loops, _OPS, None, *xs)


def _python_print(template, *values):
    print(template.format(*map(np.asarray, values)))


class _Talkative:
    def __init__(self, loops, show):
        self.loops, self.show, self.checkpoint = loops, show, loops.checkpoint

    def __getattr__(self, name):
        def control(*arguments):
            talking = (self._talking(x) if callable(x) else x for x in arguments)
            if name == "scan" and self.loops is _LOOPS and not _steps(*arguments[2:4]):
                with redirect_stdout(None):  # it tries a step, for the shapes
                    return _scan(*arguments)
            return getattr(self.loops, name)(*talking)

        return control

    def _talking(self, function):
        def talking(*arguments):
            self._say("takes", arguments)
            self._say("gives", results := function(*arguments))
            return results

        return talking

    def _say(self, verb, tree):
        values = [x * 1.0 for x in flatten(tree)[0]]
        self.show(verb + " {}" * len(values), *values)


def _steps(xs, length):
    return len(xs[0]) if xs else length


def _defined(flow, constant, at):
    names = {"constant": constant, "at": at}
    exec(dedent(flow), names)
    return names["flow"]


def _constant(shape, dtype):
    return np.array(np.arange(prod(shape)).reshape(shape) % 5 - 2, DTYPE_NAMES[dtype].numpy)


class _At:
    def __init__(self, array, key=None):
        self.array, self.key = array, key

    def __getitem__(self, key):
        return _At(self.array, key)

    def _update(self, combine, values):
        result = np.array(self.array)
        combine(result, self.key, values)
        return result

    set, add = partialmethod(_update, np.ndarray.__setitem__), partialmethod(_update, np.add.at)
    min, max = partialmethod(_update, np.minimum.at), partialmethod(_update, np.maximum.at)
    multiply = partialmethod(_update, np.multiply.at)


class _ShapeUnknownError(Exception):
    """Of what a scan without steps stacks."""


def _scan(step, carry, xs, length, reverse):
    length, rows = _steps(xs, length), {}
    if not length:
        trial = outcome(step, carry, [np.zeros(x.shape[1:], x.dtype) for x in xs])
        if isinstance(trial, str):
            raise _ShapeUnknownError
        return carry, [np.zeros((0, *y.shape), y.dtype) for y in trial[1]]
    for t in sorted(range(length), reverse=reverse):
        carry, rows[t] = step(carry, [x[t] for x in xs])
    return carry, [np.stack(ys) for ys in zip(*map(rows.get, range(length)))]


def _fori_loop(lower, upper, body, carry):
    for i in range(lower, upper):
        carry = body(i, carry)
    return carry


def _while_loop(cond, body, carry):
    while cond(carry):
        carry = body(carry)
    return carry


def _gather(table, row):
    if 0 in table.shape[1:]:  # nothing is read, so nothing is checked
        return np.zeros(table.shape[1:], table.dtype)
    if not 0 <= row < len(table):
        raise gl.Error(f"there is no row {row}")
    return table[row]


_LOOPS = SimpleNamespace(
    scan=_scan,
    fori_loop=_fori_loop,
    while_loop=_while_loop,
    cond=lambda holds, if_true, if_false, *operands: (if_true if holds else if_false)(*operands),
    checkpoint=lambda function: function,
)
_OPS = SimpleNamespace(
    **{name: getattr(np, name) for name in ("sum", "cumsum", "where", "tanh", "logical_and")},
    cast=lambda x, dtype: np.asarray(x).astype(DTYPE_NAMES[dtype].numpy),
    gather=_gather,
)
