"""`scan`, `fori_loop`, `while_loop` and `cond`: control flow that stays in the compiled code.

Each traces its functions once, and a body again if a Python number among its carries takes a type.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gradloom._api.transforms import evaluate, written_in_step
from gradloom._native.size_advice import WrittenCall
from gradloom._tracing.arguments import Arguments
from gradloom._tracing.functions import Traced, trace_within
from gradloom._tracing.parameters import Function
from gradloom._tracing.trace import current_trace
from gradloom._tracing.tracer import Tracer, described
from gradloom._values.quoting import quoted
from gradloom._values.sizes import SymbolicSize, unwrapped
from gradloom._values.trees import (
    Structure,
    flatten,
    leaf_names,
    leaves_like,
    names_of_leaves,
    unflatten,
)
from gradloom.compiler.frontend import views
from gradloom.compiler.frontend.logic import compare
from gradloom.compiler.frontend.promotion import common_dtype
from gradloom.compiler.frontend.requirements import require_equal
from gradloom.compiler.frontend.values import Array, as_array, as_size, check_own, check_size
from gradloom.compiler.ir import index
from gradloom.compiler.ir.builder import GraphBuilder
from gradloom.compiler.ir.control_building import add_cond, add_loop, add_while
from gradloom.compiler.ir.dtypes import BOOL, I64
from gradloom.compiler.ir.expr import Tensor
from gradloom.compiler.ir.graph import Graph
from gradloom.compiler.ir.sizes import maximum
from gradloom.dsl.diagnostics import Error

# From the number of a step, the carry and the slices, to the next carry and what is stacked.
_Step = Callable[[Tracer, Any, Any], tuple[Any, Any]]


def scan(
    step: Function, init: Any, xs: Any = None, length: int | None = None, reverse: bool = False
) -> tuple[Any, Any]:
    """Runs `carry, y = step(carry, x)` for each `x` along the first axis of `xs`.

    Returns the last carry, and the `y` of all steps, stacked. All of these may be trees. Without
    `xs`, it takes `length` steps. With `reverse`, it goes from the last `x` to the first.
    """

    def paired(_: Tracer, carry: Any, x: Any) -> tuple[Any, Any]:
        if not isinstance(result := step(carry, x), tuple | list) or len(result) != 2:
            raise Error(f"scan: the function must return a pair (carry, y), got {quoted(result)}")
        return result[0], result[1]

    def run(init: Any, xs: Any) -> Any:
        return _counted_loop("scan", paired, init, xs, _scan_length(xs, length), bool(reverse))

    return _evaluate("scan", [step], run, init=init, xs=xs)  # type: ignore[no-any-return]


def fori_loop(lower: Any, upper: Any, body: Function, init: Any) -> Any:
    """Runs `carry = body(i, carry)` for each `i` in `range(lower, upper)`, and returns the last.

    The bounds may be traced. Reverse mode needs bounds that are not.
    """

    def counted(init: Any) -> Any:
        count = maximum(check_own(unwrapped(upper)) - check_own(unwrapped(lower)), 0)
        if index.most(count) > I64.highest:
            raise Error(f"fori_loop: {count} steps are more than an int64 can count")
        return _counted_loop(
            "fori_loop", lambda t, x, _: (body(t + lower, x), None), init, None, count
        )[0]

    def open_ended(lower: Any, upper: Any, init: Any) -> Any:
        for name, bound in [("lower", lower), ("upper", upper)]:
            if (array := current_trace().array(name, bound)).shape or not array.dtype.is_integer:
                raise Error(f"fori_loop: `{name}` must be an integer, got {described(array)}")
        return _open_loop(
            "fori_loop", lambda t, _: t + lower < upper, lambda t, x: body(t + lower, x), init
        )

    lower, upper = map(_as_in_range, (lower, upper))
    if all(isinstance(bound, int | SymbolicSize) for bound in (lower, upper)):
        return _evaluate("fori_loop", [body], counted, init=init)
    return _evaluate("fori_loop", [body], open_ended, lower=lower, upper=upper, init=init)


def while_loop(cond: Function, body: Function, init: Any) -> Any:
    """Runs `carry = body(carry)` while `cond(carry)` holds, and returns the last carry."""

    def run(init: Any) -> Any:
        return _open_loop("while_loop", lambda _, x: cond(x), lambda _, x: body(x), init)

    return _evaluate("while_loop", [cond, body], run, init=init)


def cond(pred: Any, if_true: Function, if_false: Function, *operands: Any) -> Any:
    """`if_true(*operands) if pred else if_false(*operands)`. Both are traced, and one runs."""

    def run(pred: Any, operands: Any) -> Any:
        trace = current_trace()
        if (test := trace.array("pred", pred)).shape:
            raise Error(f"cond: `pred` must be a scalar, got {described(test)}")
        test = test if test.dtype is BOOL else as_array(compare("!=", test, 0))
        first = _body(lambda: if_true(*operands), [])
        second = _body(lambda: _like("cond", first.structure, if_false(*operands), "result"), [])
        names, results = leaf_names(first.structure, "result"), []
        for name, a, b in zip(names, _arrays(first), _arrays(second)):
            if (result := _common(a, b, f"cond: the two sides disagree about `{name}`")) is None:
                problem = f"`{name}` is {described(a)} on one side, and {described(b)} on the other"
                raise Error(f"cond: {problem}")
            results.append(result)
        sides = [_giving(side, results) for side in (first, second)]
        tensors = add_cond(trace.builder, test.store(trace.builder, "pred").stored, sides)
        return first.result(_tracers(results, tensors))

    return _evaluate("cond", [if_true, if_false], run, pred=pred, operands=operands)


def _evaluate(name: str, functions: Sequence[Function], run: Function, **trees: Any) -> Any:
    """Calls `run` with tracers in the trees: in the active trace, or as a program of its own."""
    for function in functions:
        if not callable(function):
            raise Error(f"{name}: expected an op or a function, got {quoted(function)}")
    leaves, structure = flatten(trees)
    names = names_of_leaves(trees)

    def of_leaves(*values: Any) -> Any:
        return run(**unflatten(structure, map(current_trace().run_time_value, names, values)))

    def written() -> WrittenCall:
        return written_in_step(name, Arguments(run, (), trees, ()))

    return evaluate(name, functions[-1], of_leaves, list(zip(names, leaves)), written)


def _as_in_range(bound: Any) -> Any:
    """A NumPy integer counts as a Python one, which gives the counter no type."""
    is_scalar = isinstance(bound, np.generic | np.ndarray) and not bound.shape
    return int(bound) if is_scalar and bound.dtype.kind in "iu" else bound


def _scan_length(xs: Any, length: Any) -> index.Size:
    leaves, structure = flatten(xs)
    sizes = {}
    if length is not None:
        if isinstance(length, bool) or not isinstance(length, int | np.integer | SymbolicSize):
            raise Error(
                f"scan: `length` must be an int, known at compile time; got {quoted(length)}"
            )
        if isinstance(length, int | np.integer) and not 0 <= length <= I64.highest:
            raise Error(f"scan: `length` must be from 0 to 2 ** 63 - 1, got {length}")
        sizes["length"] = as_size(check_own(unwrapped(length)))
    for name, leaf in zip(leaf_names(structure, "xs"), leaves):
        if not leaf.ndim:
            raise Error(f"scan: `{name}` is a scalar, so it has no axis to go along")
        sizes[name] = leaf._array.shape[0]
    if not sizes:
        raise Error("scan: give it `xs` to go along, or a `length`")
    (first, count), *others = sizes.items()
    for name, size in others:
        problem = f"scan: `{first}` gives {count} steps, but `{name}` gives {size}"
        if not require_equal([count], [size], problem):
            raise Error(problem)
    return count


def _counted_loop(
    name: str, step: _Step, init: Any, xs: Any, length: index.Size, backwards: bool = False
) -> tuple[Any, Any]:
    trace = current_trace()
    traced, carries, firsts = _traced_step(name, step, init, xs)
    ys = _arrays(traced)[len(carries) :]
    for y in ys:
        check_size([length, *y.shape])
    wholes = (views.reshaped(x._array, (length, *x._array.shape[1:])) for x in flatten(xs)[0])
    sliced = [whole.store(trace.builder, "xs").stored for whole in wholes]
    likes = [*carries, *ys]
    tensors = add_loop(trace.builder, _giving(traced, likes), firsts, sliced, length, backwards)
    last, stacked = traced.result(_tracers(likes, tensors))
    return last, stacked


def _open_loop(name: str, goes_on: Function, body: Function, init: Any) -> Any:
    """Both functions take the number of a step, and the carry before it."""
    traced, carries, firsts = _traced_step(name, lambda t, x, _: (body(t, x), None), init, None)
    structure = flatten(init)[1]

    def of_leaves(t: Tracer, *leaves: Tracer) -> Tracer:
        holds = current_trace().array("the condition", goes_on(t, unflatten(structure, leaves)))
        if holds.shape or holds.dtype is not BOOL:
            raise Error(f"{name}: `cond` must give one bool, got {described(holds)}")
        return current_trace().tracer(holds)

    test = _body(of_leaves, [_counter(), *zip(leaf_names(structure, "carry"), carries)])
    lasts = add_while(current_trace().builder, test.graph, _giving(traced, carries), firsts)
    return unflatten(structure, _tracers(carries, lasts))


def _traced_step(
    name: str, step: _Step, init: Any, xs: Any
) -> tuple[Traced, list[Array], list[Tensor]]:
    """With what the carries are like, and their first values in those types."""
    trace, (starts, structure), (wholes, xs_structure) = current_trace(), flatten(init), flatten(xs)
    names, count = leaf_names(structure, "carry"), len(starts)
    carries = [start._array.placeholder(start._array.shape) for start in starts]
    carries = [replace(carry, is_narrow=bool(carry.storage)) for carry in carries]
    rows = [x._array.placeholder(x._array.shape[1:]) for x in wholes]

    def of_leaves(t: Tracer, *leaves: Tracer) -> tuple[Any, Any]:
        given = unflatten(structure, leaves[:count]), unflatten(xs_structure, leaves[count:])
        carry, y = step(t, *given)
        return _like(name, structure, carry, "carry"), y

    while True:
        inputs = [_counter(), *zip(names, carries), *zip(leaf_names(xs_structure, "x"), rows)]
        traced = _body(of_leaves, inputs)
        wider = [_next_carry(name, *each) for each in zip(names, carries, _arrays(traced))]
        if all(a is b for a, b in zip(wider, carries)):
            break
        carries = wider
    firsts = (start._array.to(carry.dtype) for start, carry in zip(starts, carries))
    return traced, carries, [x.store(trace.builder, n).stored for n, x in zip(names, firsts)]


def _next_carry(loop: str, name: str, carry: Array, result: Array) -> Array:
    """The carry itself, unless it began as a Python number and now takes a type."""
    problem = f"{loop}: `{name}` is {described(carry)}, but a step makes it {described(result)}"
    common = _common(carry, result, problem)
    if common is None or (common.dtype is not carry.dtype and not carry.is_weak):
        raise Error(f"{problem}\nIt must keep its shape and type. Start it with those, or cast it.")
    return carry if (common.dtype, common.is_weak) == (carry.dtype, carry.is_weak) else common


def _common(a: Array, b: Array, problem: str) -> Array | None:
    """A stand-in for either. Only a Python number may change its type for that."""
    dtype = common_dtype([a, b])
    is_alike = all(x.is_weak or x.dtype is dtype for x in (a, b))
    if not is_alike or not require_equal(a.shape, b.shape, problem):
        return None
    common = Array.of(Tensor("", a.shape, dtype), a.is_weak and b.is_weak)
    return common.with_storage_of(a if a.is_narrow else b) if a.storage is b.storage else common


def _like(name: str, structure: Structure, tree: Any, label: str) -> Any:
    """The tree in that structure, from which it may differ in the order of keys and the like."""
    leaves = leaves_like(structure, tree, f"{name}: the {label}")
    for leaf in leaves:
        if flatten(leaf)[1] is not None:
            raise Error(f"{name}: the {label} has {quoted(leaf)} where a single value belongs")
    return unflatten(structure, leaves)


def _body(fn: Function, inputs: Sequence[tuple[str, Array]]) -> Traced:
    """Every leaf of the result is an output."""

    def traced_result(*tracers: Tracer) -> Any:
        leaves, structure = flatten(fn(*tracers))
        trace = current_trace()
        return unflatten(structure, [trace.tracer(trace.array("result", x)) for x in leaves])

    return trace_within(current_trace(), traced_result, inputs)


def _giving(traced: Traced, likes: Sequence[Array]) -> Graph:
    """Its graph, with outputs of these types and shapes."""
    builder, graph = GraphBuilder(), traced.graph
    outputs = [
        views.reshaped(Array.of(tensor), like.shape)
        .to(like.storage or like.dtype)
        .store(builder, tensor.name)
        .stored
        for tensor, like in zip(graph.outputs, likes, strict=True)
    ]
    return replace(graph, nodes=(*graph.nodes, *builder.nodes), outputs=tuple(outputs))


def _arrays(traced: Traced) -> list[Array]:
    return [tracer._array for tracer in traced.tracers]


def _tracers(likes: Sequence[Array], tensors: Sequence[Tensor]) -> list[Tracer]:
    arrays = (Array.of(t, like.is_weak).with_storage_of(like) for like, t in zip(likes, tensors))
    return list(map(current_trace().tracer, arrays))


def _counter() -> tuple[str, Array]:
    return "step", Array.of(Tensor("", (), I64), is_weak=True)
