"""Past a limit comes a clear refusal. Below it, things work."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from language.support import assert_same, f32, gradient, op, refusal, underlined

import gradloom as gl
from gradloom.compiler.frontend.budget import Budget
from gradloom.dsl import limits

X = f32(1, 2, 3)


def body(*lines):
    return "op f(x: T[N]) -> y:\n" + "".join(f"    {line}\n" for line in lines)


def nested(depth, form, core="x"):
    """`form` inside itself at `$`, with the level in the place of `#`."""
    for level in range(depth):
        core = form.replace("$", core).replace("#", str(level))
    return core


def chained(count, first, form):
    """Statements from `a0` to `last`, each with the name before it in the place of `$`."""
    lines = [f"a{k + 1} = {form.replace('$', f'a{k}')}" for k in range(count)]
    return f"a0 = {first}", *lines, f"last = a{count}"


def branches(count):
    return "if N == 0:", "  y = x", *["elif N == 0:", "  y = x"] * count, "else:", "  y = x"


def recursion(depth):
    return "def g(v, n):\n    return v if n == 1 else g(v, n - 1)\n" + body(f"y = g(x, {depth})")


def of_rank(rank):
    return body(f"z[*b in [1] * {rank - 1} + [N]] = x[b[-1]]", "y = reshape(z, [N])")


def padded(size):
    return body("y = x").ljust(size, "#")


BIG = "big = range(10 ** 6)"
TOO_MUCH = {
    "source": (padded(limits.LONGEST_SOURCE + 1), "larger than 4 MiB"),
    "name": (body(f"{'a' * 256} = x", "y = x"), "more than 255 characters"),
    "brackets": (body(f"y = {nested(101, '($)')}"), "more than 100 deep"),
    "signs": (body(f"y = {'-' * 5000}x"), "more than 200 levels"),
    "powers": (body(f"y = {'x ** ' * 201}x"), "more than 200 levels"),
    "attributes": (body(f"y = x{'.shape[0]' * 5000}"), "more than 200 levels"),
    "elif": (body(*branches(2000)), "more than 200 levels"),
    "calls": (recursion(48), "more than 48 calls"),
    "rank": (of_rank(65), "64 axes"),
    "rank of a view": (body("y = math.reshape(x, [N] + [1] * 10 ** 5)"), "64 axes"),
    "tensor": (body("y[i in 2 ** 47 + 1] = 1"), "too large"),
    "inner tensor": (
        body("y[i in 2 ** 40] = max(sum(i * j * k for k in 2) for j in 2 ** 40)"),
        "too large",
    ),
    "integer": (body("y = x * 9223372036854775808"), "more than 64 bits"),
    "range": (body("y = len(range(10 ** 12))"), "items in all"),
    "repetition": (body("y = len([[0] * 10 ** 5] * 10 ** 5)"), "items in all"),
    "shared lists": (body(*chained(60, "[0]", "[$, $]"), "y = last == last"), "items in all"),
    "nested lists": (body(*chained(5000, "[0]", "[$]"), "y = x"), "more than 100 deep"),
    "unpacking": (body(BIG, f"y = len([{'*big, ' * 5000}])"), "items in all"),
    "many lists": (body("y = len([range(10 ** 6) for k in range(10 ** 4)])"), "gave up"),
    "searches": (body(BIG, "y = len([-1 in big for k in big])"), "gave up"),
    "slices": (body(BIG, "y = len([big[1:] for k in big])"), "gave up"),
    "folds": (body("xs = [x] * 10 ** 6", "y = sum(xs)"), "gave up"),
    "ranges": (body(BIG, "y[i] = sum([sum([x[i] for a in big]) for b in big])"), "gave up"),
    "message": (
        body(f"s = '{'s' * 10**6}'", f"require N < 0, '{'{s}' * 5000}'", "y = x"),
        "gave up",
    ),
}
JUST_ENOUGH = {
    "source": padded(limits.LONGEST_SOURCE),
    "name": body(f"{'a' * 255} = x", f"y = {'a' * 255}"),
    "brackets": body(f"y = {nested(100, 'abs($)')}"),
    "signs": body(f"y = {'-' * 200}x"),
    "powers": body(f"y = x{' ** 1' * 200}"),
    "conditionals": body(f"y = {'0 if N == 0 else ' * 199}x"),
    "elif": body(*branches(198)),
    "calls": recursion(47),
    "rank": of_rank(64),
    "list": body("y = x * len(range(2 ** 20)) / 2 ** 20"),
    "joined lists": body("y = x * len(sum([[0]] * 2 ** 17)) / 2 ** 17"),
    "nested lists": body(*chained(99, "[x]", "[$]"), f"y = last{'[0]' * 100}"),
    "lowest integer": body("y = x * (-9223372036854775808 // 2 ** 62) / -2"),
}


@pytest.mark.parametrize("name", JUST_ENOUGH)
def test_just_below_a_limit(name):
    f = op(JUST_ENOUGH[name])
    assert_same(f(X), X)
    assert_same(gradient(f, X), np.ones_like(X))


def in_fresh_process(code):
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    prelude = "from language.test_limits import *\n"
    done = subprocess.run(
        [sys.executable, "-c", prelude + code], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]


def assert_all_refused():
    for name, (source, words) in TOO_MUCH.items():
        message = refusal(source, X)
        assert words in message and len(message) < 2000, (name, message[:2000])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_refusals_need_little_memory_and_little_stack():
    in_fresh_process("""
