"""Random loops and branches print what Python's would, under any chain of transforms."""

from reference.chains import random_chain
from reference.choices import Choices
from reference.flows import random_flow
from reference.machine import cpus, eager_rings
from reference.printed_lines import check_lines


@eager_rings()
def test_random_flows_print_what_python_prints():
    counts = []
    for choices in map(Choices, range(6)):
        program = random_flow(choices, None)
        transforms, arguments = random_chain(choices, program), [x.array() for x in program.inputs]
        counts.append(check_lines(program.flow, arguments, cpus()[0], transforms))
    assert sum(map(bool, counts)) >= 3
