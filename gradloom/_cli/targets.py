"""What a command acts on: a library op, `file.loom:op`, `file.py:function` or a model file."""

from __future__ import annotations

import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gradloom import ops
from gradloom._api.jit import Jitted
from gradloom._api.modules import load
from gradloom._api.op import Op
from gradloom._cli.array_files import ArrayFile, read_array
from gradloom._cli.named_sizes import NamedSizes
from gradloom._cli.python_files import blaming, import_file
from gradloom._models.inputs import bind, in_declared_type
from gradloom._models.loading import FORMATS, load_model
from gradloom._models.network import Port
from gradloom._models.weight_files import listing_weight_files
from gradloom._tracing.parameters import parameter_names
from gradloom._values.arrays import PASSED_AS, Argument, as_argument
from gradloom._values.spec import Spec
from gradloom._values.trees import flatten, names_of_leaves, tree_map
from gradloom.compiler.frontend.signatures import match_arguments
from gradloom.dsl.diagnostics import Error, suggest
from gradloom.dsl.modules import library_names

Named = dict[str, Any]


class CommandTarget(ABC):
    def __init__(self, name: str, file: Path | None) -> None:
        self.name, self.file = name, file
        self.weight_files: Sequence[Path] = ()
        # Only a model file declares these, under names that need not be identifiers.
        self.inputs: Sequence[Port] = ()
        self.outputs: Sequence[Port] = ()

    @property
    def argument_names(self) -> list[str]:
        cotangents = (f"{y.name}.grad" for y in self.outputs)
        return [*(port.name for port in self.inputs), *cotangents, *self.axis_names]

    @property
    def axis_names(self) -> list[str]:
        """Those that a model's inputs declare, unless an input has the same."""
        sizes = (size for port in self.inputs for size in port.shape or ())
        taken = {"?", *(port.name for port in self.inputs)}
        return [
            size for size in dict.fromkeys(sizes) if isinstance(size, str) and size not in taken
        ]

    @abstractmethod
    def open_parameters(self, count: int) -> list[str]:
        """Those that are left after `count` positional arguments."""

    def implied(self, count: int, named: Named, sizes: NamedSizes) -> Named:
        """The arguments that may be left out, beside `count` positional ones and these."""
        return {}

    def traced_as(self, name: str, value: Argument, sizes: NamedSizes) -> Argument:
        return value

    @abstractmethod
    def bind(self, positional: Sequence[Any], named: Named) -> tuple[Named, Named]:
        """Sorts the arguments into tensors, with their files read, and compile-time values."""

    @abstractmethod
    def call(self, arguments: Mapping[str, Any]) -> Named:
        """The outputs by name, with lists taken apart."""


class OpTarget(CommandTarget):
    def __init__(self, op: Op, file: Path | None = None) -> None:
        super().__init__(op.__name__, file)
        self._op, self._syntax = op, op._definition.syntax

    def open_parameters(self, count: int) -> list[str]:
        return [parameter.name for parameter in self._syntax.parameters[count:]]

    def bind(self, positional: Sequence[Any], named: Named) -> tuple[Named, Named]:
        try:
            given = match_arguments(self._syntax, positional, named)
        except Error as error:
            raise Error(f"{self.name}: {error}") from None
        tensors, attributes = {}, {}
        for parameter in self._syntax.parameters:
            if (name := parameter.name) not in given:
                continue
            if parameter.type is None or given[name] is None:
                attributes[name] = tree_map(partial(_as_attribute, name), given[name])
            elif parameter.type.is_list:
                items = given[name] if isinstance(given[name], list) else [given[name]]
                tensors[name] = [as_tensor(name, item) for item in items]
            else:
                tensors[name] = as_tensor(name, given[name])
        return tensors, attributes

    def call(self, arguments: Mapping[str, Any]) -> Named:
        names = [output.name for output in getattr(self._syntax, "outputs", ())]
        result = self._op(**arguments)
        return named_leaves(dict(zip(names, result if len(names) > 1 else [result])))


