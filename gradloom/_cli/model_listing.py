"""What `gradloom check` says of a model file."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from gradloom._cli.targets import declared_spec
from gradloom._cli.terminal import report
from gradloom._inspect.wording import counted
from gradloom._models.loading import obstacles, read_network
from gradloom._models.model import Model
from gradloom._models.network import Network, Port
from gradloom.compiler.ir.printing import printable
from gradloom.dsl.diagnostics import Error
from gradloom.runtime.units import size_text


def list_model(file: Path) -> bool:
    """Returns whether it would load, and trace if it needs no arguments for that."""
    try:
        network = read_network(file)
        print(*map(printable, _contents(network)), sep="\n", flush=True)
        if problems := obstacles(network):
            raise Error("\n  ".join([f"{file}: Gradloom lacks", *problems]))
        specs = list(map(declared_spec, network.inputs))
        is_fixed = all(specs) and not any(p.name in network.static_inputs for p in network.inputs)
        if is_fixed:
            Model(str(file), network).lower(*specs)
    except Error as error:
        report(error)
        return False
    print(f"{file}: Gradloom has all of its ops" + ", and it traces at its shapes" * is_fixed)
    return True


def _contents(network: Network) -> Iterator[str]:
    yield "inputs:"
    for port in network.inputs:
        yield _entry(port) + ", fixed at compile time" * (port.name in network.static_inputs)
    yield "outputs:"
    yield from map(_entry, network.outputs)
    params = {name: network.weights[name] for name in network.params}
    size = size_text(sum(array.nbytes for array in params.values()))
    yield f"weights ({counted(len(params), 'tensor')}, {size}):"
    yield from (_entry(Port(name, array.dtype.name, array.shape)) for name, array in params.items())


def _entry(port: Port) -> str:
    return f"  {port.name}: {port}"
