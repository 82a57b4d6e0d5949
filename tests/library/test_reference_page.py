"""Every op describes itself, in Python and on the reference page."""

import inspect
import pydoc
import runpy
from pathlib import Path

import pytest

import gradloom as gl

ROOT = Path(__file__).parents[2]


def help_text(op):
    return pydoc.render_doc(op, renderer=pydoc.plaintext)


def test_the_page_is_up_to_date():
    tool = runpy.run_path(str(ROOT / "tools" / "write_op_reference.py"))
    is_current = tool["PAGE"].read_text(encoding="utf-8") == tool["page"]()
    assert is_current, "run `python tools/write_op_reference.py`"


def test_dir_lists_the_public_ops_of_the_library():
    written = [
        line.removeprefix("op ").partition("(")[0]
        for path in (ROOT / "dsl" / "library").glob("*.loom")
        for line in path.read_text(encoding="utf-8").splitlines()
        if line.startswith("op ") and not line.startswith("op _")
    ]
    assert dir(gl.ops) == sorted(written)


@pytest.mark.parametrize("name", dir(gl.ops))
def test_an_op_has_a_name_a_signature_and_help(name):
    op = getattr(gl.ops, name)
    assert op.__name__ == name
    assert repr(op).startswith(f"<op {name}({next(iter(inspect.signature(op).parameters))}")
    assert op.__doc__ and op.__doc__.splitlines()[0] in help_text(op)


def test_help_shows_every_parameter():
    for name in dir(gl.ops):
        op = getattr(gl.ops, name)
        text = help_text(op)
        assert all(parameter in text for parameter in inspect.signature(op).parameters), name