class FunctionTarget(CommandTarget):
    def __init__(self, function: Callable[..., Any], name: str, file: Path) -> None:
        super().__init__(name, file)
        self._function, self._file = function, file
        self._positional: list[str] = []

    def open_parameters(self, count: int) -> list[str]:
        taken = parameter_names(self._function, count)[:count]
        return [name for name in self._signature().parameters if name not in taken]

    def _signature(self) -> inspect.Signature:
        try:
            return inspect.signature(self._function)
        except ValueError:
            raise Error(f"`{self.name}` is not a function of ops") from None

    def bind(self, positional: Sequence[Any], named: Named) -> tuple[Named, Named]:
        signature = self._signature()
        try:
            signature.bind(*positional, **named)
        except TypeError as error:
            raise Error(f"{self.name}: {error}\nIt is called as {self.name}{signature}.") from None
        self._positional = parameter_names(self._function, len(positional))[: len(positional)]
        if twice := named.keys() & self._positional:
            raise Error(f"{self.name}: `{min(twice)}` also names an argument given in order")
        tensors, values = {}, {}
        for name, value in (dict(zip(self._positional, positional)) | named).items():
            if not _holds_tensors(value):
                values[name] = value
            elif name.isidentifier():
                tensors[name] = tree_map(partial(as_tensor, name), value)
            else:
                raise Error(f"{self.name}: `{name}` is no identifier, so it cannot name a tensor")
        return tensors, values

    def call(self, arguments: Mapping[str, Any]) -> Named:
        named = dict(arguments)
        positional = [named.pop(name) for name in self._positional]
        with blaming(self._file):
            result = self._function(*positional, **named)
        outputs = named_leaves(result if isinstance(result, dict) else {"result": result})
        if not outputs:
            raise Error(f"`{self.name}` returns nothing")
        return outputs


class ModelTarget(CommandTarget):
    def __init__(self, file: Path) -> None:
        with listing_weight_files() as files:
            self._model = load_model(file)
        super().__init__(self._model.__name__, file)
        self.weight_files = files
        self._network = network = self._model._network
        self.inputs, self.outputs = network.inputs, network.outputs

    def open_parameters(self, count: int) -> list[str]:
        return [port.name for port in self.inputs[count:]]

    def implied(self, count: int, named: Named, sizes: NamedSizes) -> Named:
        return {
            port.name: spec
            for port in self.inputs[count:]
            if port.name not in (*named, *self._network.static_inputs)
            and (spec := declared_spec(port, sizes))
        }

    def traced_as(self, name: str, value: Argument, sizes: NamedSizes) -> Argument:
        """The axes of an array vary if the command line gives their names a range."""
        declared = _declared_sizes(next(p for p in self.inputs if p.name == name), sizes)
        if not isinstance(value, np.ndarray) or len(declared) != value.ndim or not sizes.in_use:
            return value
        for axis, (own, size) in enumerate(zip(value.shape, declared)):
            if isinstance(size, int) and own != size:
                problem = f"axis {axis} of `{name}` has the size {own}, but must be {size}"
                raise Error(f"{self.name}: {problem}")
        shape = [own if size is None else size for own, size in zip(value.shape, declared)]
        return Spec(shape, value.dtype)

    def bind(self, positional: Sequence[Any], named: Named) -> tuple[Named, Named]:
        static = self._network.static_inputs
        tensors: Named = {}
        values: Named = {}
        try:
            for port, value in zip(self.inputs, bind(self.inputs, positional, named)):
                value = in_declared_type(port, _with_file_read(port.name, value))
                if port.name in static:
                    values[port.name] = value
                else:
                    tensors[port.name] = as_argument(port.name, value)
        except Error as error:
            raise Error(f"{self.name}: {error}") from None
        return tensors, values

    def call(self, arguments: Mapping[str, Any]) -> Named:
        return self._model(**arguments)


