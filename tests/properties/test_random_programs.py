"""Machine code against the interpreter, on random programs.

`GRADLOOM_TEST_SEEDS=1000:3000` runs other programs, or more of them.
"""

import os
from random import Random

import pytest
from reference.agreement import check_forward, check_gradients, check_second_gradients
from reference.machine import targets
from reference.programs import random_program

import gradloom as gl

SEEDS = range(*map(int, os.environ.get("GRADLOOM_TEST_SEEDS", "0:250").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_machine_code_agrees_with_the_interpreter(seed):
    program = random_program(seed)
    forward_target, gradient_target = Random(seed).choices(targets(), k=2)
    print(program.text)
    op = gl.loads(program.text).f
    check_forward(op, program.arguments, forward_target)
    check_gradients(op, program.arguments, gradient_target)
    if seed % 5 == 0:
        check_second_gradients(op, program.arguments, forward_target)
