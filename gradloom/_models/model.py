"""A network, as a Python function with weights."""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gradloom import ops as library
from gradloom._api.jit import JitArguments, Jitted
from gradloom._models.inputs import bind, check_shape, in_declared_type
from gradloom._models.network import HELD_AS, NARROW_TYPES, Network, Port
from gradloom._models.shapes import MOST_KNOWN, Tensor, as_tensor, ops
from gradloom._models.sizes import are_same
from gradloom._native.calls import Code
from gradloom._native.size_advice import WrittenCall
from gradloom._native.stored_calls import stored_call
from gradloom._process.compiling import compiling
from gradloom._tracing.functions import trace_program
from gradloom._tracing.trace import active_trace
from gradloom._tracing.tracer import Tracer
from gradloom._values.arrays import Argument, as_argument, widened
from gradloom._values.constants import adopt
from gradloom._values.quoting import quoted
from gradloom._values.spec import Spec
from gradloom._values.trees import flatten
from gradloom.dsl.diagnostics import Error, suggest
from gradloom.dsl.lazy import lazy

if TYPE_CHECKING:
    from gradloom._api.lowered import Lowered

# The values of the compile-time inputs, in a form that can be hashed.
_Static = tuple[tuple[str, str, tuple[int, ...], bytes], ...]


