"""The printed graph uses the names that the user wrote."""

import re

from language.support import normal, op

import gradloom as gl


def targets(function, *args):
    return re.findall(r"^ +(\S.*?) \+?= ", function.lower(*args).text("graph"), re.MULTILINE)


def test_calls_and_reductions_take_the_name_of_their_statement():
    f = op("""
        op f(x: T[R, C]) -> y:
            top[row] = max(x[row, col] for col)
            e[row, col] = exp(x[row, col] - top[row])
            scale[row] = 1 / sum(e[row, col] for col)
            y[row, col] = e[row, col] * scale[row]
    """)
    expected = ["top[row]", "e[row, col]", "scale.sum[row]", "scale[row]", "y[row, col]"]
    assert targets(f, normal(4, 8)) == expected


def test_output_with_a_rule_keeps_its_indices():
    assert targets(gl.ops.softmax, normal(4, 8))[-1] == "y[b, n]"


def test_op_that_a_rule_calls_is_named_after_the_gradient():
    def loss(image, taps):
        return gl.ops.sum(gl.ops.depthwise_conv2d(image, taps, 1, "same") ** 2)

    found = targets(gl.jit(gl.grad(loss)), normal(2, 8, 8, 4), normal(3, 3, 4, 1))
    assert found[0].startswith("depthwise_conv2d[")
    assert found[-1].startswith("image.grad[")