import resource, threading
from concurrent.futures import ThreadPoolExecutor
threading.stack_size(256 << 10)
pool = ThreadPoolExecutor(1)
pool.submit(op, body("y = x")).result()
cap = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + (400 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
pool.submit(assert_all_refused).result()
""")


@pytest.mark.parametrize("room", [20, 40, 80, 160])
def test_a_caller_that_has_used_up_the_stack(room):
    source = body(f"y = {nested(50, 'abs($)')}")
    loaded = op(source)

    def with_room(call):
        frame, depth = sys._getframe(), 0
        while frame := frame.f_back:
            depth += 1
        return descend(sys.getrecursionlimit() - depth - room - 20, call)

    def descend(levels, call):
        return descend(levels - 1, call) if levels else call()

    for call in (lambda: gl.loads(source).f(X), lambda: loaded(X)):
        with pytest.raises(gl.Error, match="Python's stack"):
            with_room(call)
    assert_same(loaded(X), X)


def test_an_endless_file():
    with pytest.raises(gl.Error, match="not a text file"):
        gl.load("/dev/zero")


def test_a_large_file(tmp_path):
    (tmp_path / "large.loom").write_text(TOO_MUCH["source"][0])
    with pytest.raises(gl.Error, match="larger than 4 MiB"):
        gl.load(tmp_path / "large.loom")


@pytest.mark.parametrize(("shape", "words"), [([2**48], "too large"), ([1] * 65, "64 axes")])
def test_arguments_have_the_same_limits(shape, words):
    with pytest.raises(gl.Error, match=words):
        op("op f(x: T[...]) -> y:\n    y = x.ndim").lower(gl.Spec(shape))


def test_the_largest_tensor_compiles():
    assert "define" in gl.ops.neg.lower(gl.Spec([2**24, 2**23])).text("llvm")


def test_indices_that_are_not_used_together_make_no_large_tensor():
    f = op(body(f"y = {nested(6, 'sum(x[k#] * $ for k#)', '1')}"))
    assert f(np.full(1024, 1 / 1024)) == 1


def test_a_long_sum_can_be_pickled():
    f = op(body(f"y = x{' + 1' * 2000}"))
    f.lower(X)
    assert_same(pickle.loads(pickle.dumps(f))(X), X + 2000)


def test_a_longer_file_may_do_more_work(monkeypatch):
    monkeypatch.setattr(limits, "MOST_STEPS", 100)
    assert_same(op(body(*chained(100, "x", "relu($)"), "y = last"))(X), X)


def test_an_error_quotes_only_part_of_a_long_line():
    message = refusal(body(f"y = {'x + ' * 1000}nope{' + x' * 1000}"), X)
    assert len(message) < 1000
    excerpt, carets = message.splitlines()[1:3]
    assert excerpt[carets.index("^") :].startswith("nope")
    assert underlined(refusal(body("y = x + nope"), X)) == "nope"


@pytest.mark.parametrize(
    ("form", "core"),
    [
        ("sum(x[k#] if $ > 0 else 0 for k#)", "x[0]"),
        ("sum((x * $)[k#] for k#)", "x[0]"),
        ("(x * ($))[0] if x > # else 0", "x"),
        ("sum($) if x > # else 0", "x"),
        ("($) @ x + 1 if x > # else 0", "x"),
    ],
)
def test_nesting_does_not_double_the_work(form, core, monkeypatch):
    spent, spend = [], Budget.spend
    monkeypatch.setattr(
        Budget, "spend", lambda self, steps, span: spent.append(steps) or spend(self, steps, span)
    )

    def steps(depth):
        spent.clear()
        op(body(f"y = {nested(depth, form, core)}")).lower(X)
        return sum(spent)

    assert steps(12) < 5 * steps(6)
