"""A case of the fuzzer: a random program, a target, and a chain of transforms."""

from contextlib import nullcontext, redirect_stdout
from dataclasses import astuple, dataclass
from operator import attrgetter
from random import Random
from textwrap import indent
from typing import NamedTuple

import gradloom as gl
from reference.agreement import check
from reference.chains import random_chain
from reference.choices import Choices, Part
from reference.expressions import most_elements
from reference.extents import dims_of
from reference.flows import random_flow
from reference.machine import eager_rings, eager_scheduler, target_with
from reference.printed_lines import check_lines
from reference.programs import Program, random_program
from reference.python_loops import check_tracing, traced
from reference.transforms import Vmap
from reference.varying import check_varying

# Fixed, so that a seed gives the same schedule on any host with these vectors. Tiny ones have
# little programs tiled, and their outputs streamed.
_CACHES = [(32 << 10, 512 << 10), (2 << 10, 16 << 10), (256, 1 << 10), (64, 128)]
_LONGEST_OP, _LARGEST_OP = 600, 20_000  # for a flow, which runs it at every step
_IMPORTS = """\
from textwrap import dedent

from reference.agreement import check
from reference.expressions import Input
from reference.extents import varying
from reference.machine import eager_rings, eager_scheduler, target_with
from reference.python_loops import traced
from reference.transforms import Checkpoint, Jacobian, Jvp, Vjp, Vmap
from reference.varying import check_varying

import gradloom as gl

"""


class Kind(NamedTuple):
    """What is drawn beyond plain programs."""

    varies: bool = False
    loops: bool = False
    narrow: bool = False

    @classmethod
    def mixed(cls, seed):
        """A third of the seeds are plain, and every mixture occurs."""
        random = Random(f"kind {seed}")
        return cls(*(random.random() < share for share in (0.3, 0.25, 0.3)))


@dataclass(frozen=True)
class Case:
    program: Program
    target: dict[str, int]  # the arguments of `target_with`
    transforms: list
    calls: list[dict[str, int]] | None  # the sizes of each, if they were drawn to vary
    is_eager: bool  # whether it is for `eager_scheduler`
    has_rings: bool  # whether it is for `eager_rings`
    tuning: int  # a seed for other plans, or 0
    prints: bool  # whether the bodies of its flow do
    decisions: Part
    kind: Kind

    @property
    def dims(self):
        return _dims(self.program, self.transforms)

    def check(self):
        """Returns the compilation, if there is one, and what was refused."""
        with (
            eager_scheduler() if self.is_eager else nullcontext(),
            eager_rings() if self.has_rings else nullcontext(),
            redirect_stdout(None),
        ):
            return self._check()

    def _check(self):
        text, flow, inputs = self.program.text, self.program.flow, self.program.inputs
        op, target = gl.loads(text).f if text else None, target_with(**self.target)
        if flow and not self.dims and not self.kind.narrow:  # Python's loops round no carry
            check_tracing(flow, op, [x.array() for x in inputs])
            if self.prints and not op:
                check_lines(flow, [x.array() for x in inputs], target, self.transforms)
        op = traced(flow, op, self.prints) if flow else op
        if self.dims:
            return check_varying(op, inputs, target, self.transforms, self.calls, self.tuning)
        return check(op, [x.array() for x in inputs], target, self.transforms, self.tuning), set()

    @property
    def size(self):
        elements = sum(most_elements(x.shape) for x in self.program.inputs)
        length = len(self.program.text + self.program.flow)
        return length, elements, len(self.transforms), len(repr(self.transforms))

    def as_test(self):
        """A module of tests, with this one in it."""
        texts = {"source": self.program.text, "flow": self.program.flow}
        inputs = [f"        {x}{'' if self.dims else '.array()'}," for x in self.program.inputs]
        target = ", ".join(f"{name}={value}" for name, value in self.target.items())
        lines = [_IMPORTS, *["@eager_scheduler()"] * self.is_eager]
        lines += ["@eager_rings()"] * self.has_rings
        lines += ["def test_found_by_fuzzing():"]
        lines += [
            f'    {k} = """\n{indent(text, " " * 8)}    """' for k, text in texts.items() if text
        ]
        lines += [f"    {dim.name} = varying{astuple(dim)}" for dim in self.dims]
        lines += ["    arguments = [", *inputs, "    ]", f"    target = target_with({target})"]
        lines += [f"    transforms = {self.transforms}"]
        op = "gl.loads(dedent(source)).f" if self.program.text else None
        function = f"traced(flow, {op}, {self.prints})" if self.program.flow else op
        given = f"{function}, arguments, target, transforms"
        if self.dims:
            lines += [
                f"    calls = {self.calls}",
                f"    check_varying({given}, calls, tuning={self.tuning})",
            ]
        else:
            lines += [f"    check({given}, tuning={self.tuning})"]
        return "\n".join(lines)


def random_case(source, varies=False, loops=False, narrow=False):
    """From a seed, which always gives the same case, or from the decisions of another."""
    choices = Choices(source, narrow)
    l1_bytes, l2_bytes = choices.pick(*_CACHES)
    target = {
        "vector_bytes": choices.pick(64, 32, 16),
        "l1_bytes": l1_bytes,
        "l2_bytes": l2_bytes,
        "cores": choices.pick(8, 2, 64),
    }
    program = _with_loops(choices, varies) if loops else random_program(choices, varies)
    transforms = random_chain(choices, program, varies)
    calls = _random_calls(choices, _dims(program, transforms)) if varies else None
    is_eager, has_rings = choices.chance(0.5 if varies else 0.3), choices.chance(0.25)
    tuning = choices.between(1, 1000) if choices.chance(0.15) else 0
    settings = is_eager, has_rings, tuning, loops and choices.chance(0.15)
    kind = Kind(varies, loops, narrow)
    return Case(program, target, transforms, calls, *settings, choices.made, kind)


def _with_loops(choices, varies):
    with choices.part("op"):
        op = random_program(choices, varies) if choices.chance(0.5) else None
    is_cheap = op and len(op.text) <= _LONGEST_OP and op.elements <= _LARGEST_OP
    with choices.part("flow"):
        return random_flow(choices, op if is_cheap else None, varies)


def _dims(program, transforms):
    batches = [step.size for step in transforms if isinstance(step, Vmap) and program.inputs]
    return dims_of([*batches, *(n for x in program.inputs for n in x.shape)])


def _random_calls(choices, dims):
    """At the least sizes, at the greatest, and at random ones, which are often small."""

    def size(dim):
        highest = choices.pick(dim.max, dim.max, min(dim.min + 20, dim.max))
        return choices.pick(*[choices.between(dim.min, highest)] * 6, dim.min, dim.max)

    with choices.part("sizes"):
        picks = attrgetter("min"), attrgetter("max"), size
        return [{dim.name: pick(dim) for dim in dims} for pick in picks]