class Model:
    """Takes its inputs in order or by name, and returns a dict of its outputs.

    It is compiled at the first call with each combination of shapes.
    """

    def __init__(self, name: str, network: Network) -> None:
        self.__name__, self._network = name, network
        network.weights = {name: adopt(array) for name, array in network.weights.items()}
        always_static = network.static_inputs - network.switches
        self._ports = [port for port in network.inputs if port.name not in always_static]
        self._unsigned = [p for p in network.outputs if p.dtype in ("uint32", "uint64")]
        # Each holds the network and not the model, which would be a cycle around the weights.
        self._function = function = _Function(name, network, self._ports)
        self._jitted = _JittedModel(function, static=(0,), donated=())

    @property
    def inputs(self) -> list[str]:
        return [port.name for port in self._network.inputs]

    @property
    def outputs(self) -> list[str]:
        return [port.name for port in self._network.outputs]

    @property
    def params(self) -> dict[str, NDArray[Any]]:
        """Its float weights, which are read-only. Pass changed ones to `apply`."""
        return {name: self._network.weights[name] for name in self._network.params}

    def __call__(self, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return self.apply({}, *args, **kwargs)

    def apply(self, params: Mapping[str, Any], /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """With these weights in place of its own: all of them, or some."""
        if not isinstance(params, Mapping):
            problem = f"`params` must be a dict of weights by name, got {quoted(params)}"
            raise Error(f"{self.__name__}: {problem}")
        static, inputs = self._arguments(args, kwargs)
        outputs: dict[str, Any] = self._jitted(static, dict(params), *inputs)
        if self._unsigned and not active_trace.get():
            outputs |= {port.name: outputs[port.name].astype(port.dtype) for port in self._unsigned}
        return outputs

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        """Takes what a call takes, with a Spec in place of any array."""
        from gradloom._api.lowered import Lowered  # a plain call need not wait for these
        from gradloom._tracing.signature import Signature

        static, inputs = self._arguments(args, kwargs)
        given = zip(self._ports, inputs)
        named = {port.name: as_argument(port.name, x) for port, x in given if x is not None}

        def function(*tracers: Tracer) -> dict[str, Tensor]:
            by_name = dict(zip(named, tracers))
            return self._function(static, {}, *(by_name.get(port.name) for port in self._ports))

        with compiling(self.__name__):
            traced = trace_program(self.__name__, function, named.items())
            specs = {name: _as_spec(value) for name, value in named.items()}
            signature = Signature.of(self.__name__, specs, traced.returned, traced.structure)
            return Lowered(traced.graph, signature)

    def _arguments(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[_Static, list[Any]]:
        """The second are for `_ports`, with None for a switch that is among the first."""
        ports, static, inputs = self._network.inputs, [], list[Any]()
        try:
            for port, value in zip(ports, bind(ports, args, kwargs)):
                value = in_declared_type(port, value)
                is_switch = port.name in self._network.switches
                is_left_open = is_switch and isinstance(value, Tracer | Spec)
                if port.name in self._network.static_inputs and not is_left_open:
                    array = _static_value(port, value)
                    static.append((port.name, array.dtype.str, array.shape, array.tobytes()))
                    inputs += [None] * is_switch
                else:
                    inputs.append(
                        value if isinstance(value, Tracer) else as_argument(port.name, value)
                    )
        except Error as error:
            raise Error(f"{self.__name__}: {error}") from None
        return tuple(static), inputs

    def __reduce__(self) -> tuple[Any, ...]:
        """Takes the weights along, but no machine code."""
        return Model, (self.__name__, self._network)

    def __repr__(self) -> str:
        return f"<model {self.__name__}({', '.join(self.inputs)}) -> {', '.join(self.outputs)}>"


def _as_spec(value: Any) -> Any:
    """So that exported code takes the model's own type."""
    return Spec(value.shape, value.dtype) if isinstance(value, np.ndarray) else value


def _static_value(port: Port, value: Any) -> NDArray[Any]:
    subject = f"the values of the input {port.name!r} decide a shape or a branch"
    if isinstance(value, Tracer | Spec):
        raise Error(f"{subject}, so it must be known at compile time\nPass it a plain value.")
    if (array := np.asarray(widened(as_argument(port.name, value)))).size > MOST_KNOWN:
        raise Error(f"{subject}, which Gradloom can only do at compile time, for small inputs")
    return array


class _Function:
    """What is traced."""

    def __init__(self, name: str, network: Network, ports: Sequence[Port]) -> None:
        self.__name__, self._network, self._ports = name, network, ports

    def __call__(self, static: _Static, params: dict[str, Any], *inputs: Any) -> dict[str, Tensor]:
        network = self._network
        values = {port.name: x for port, x in zip(self._ports, inputs)}
        values |= {n: np.frombuffer(data, dtype).reshape(shape) for n, dtype, shape, data in static}
        try:
            for port in network.inputs:
                check_shape(port, x := values[port.name])
                if port.dtype and HELD_AS[port.dtype] == "int64" and x.dtype != np.int64:
                    values[port.name] = ops.cast(x, "int64")
            self._check_params(params)
            values = network.weights | params | values
            results = network.run({name: as_tensor(name, x) for name, x in values.items()})
        except Error as error:
            if isinstance(error, MemoryError):
                raise
            raise Error(f"{self.__name__}: {error}") from error.__cause__
        return {
            port.name: library.cast(y, port.dtype) if port.dtype in NARROW_TYPES else y
            for port, y in zip(network.outputs, results, strict=True)
        }

    @lazy
    def digest(self) -> str:
        """Of all but the weights. The order of a set differs between processes."""
        fields = vars(self._network) | {"weights": list(self._network.weights)}
        parts = [sorted(part) if isinstance(part, set) else part for part in fields.values()]
        return hashlib.sha256(pickle.dumps([type(self._network), parts])).hexdigest()

    def _check_params(self, params: dict[str, Any]) -> None:
        names = set(self._network.params)
        for name, given in params.items():
            if name not in names:
                hint = suggest(str(name), names) or "`params` lists those that it has."
                raise Error(f"it has no weight {quoted(name)}. {hint}")
            own = self._network.weights[name]
            if not isinstance(given, Tracer):
                raise Error(f"the weight {name!r} must be an array, got {quoted(given)}")
            # In f64, as finite differences want it, the rest of the model follows.
            if not are_same(given.shape, own.shape) or given.dtype.kind != "f":
                wanted, got = (f"{w.dtype}{list(w.shape)}" for w in (own, given))
                raise Error(f"the weight {name!r} must be {wanted}, but is {got}")


class _JittedModel(Jitted):
    """The file decides what is traced, so the cache on disk can do without the graph."""

    _fn: _Function

    def _new_code(self, key: Hashable, call: JitArguments, arguments: Sequence[Argument]) -> Code:
        function, network = self._fn, self._fn._network
        native = stored_call(
            lambda: (function.digest, key),
            [*network.weights.values()],
            lambda: self._trace(call, arguments)[0],
            arguments,
            function.__name__,
        )
        return native, flatten({port.name: 0 for port in network.outputs})[1]

    def _written(self, call: JitArguments, arguments: Sequence[Argument]) -> WrittenCall:
        """The user's call of the model, from the one that `jit` saw."""
        seen = super()._written(call, arguments)
        ports, params = self._fn._network.inputs, seen.trees[1]
        inputs = {port.name: seen.trees[k] for k, port in enumerate(self._fn._ports, start=2)}
        labels = [p.name if p.name.isidentifier() else f"input_{k}" for k, p in enumerate(ports)]
        function, trees = "model", [inputs.get(port.name) for port in ports]
        if params:
            function, labels, trees = "gl.jit(model.apply)", ["params", *labels], [params, *trees]
        return WrittenCall(function, dict(enumerate(labels)), dict(enumerate(trees)), seen.settings)
