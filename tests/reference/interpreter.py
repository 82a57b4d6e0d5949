"""Runs a graph in NumPy, with no pass applied. It can carry tangents along, as dual numbers.

A stage is evaluated on the whole grid of its variables at once. A cycle is evaluated again and
again until nothing changes, which takes no notion of an axis of time. Where sizes vary, `sizes`
gives their values by name.
"""

import itertools
import math
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache

import numpy as np

from gradloom import Error
from gradloom.compiler.ir.control import Loop
from gradloom.compiler.ir.debug_print import Print
from gradloom.compiler.ir.expr import Apply, Const, Load, NonNegative
from gradloom.compiler.ir.graph import NO_FAULT, Control, flattened
from gradloom.compiler.ir.index import Dim, Opaque, Product, Quotient, Remainder, Sum, Var
from gradloom.compiler.ir.join import Join, Split
from gradloom.compiler.ir.sizes import Minimum, QuotientBySize, RemainderBySize
from gradloom.compiler.ir.traversal import dependency_order
from gradloom.compiler.ir.update import Update
from reference.primitives import TANGENTS, VALUES, cast

_runs = ContextVar("runs")


def interpret(graph, arguments, sizes=None):
    """The outputs. Raises as the machine code does if a check fails."""
    for condition, message in graph.requirements.items():
        if not Grid([], sizes=sizes).value(condition):
            raise Error(message)
    values = _recalled(graph, arguments, sizes)
    for check in graph.checks:
        if values[check.tensor] != NO_FAULT:
            raise Error(str(values[check.tensor]).join(check.message))
    return [values[tensor] for tensor in graph.outputs]


def push_forward(graph, arguments, directions):
    """The Jacobian times a direction for each input, in f64. Written rules play no part."""
    tangents = _tangents(graph, _recalled(graph, arguments), directions)
    return [tangents[tensor] for tensor in graph.outputs]


@contextmanager
def remembering():
    """A graph is run only once on the same arrays, which must not be changed meanwhile."""
    token = _runs.set({})
    try:
        yield
    finally:
        _runs.reset(token)


def _recalled(graph, arguments, sizes=None):
    runs, key = _runs.get({}), (id(graph), repr(sizes), *map(id, arguments))
    if key not in runs:  # it keeps them alive, so that no others get their ids
        runs[key] = _values(graph, arguments, sizes), graph, tuple(arguments)
    return runs[key][0]


def live_shape(shape, sizes):
    """An axis of negative length is empty."""
    return tuple(
        n if isinstance(n, int) else max(int(Grid([], sizes=sizes).value(n)), 0) for n in shape
    )


def _values(graph, arguments, sizes=None):
    def evaluate(node):
        if isinstance(node, Control):
            return [x for (x,) in _control(node, [(values[t],) for t in node.reads], sizes)]
        return [stage_value(node, values, sizes)]

    nodes = list(flattened(graph.nodes))
    tensors = [tensor for node in nodes for tensor in node.writes]
    values = {t: np.zeros(live_shape(t.shape, sizes), t.dtype.numpy) for t in tensors}
    values |= graph.constants
    values |= zip(graph.inputs, map(np.asarray, arguments), strict=True)
    _settle(nodes, values, evaluate)
    return values


def _tangents(graph, values, directions):
    def evaluate(node):
        if isinstance(node, Control):
            return [dx for _, dx in _control(node, [(values[t], tangents[t]) for t in node.reads])]
        return [_stage_tangent(node, values, tangents)]

    tangents = {tensor: np.zeros(tensor.shape) for tensor in values}
    tangents |= zip(graph.inputs, directions, strict=True)
    floats = [n for n in flattened(graph.nodes) if any(t.dtype.is_float for t in n.writes)]
    _settle(floats, tangents, evaluate)
    return tangents


@np.errstate(all="ignore")
def _settle(nodes, table, evaluate):
    for component, is_cycle in _components(tuple(nodes)):
        tensors = [tensor for node in component for tensor in node.writes] if is_cycle else []
        for _ in range(sum(tensor.capacity for tensor in tensors) + 1):
            before = [table[tensor].tobytes() for tensor in tensors]
            for node in component:
                table.update(zip(node.writes, map(np.asarray, evaluate(node)), strict=True))
            if before == [table[tensor].tobytes() for tensor in tensors]:
                break
        else:
            raise AssertionError(f"an element of `{tensors[0].name}` depends on itself")


@lru_cache(maxsize=16)  # a loop asks at every step
def _components(nodes):
    return [(c, len(c) > 1 or c[0].writes[0] in c[0].reads) for c in dependency_order(nodes)]


