"""A case of the fuzzer: a random program, a target, and a chain of transforms."""

from dataclasses import dataclass
from math import prod

import gradloom as gl
from reference.agreement import check
from reference.chains import random_chain
from reference.choices import Choices, Part
from reference.machine import target_with
from reference.programs import Program, random_program

# Fixed, so that a seed gives the same schedule on any host with these vectors. Tiny ones have
# little programs tiled, and their outputs streamed.
_CACHES = [(32 << 10, 512 << 10), (2 << 10, 16 << 10), (256, 1 << 10), (64, 128)]
_IMPORTS = """\
from textwrap import dedent

from reference.agreement import check
from reference.expressions import Input
from reference.machine import target_with
from reference.transforms import Checkpoint, Jacobian, Jvp, Vjp, Vmap

import gradloom as gl

"""


@dataclass(frozen=True)
class Case:
    program: Program
    target: dict[str, int]  # the arguments of `target_with`
    transforms: list
    decisions: Part

    def check(self):
        op, arguments = gl.loads(self.program.text).f, [x.array() for x in self.program.inputs]
        return check(op, arguments, target_with(**self.target), self.transforms)

    @property
    def size(self):
        elements = sum(prod(x.shape) for x in self.program.inputs)
        return len(self.program.text), elements, len(self.transforms), len(repr(self.transforms))

    def as_test(self):
        """A module of tests, with this one in it."""
        source = [f"        {line}".rstrip() for line in self.program.text.splitlines()]
        inputs = [f"        {x}.array()," for x in self.program.inputs]
        target = ", ".join(f"{name}={value}" for name, value in self.target.items())
        lines = [_IMPORTS, "def test_found_by_fuzzing():", '    source = """', *source, '    """']
        lines += ["    arguments = [", *inputs, "    ]", f"    target = target_with({target})"]
        lines += [f"    transforms = {self.transforms}"]
        lines += ["    check(gl.loads(dedent(source)).f, arguments, target, transforms)"]
        return "\n".join(lines)


def random_case(source):
    """From a seed, which always gives the same case, or from the decisions of another."""
    choices = Choices(source)
    l1_bytes, l2_bytes = choices.pick(*_CACHES)
    target = {
        "vector_bytes": choices.pick(64, 32, 16),
        "l1_bytes": l1_bytes,
        "l2_bytes": l2_bytes,
        "cores": choices.pick(8, 2, 64),
    }
    program = random_program(choices)
    return Case(program, target, random_chain(choices, program), choices.made)
