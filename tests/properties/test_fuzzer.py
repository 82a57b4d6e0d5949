"""The fuzzer notices what it is there to notice, and reports it in a form that can be used."""

import signal
from contextlib import closing
from textwrap import dedent

import numpy as np
import pytest
from reference.agreement import check, graph_of
from reference.cases import random_case
from reference.expressions import Input
from reference.extents import varying
from reference.interpreter import interpret, push_forward
from reference.machine import target_with
from reference.shrinking import shrink
from reference.transforms import Checkpoint, Jacobian, Jvp, Vjp, Vmap
from reference.varying import check_varying
from reference.worker import Failure, Worker

import gradloom as gl


@pytest.mark.parametrize(
    "access",
    [
        "x = poisoned([5], 'f4', 'end'); ctypes.string_at(x.ctypes.data, 21)",
        "x = poisoned([5], 'f4', 'start'); ctypes.string_at(x.ctypes.data - 1, 2)",
        "guarded(numpy.zeros(5), 'end')[0] = 1",
    ],
)
def test_a_stray_access_is_a_failure_and_the_run_goes_on(access):
    source = f"""
        import ctypes, numpy
        from reference.guard_pages import guarded, poisoned
        {access}
    """
    with closing(Worker()) as worker:
        failure = worker.call(exec, dedent(source), {})
        assert failure.kind in ("the process ended with SIGSEGV", "the process ended with SIGBUS")
        assert worker.call(abs, -1) == 1


def test_a_hang_is_a_failure():
    with closing(Worker(patience=0.1)) as worker:
        assert worker.call(signal.pause) == Failure("no result within 0.1 s")


@pytest.mark.parametrize(
    ("transforms", "complaint"),
    [
        ([Vjp()], "not the adjoint"),
        ([Checkpoint(), Vjp(), Vmap(2)], "not the adjoint"),
        ([Jvp()], "tangent 0"),
        ([Jacobian("jacfwd")], "column"),
        ([Jacobian("jacrev")], "column"),
    ],
)
def test_a_wrong_rule_is_noticed(transforms, complaint):
    wrong = gl.loads("op f(x: T[N]) -> y:\n  y = x * x\ngrad f saves x:\n  x.grad = y.grad * x").f
    with pytest.raises(AssertionError, match=complaint):
        check(wrong, [np.arange(3.0)], target_with(16), transforms)


@pytest.mark.parametrize(("name", "transform"), [("vmap", Vmap(3)), ("checkpoint", Checkpoint())])
def test_a_transform_that_changes_values_is_noticed(monkeypatch, name, transform):
    sound = getattr(gl, name)
    monkeypatch.setattr(gl, name, lambda f, *axes: sound(lambda x: f(-x), *axes))
    with pytest.raises(AssertionError, match="Not equal"):
        check(gl.ops.exp, [np.arange(3.0)], target_with(16), [transform])


@pytest.mark.parametrize(
    "name", ["exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "atan", "tanh", "erf", "softmax"]
)
def test_dual_numbers_agree_with_finite_differences(name):
    x, direction = np.random.default_rng(0).uniform(0.5, 2, (2, 5))
    graph = graph_of(lambda x: gl.ops.prod(getattr(gl.ops, name)(x)) / gl.ops.max(x), [x])
    (above,), (below,) = (interpret(graph, [x + step * direction]) for step in (1e-6, -1e-6))
    (tangent,) = push_forward(graph, [x], [direction])
    np.testing.assert_allclose(tangent, (above - below) / 2e-6, rtol=1e-6)


@pytest.mark.parametrize(
    ("statement", "complaint"),
    [
        ("y = x if is_fixed(N) else x + 1", "The traced graph is already wrong"),
        ('require not is_fixed(N) or N > 1, "no"\n  y = x', "only fixed sizes give"),
        ('require is_fixed(N) or N > 1, "no"\n  y = x', "only varying sizes are refused"),
    ],
)
def test_a_program_that_differs_at_varying_sizes_is_noticed(statement, complaint):
    op = gl.loads(f"op f(x: T[N]) -> y:\n  {statement}").f
    inputs = [Input("f32", (varying("n", max=5),), -3, 3, 0)]
    with pytest.raises(AssertionError, match=complaint):
        check_varying(op, inputs, target_with(16), [], [{"n": 1}])


def test_a_varying_case_shrinks_to_a_small_test_that_runs():
    cases = (random_case(seed, varies=True) for seed in range(100))
    large = next(case for case in cases if len(case.dims) > 1)
    small = shrink(large, lambda case: bool(case.dims))
    assert len(small.dims) == 1
    assert small.size < large.size

    names = {}
    exec(small.as_test(), names)
    names["test_found_by_fuzzing"]()


def test_replaying_the_decisions_gives_the_same_case():
    for seed in range(100):
        case = random_case(seed)
        assert random_case(case.decisions) == case
        case = random_case(seed, varies=True)
        assert random_case(case.decisions, varies=True) == case


def test_a_case_shrinks_to_a_small_test_that_runs():
    def fails(case):
        return "argmax" in case.program.text and Vmap in map(type, case.transforms)

    cases = (case for case in map(random_case, range(3000)) if len(case.program.text) > 500)
    small = shrink(next(case for case in cases if case.transforms[1:] and fails(case)), fails)
    assert fails(small)
    assert len(small.transforms) == 1
    assert len(small.program.text) < 150
    assert sum(x.array().size for x in small.program.inputs) < 10

    names = {}
    exec(small.as_test(), names)
    names["test_found_by_fuzzing"]()