def _control(node, operands, sizes=None):
    """Each operand and each result is a tuple: of a value, and perhaps of its tangent."""

    def shaped(items, shapes):
        """The passes leave operands and outputs in any shape."""
        pairs = zip(items, shapes, strict=True)
        return [tuple(x.reshape(live_shape(shape, sizes)) for x in item) for item, shape in pairs]

    def run(body, items):
        given = shaped(items, [tensor.shape for tensor in body.inputs])
        tables = [_values(body, [item[0] for item in given], sizes)]
        if has_tangents:
            tables.append(_tangents(body, tables[0], [item[1] for item in given]))
        return [tuple(table[tensor] for table in tables) for tensor in body.outputs]

    def like(value):
        return (value, np.zeros(value.shape))[: 1 + has_tangents]

    has_tangents, shapes = any(item[1:] for item in operands), [t.shape for t in node.writes]
    if isinstance(node, Print):  # `python_loops.py` says what it should print
        return shaped(operands[:1], shapes)
    if isinstance(node, Join):
        (axis,) = np.flatnonzero(node.corners[-1])
        return [tuple(np.concatenate(parts, axis) for parts in zip(*operands))]
    if isinstance(node, Split):
        boxes = (map(slice, at, np.add(at, shape)) for at, shape in zip(node.corners, shapes))
        return [tuple(array[box] for array in operands[0]) for box in map(tuple, boxes)]
    if isinstance(node, Update):
        given = shaped(operands, [t.shape for t in (*node.writes, *node.bodies[0].inputs)])
        return [_updated(node, given[0], given[1:], sizes)]
    if not isinstance(node, Loop):
        return shaped(run(node.bodies[0 if operands[0][0] else 1], operands[1:]), shapes)
    carries, wholes, invariants = node.operands(operands)
    wholes = shaped(wholes, [(node.length, *row.shape) for row in node.parameters.slices])
    stacks = node.results(node.writes).slices
    stacks = [like(np.zeros(live_shape(t.shape, sizes), t.dtype.numpy)) for t in stacks]
    if node.length is None:
        times = itertools.takewhile(lambda _: carries[0][0], itertools.count())
    else:
        times = sorted(range(*live_shape([node.length], sizes)), reverse=node.backwards)
    for t in times:
        rows = [tuple(x[t] for x in whole) for whole in wholes]
        given = [like(np.int64(t)), *carries, *rows, *invariants]
        carries, rows, _ = node.results(run(node.body, given))
        for stack, row in zip(itertools.chain(*stacks), itertools.chain(*rows), strict=True):
            stack.reshape(len(times), row.size)[t] = row.ravel()
    return shaped([*carries, *stacks], shapes)


def _updated(node, base, operands, sizes):
    """One value at a time, in order."""
    patch, (body,) = node.patch, node.bodies
    values, *tangents = (dict(zip(body.inputs, column)) for column in zip(*operands))
    grid = Grid(patch.variables, body.constants | values, *tangents, sizes=sizes)
    columns = [*grid.locate(patch.subscripts, base[0].shape), grid.value(patch.body)]
    columns += [grid.tangent(patch.body)] if tangents else []
    result = [x.flatten() for x in base]
    for place, is_inside, *new in zip(*(np.broadcast_to(x, grid.shape).flat for x in columns)):
        if is_inside:
            for array, x in zip(result, _combined(patch.reducer, [x[place] for x in result], new)):
                array[place] = x
    return tuple(x.reshape(base[0].shape) for x in result)


def _combined(reducer, old, new):
    """Each is a value, and perhaps its tangent."""
    if reducer == "set":
        return new
    value = VALUES[reducer](old[0], new[0])
    if reducer == "add":
        return value, old[-1] + new[-1] if old[1:] else None
    if reducer == "mul":
        return value, old[-1] * new[0] + old[0] * new[-1] if old[1:] else None
    return value, (old if old[0] == value else new)[-1]


def stage_value(stage, values, sizes=None):
    grid, dtype = Grid(stage.variables, values, sizes=sizes), stage.tensor.dtype
    if dtype.is_narrow:
        return np.broadcast_to(grid.value(stage.body), grid.shape).copy()
    body = grid.value(stage.body).astype(np.float64 if dtype.is_float else dtype.numpy)
    if stage.reducer in (None, "add"):
        return _add_up(stage, grid, body).astype(dtype.numpy)
    initial = {"mul": 1, "min": dtype.highest, "max": dtype.lowest}[stage.reducer]
    reduced = VALUES[stage.reducer].reduce(_rows(stage, grid, body), axis=-1, initial=initial)
    return reduced.astype(dtype.numpy)