def declared_spec(port: Port, sizes: NamedSizes | None = None) -> Spec | None:
    shape = _declared_sizes(port, sizes or NamedSizes())
    if port.shape is None or port.dtype is None or any(size is None for size in shape):
        return None
    return Spec(shape, PASSED_AS[port.dtype].numpy)


def _declared_sizes(port: Port, sizes: NamedSizes) -> list[Any]:
    """With None for each that the command line does not give."""
    return [size if isinstance(size, int) else sizes.size(size) for size in port.shape or ()]


def load_target(text: str) -> CommandTarget:
    file, name = split_target(text)
    if file is None:
        if name not in library_names():
            hint = suggest(name, library_names()) or "An op of your own is written file.loom:op."
            raise Error(f"the library has no op `{name}`\n{hint}")
        return OpTarget(getattr(ops, name))
    if file.suffix.lower() == ".py":
        return _python_target(file, name)
    if is_model_file(file):
        if name:
            raise Error(f"a model file is a target by itself\nWrite {file}, without `:{name}`.")
        return ModelTarget(file)
    module = load(file)
    if name not in (known := dir(module)):
        message = f"{file} has no op `{name}`" if name else f"name an op, as in {file}:op"
        hint = suggest(name, known) or f"It has: {', '.join(known) or 'no ops'}."
        raise Error(f"{message}\n{hint}")
    return OpTarget(getattr(module, name), file)


def split_target(text: str) -> tuple[Path | None, str]:
    """The file, and the name in it, which may be empty. The colon of a drive splits nothing."""
    if text.isidentifier() or not text:
        return None, text
    file, _, name = text.rpartition(":")
    return (Path(file), name) if file and (name.isidentifier() or not name) else (Path(text), "")


def is_model_file(file: Path) -> bool:
    return file.suffix.lower() in FORMATS


def named_leaves(trees: Mapping[str, Any]) -> Named:
    """`{"xs": [a, b]}` gives `{"xs.0": a, "xs.1": b}`."""
    named: Named = {}
    for name, leaf in zip(map(str, names_of_leaves(trees)), flatten(trees)[0]):
        if name in named:
            raise Error(f"two tensors would be named `{name}`\nRename one of the keys.")
        named[name] = leaf
    return named


def _python_target(file: Path, name: str) -> CommandTarget:
    if not name:
        raise Error(f"name a function, as in {file}:function")
    functions = {key: value for key, value in vars(import_file(file)).items() if callable(value)}
    if name not in functions:
        raise Error(f"{file} has no function `{name}`. {suggest(name, functions) or ''}".strip())
    # Under `jit` its numbers would be traced, and here they are static.
    function = inspect.unwrap(functions[name], stop=lambda outer: not isinstance(outer, Jitted))
    if isinstance(function, Op):
        return OpTarget(function, file)
    return FunctionTarget(function, name, file)


def _holds_tensors(value: Any) -> bool:
    return any(isinstance(leaf, ArrayFile | Spec) for leaf in flatten(value)[0])


def as_tensor(name: str, value: Any) -> Any:
    return as_argument(name, _with_file_read(name, value))


def _with_file_read(name: str, value: Any) -> Any:
    if isinstance(value, str) and not os.path.exists(value):
        raise Error(
            f"`{name}` takes a tensor, but `{value}` is neither a file nor numbers\n"
            "Give a .npy file, a type and shape such as f32:64x768, or a list such as [1.0,2.0]."
        )
    if isinstance(value, list) and _holds_tensors(value):
        raise Error(f"`{name}` takes one tensor, but is given a list of {len(value)}")
    value = Path(value) if isinstance(value, str) else value
    return read_array(value) if isinstance(value, ArrayFile) else value


def _as_attribute(name: str, value: Any) -> Any:
    if isinstance(value, Spec):
        raise Error(f"`{name}` is an attribute, so it takes a value, not a type and shape")
    return read_array(value) if isinstance(value, ArrayFile) else value
