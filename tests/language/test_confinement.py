"""A `.loom` file can do nothing but compute."""

import ast
import os
from pathlib import Path

import pytest
from language.support import assert_same, f32, op, refusal

import gradloom as gl
from gradloom import dsl
from gradloom.compiler import frontend

X = f32(1, 2, 3)
PYTHON = [
    *(f"{value}.__class__" for value in ("x", "N", "T", "'s'", "[1]", "len", "exp", "math")),
    *("x.term", "x.tensor", "T.numpy", "exp.module", "math.exp.func", "math.get", "'{}'.format"),
    *(f"{name}('1')" for name in ("eval", "exec", "open", "getattr", "__import__", "type")),
    *("__builtins__", "math['pi']", "'%s' % N", "'s' * N", "N(1)"),
]


@pytest.mark.parametrize("expression", PYTHON)
@pytest.mark.parametrize("line", ["a = {}", 'require False, "got {{{}}}"'])
def test_nothing_of_python_is_in_reach(line, expression):
    message = refusal(f"op f(x: T[N]) -> y:\n  {line.format(expression)}\n  y = x", X)
    reasons = "no attribute", "not defined", "does not apply", "cannot", "brace"
    assert any(reason in message.splitlines()[0] for reason in reasons)


def test_a_message_is_filled_in_once():
    source = 'op f(x: T[N], s) -> y:\n  require False, "{s} {len} {math}"\n  y = x'
    message = refusal(source, X, "{x.__class__} %s {0}")
    assert message.startswith("f: {x.__class__} %s {0} a function a function\n")


@pytest.mark.parametrize("name", ["__class__", "__dict__", "__getattr__", "__init__"])
def test_the_name_of_an_op_means_nothing_to_python(name):
    module = gl.loads(f"op {name}(x: T[N]) -> y:\n  y = x\nop f(x: T[N]) -> y:\n  y = {name}(x)")
    assert_same(module.f(X), X)


def test_a_parameter_may_be_a_keyword_of_python():
    f = op("op f(x: T[N], lambda=2) -> y:\n  y = x * lambda")
    assert list(f.__signature__.parameters) == ["x", "lambda"]
    assert_same(f(X, **{"lambda": 3}), X * 3)


@pytest.mark.parametrize("path", ["os", "secret", "secret.py", "..secret", "/secret", "'secret'"])
def test_an_import_reads_only_loom_files_below_its_own(path, tmp_path):
    (tmp_path / "inner").mkdir()
    for name in ("secret.loom", "inner/secret", "inner/secret.py"):
        (tmp_path / name).write_text("op f(x: T[N]) -> y:\n  y = x")
    (tmp_path / "inner/main.loom").write_text(f"from {path} import f")
    with pytest.raises(gl.Error, match=r"there is no file|cannot read|expected a name"):
        gl.load(tmp_path / "inner/main.loom")


def test_an_import_does_not_wait_for_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe.loom")
    (tmp_path / "main.loom").write_text("from pipe import f")
    with pytest.raises(gl.Error, match="not an ordinary file"):
        gl.load(tmp_path / "main.loom")


def test_the_frontend_never_runs_text_as_python():
    files = [file for part in (dsl, frontend) for file in Path(part.__path__[0]).glob("*.py")]
    called = {
        ast.unparse(node.func)
        for file in files
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call)
    }
    assert called.isdisjoint({"eval", "exec", "compile", "__import__", "format"})
    assert not [name for name in called if name.endswith((".format", ".format_map"))]