def _stage_tangent(stage, values, tangents):
    grid = Grid(stage.variables, values, tangents)
    if stage.reducer in (None, "add"):
        return _add_up(stage, grid, grid.tangent(stage.body))
    rows, slopes = (_rows(stage, grid, of(stage.body)) for of in (grid.value, grid.tangent))
    if stage.reducer == "mul":
        product, tangent = 1.0, 0.0
        for factor, slope in zip(np.moveaxis(rows, -1, 0), np.moveaxis(slopes, -1, 0)):
            product, tangent = product * factor, tangent * factor + product * slope
        return tangent
    first = {"min": np.argmin, "max": np.argmax}[stage.reducer](rows, axis=-1, keepdims=True)
    return np.take_along_axis(slopes, first, axis=-1)[..., 0]


def _rows(stage, grid, body):
    """For each element of the tensor, all that is reduced into it."""
    rank = len(stage.axes)
    return np.broadcast_to(body, grid.shape).reshape(
        *grid.shape[:rank], math.prod(grid.shape[rank:])
    )


def _add_up(stage, grid, body):
    if stage.reducer is None:
        return np.broadcast_to(body, grid.shape)
    if not stage.is_scatter:
        return _rows(stage, grid, body).sum(axis=-1, dtype=body.dtype)
    shape = live_shape(stage.tensor.shape, grid.sizes)
    positions, is_inside = grid.locate(stage.subscripts, shape)
    positions, is_inside, body = (
        np.broadcast_to(array, grid.shape) for array in (positions, is_inside, body)
    )
    result = np.zeros(math.prod(shape), body.dtype)
    np.add.at(result, positions[is_inside], body[is_inside])
    return result.reshape(shape)


class Grid:
    """Evaluates terms at every point of some variables. A result broadcasts to `shape`."""

    def __init__(self, variables, tensors=None, tangents=None, sizes=None):
        self.shape, self.sizes = live_shape([var.extent for var in variables], sizes), sizes
        self._tensors, self._tensor_tangents = tensors, tangents
        self._values = dict(zip(variables, np.indices(self.shape, np.int64, sparse=True)))
        self._tangents = {}

    def value(self, term):
        if term not in self._values:
            self._values[term] = value = np.asarray(self._value(term))
            assert value.dtype == term.dtype.numpy
        return self._values[term]

    def _value(self, term):
        match term:
            case Const(number, dtype):
                return dtype.numpy.type(number)
            case Sum(terms, offset):
                return sum((self.value(atom) * factor for atom, factor in terms), np.int64(offset))
            case Quotient(dividend, divisor):
                return self.value(dividend) // divisor
            case Remainder(dividend, divisor):
                return self.value(dividend) % divisor
            case Dim(name):
                return np.int64(self.sizes[name])
            case Product(factors):
                return math.prod(map(self.value, factors))
            case Minimum(left, right):
                return np.minimum(self.value(left), self.value(right))
            case QuotientBySize(dividend, divisor):
                return self.value(dividend) // np.maximum(self.value(divisor), 1)
            case RemainderBySize(dividend, divisor):
                return self.value(dividend) % np.maximum(self.value(divisor), 1)
            case Opaque(inner, low, high):
                value = self.value(inner)
                is_inside = 0 in self.shape or np.all((low <= value) & (value <= high))
                assert is_inside, "a subscript leaves its range"
                return value
            case NonNegative(index):
                return self.value(index) >= 0
            case Load(tensor, subscripts):
                return self._read(self._tensors[tensor], subscripts)
            case Apply("cast", (operand,), dtype):
                return cast(self.value(operand), dtype.numpy)
            case Apply(op, operands):
                return VALUES[op](*map(self.value, operands))
            case Var(name):
                raise AssertionError(f"the variable `{name}` is free")

    def tangent(self, term):
        if term not in self._tangents:
            self._tangents[term] = np.asarray(self._tangent(term), np.float64)
        return self._tangents[term]

    def _tangent(self, term):
        if not term.dtype.is_float or isinstance(term, Const):
            return 0.0
        if isinstance(term, Load):
            return self._read(self._tensor_tangents[term.tensor], term.subscripts)
        operands = term.children
        return TANGENTS[term.op](*map(self.value, operands), *map(self.tangent, operands))

    def locate(self, subscripts, shape):
        """Row-major positions, and where they are inside the shape."""
        positions, is_inside = np.int64(0), np.True_
        for subscript, extent in zip(map(self.value, subscripts), shape, strict=True):
            positions = positions * extent + subscript
            is_inside = is_inside & (subscript >= 0) & (subscript < extent)
        return positions, is_inside

    def _read(self, array, subscripts):
        sides = zip(subscripts, array.shape, strict=True)
        if all(isinstance(s, Var) and self.value(s).size <= extent for s, extent in sides):
            return array[tuple(map(self.value, subscripts))]
        positions, is_inside = self.locate(subscripts, array.shape)
        zero = array.dtype.type(0)
        return np.where(is_inside, array.take(positions, mode="clip") if array.size else zero, zero)
