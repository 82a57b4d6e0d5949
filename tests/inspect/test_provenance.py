"""Which statements head the code of each stage."""

import re

import pytest
from inspect_samples import SAMPLES, statements, training_step

import gradloom as gl
from gradloom._cli import main

SQUARE = gl.Spec((64, 64))


def quotes(text):
    """The statements that are quoted under each stage's name."""
    stages = re.findall(r"^#   (\S+): .*\n((?:#       .*\n)*)", text, re.MULTILINE)
    return [(name, re.findall(r":\d+  (.*)", lines)) for name, lines in stages]


def headings(lowered):
    return quotes(lowered.text("loops"))


@pytest.mark.parametrize("name", SAMPLES)
def test_every_statement_heads_some_code(name):
    quoted = {line for _, lines in headings(training_step(SAMPLES[name])) for line in lines}
    assert set(statements(SAMPLES[name]).values()) <= quoted


def test_the_librarys_rule_heads_the_gradient(capsys):
    assert main(["emit", "softmax", "logits=f32:64x1000", "--grad", "--stage", "loops"]) == 0
    text = capsys.readouterr().out
    assert any(line.startswith("logits.grad = ") for line in dict(quotes(text))["logits.grad"])
    assert re.search(r"^ +# logits\.grad: .*library/softmax\.loom:\d+", text, re.MULTILINE)


def test_a_call_heads_the_code_of_its_op_and_not_that_of_its_readers():
    source = "op f(x: T[N, N]) -> y:\n    h = x @ x\n    y = relu(h)\n"
    *product, (_, last) = headings(gl.loads(source).f.lower(SQUARE))
    assert {lines[0] for _, lines in product} == {"h = x @ x"}
    assert last[0] == "y = relu(h)"
    assert "h = x @ x" not in last


@pytest.mark.parametrize("statement", ["y = x", "y[i, j] = x[i, j]", "y = [x * 2, x * 3]"])
def test_a_statement_whose_only_code_is_that_of_an_output(statement):
    lowered = gl.loads(f"op f(x: T[N, N]) -> y:\n    {statement}\n").f.lower(SQUARE)
    assert {line for _, lines in headings(lowered) for line in lines} == {statement}


def test_a_side_that_is_not_taken_heads_nothing():
    source = "op f(x: T[N, N]) -> y:\n    if N > 1:\n        y = x * 2\n    else:\n        y = -x\n"
    assert headings(gl.loads(source).f.lower(SQUARE)) == [("y", ["y = x * 2"])]


def test_an_op_that_failed_heads_nothing():
    module = gl.loads("op bad(x: T[N, N]) -> y:\n    y = x[0, 0, 0]\n")

    def recovering(x):
        with pytest.raises(gl.Error):
            module.bad(x)
        return x * 2

    assert [lines for _, lines in headings(gl.jit(recovering).lower(SQUARE))] == [[]]
