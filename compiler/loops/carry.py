"""Lowers a scan of one stage with its state in registers, and time as the innermost loop.

h[b, t] = a[b, t] * h[b, t - 1] + x[b, t]

for b in 0..B/16:
    h.0 = 0
    for t in 0..L:
        h.0 = a[16 * b + lane, t] * h.0 + x[16 * b + lane, t]
        h[16 * b + lane, t] = h.0
"""

from __future__ import annotations

from collections.abc import Sequence

from gradloom.compiler.ir.expr import const
from gradloom.compiler.ir.terms import Term, rewrite, substitute
from gradloom.compiler.loops.ir import Assign, Register, Statement
from gradloom.compiler.loops.nest import Copies, NestLowering
from gradloom.compiler.loops.transposes import read_in_blocks


class CarryLowering(NestLowering):
    def lower_body(self) -> Sequence[Term]:
        tensor, (time,) = self.stage.tensor, self.inner[0].members
        (previous,) = (read for read in self.stage.loads if read.tensor is tensor)
        self.state = Register("state", tensor.dtype, self.lanes)
        body = self.lower_loads(
            rewrite(self.stage.body, lambda t: self.state if t is previous else t)
        )
        if time + 1 not in previous.subscripts:
            return [body]
        backwards = {time: time.extent - 1 - time}
        self.offset = substitute(self.offset, backwards)
        return [substitute(body, backwards)]

    def tile(self, copies: Copies) -> list[Statement]:
        tensor = self.stage.tensor
        positions = enumerate(self.copies_of(copies, self.outer))
        registers = {
            p: Register(f"{tensor.name}.{k}", tensor.dtype, self.lanes) for k, p in positions
        }

        def step(copies: Copies) -> list[Statement]:
            statements: list[Statement] = []
            for (_, *position), values in self.copies_of(copies, self.inner + self.outer).items():
                register = registers[tuple(position)]
                value = self._reading(register, substitute(self.terms[0], values))
                statements += [Assign(register, value), *self.store(values, register)]
            return self.each_step + read_in_blocks(statements)

        # Zero is what a load gives before the first step.
        starts: list[Statement] = [Assign(r, const(0, tensor.dtype)) for r in registers.values()]
        return starts + self.loop(self.inner[0], copies, step)

    def _reading(self, register: Register, value: Term) -> Term:
        return rewrite(value, lambda term: register if term is self.state else term)
