"""A target with its arguments, and the graph that they make."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradloom._api.lowered import Lowered
from gradloom._api.vjp import vjp
from gradloom._cli.array_files import Member, how_to_choose, names_in
from gradloom._cli.named_sizes import RANGE, NamedSizes
from gradloom._cli.targets import CommandTarget, Named, load_target, named_leaves
from gradloom._cli.terminal import note
from gradloom._cli.values import file_hint, parse_arguments, split_name
from gradloom._export.names import identifiers
from gradloom._inspect.wording import chosen_sizes
from gradloom._native.folding import fold_constants
from gradloom._native.formulas import formula_of, sample_sizes, size_at
from gradloom._tracing.functions import trace_program
from gradloom._tracing.signature import Signature
from gradloom._tracing.trace import Trace, current_trace
from gradloom._tracing.tracer import Tracer
from gradloom._values.arrays import Argument, is_float
from gradloom._values.sizes import SymbolicSize
from gradloom._values.spec import Spec
from gradloom._values.trees import flatten, tree_map, unflatten
from gradloom.compiler.ir.graph import Graph
from gradloom.dsl.diagnostics import Error
from gradloom.dsl.lazy import lazy
from gradloom.runtime.formulas import evaluate


@dataclass(frozen=True)
class CommandGraph:
    unfolded: Graph
    outputs: list[str]
    cotangents: dict[str, Spec]  # the inputs of the graph that follow the target's own

    @lazy
    def graph(self) -> Graph:
        return fold_constants(self.unfolded)


class Invocation:
    def __init__(
        self, target: CommandTarget, positional: Sequence[Any], named: Named, sizes: NamedSizes
    ) -> None:
        self.target, self.sizes = target, sizes
        declared = {port.name for port in target.inputs}
        self.cotangents = {
            name: value
            for name, value in named.items()
            if name.endswith(".grad") and name not in declared
        }
        others = {*self.cotangents, *sizes.in_use.keys() - target.open_parameters(len(positional))}
        own = {name: value for name, value in named.items() if name not in others}
        own |= target.implied(len(positional), own, sizes)
        tensors, self._values = target.bind(positional, own)
        self._parameters, self._structure = list(tensors), flatten(list(tensors.values()))[1]
        self.inputs: dict[str, Argument] = named_leaves(tensors)

        # A bare word can name a file too.
        words = flatten([target.file, *target.weight_files, positional, named])[0]
        self.files = [Path(word) for word in words if isinstance(word, Path | str)]
        self.files += [word.archive for word in words if isinstance(word, Member)]

    @staticmethod
    def parse(
        target: CommandTarget | str, words: Sequence[str], size_names: Iterable[str] = ()
    ) -> Invocation:
        """The `size_names` name sizes even if no shape uses them."""
        target = load_target(target) if isinstance(target, str) else target
        names = target.argument_names
        archives: dict[Path, list[str]] = {}
        in_use: Container[str] | None = None
        try:
            given, named, sizes = parse_arguments(words, names, [*target.axis_names, *size_names])
            positional, in_use = [], sizes.in_use
            for value in given:
                if isinstance(value, Path) and len(held := names_in(value) or []) > 1:
                    if value in archives:
                        raise Error(f"the arrays of {value} are given twice")
                    archives[value] = held
                else:
                    positional.append(value)
            return Invocation(target, positional, _members(archives, named) | named, sizes)
        except Error as error:
            hints = [file_hint(word) for word in words if split_name(word, names)[0]]
            hints += [how_to_choose(archive, held) for archive, held in archives.items()]
            hints += _size_hints(target, words, in_use)
            raise Error("\n".join([str(error), *filter(None, hints)])) from None

    def function(self) -> Callable[..., Named]:
        """The target as a function of its tensors alone, under the names that messages use."""

        def apply(*tensors: Any) -> Named:
            return self.target.call(dict(zip(self._parameters, tensors)) | self._values)

        names, kind = self._parameters, inspect.Parameter.POSITIONAL_ONLY
        names = names if all(map(str.isidentifier, names)) else identifiers(names)
        signature = inspect.Signature([inspect.Parameter(name, kind) for name in names])
        vars(apply)["__signature__"], apply.__name__ = signature, self.target.name
        return apply

    def arguments(self, inputs: Mapping[str, Any]) -> list[Any]:
        """What `function` takes, from a value for each input."""
        return list(unflatten(self._structure, inputs.values()))

    def trace(self, with_gradients: bool = False) -> CommandGraph:
        cotangents: dict[str, Spec] = {}

        def apply(*tracers: Tracer) -> Named:
            trace, inputs = current_trace(), dict(zip(self.inputs, tracers))
            if with_gradients:
                results = self._differentiate(trace, inputs, cotangents)
            else:
                results = self.function()(*self.arguments(inputs))
            arrays = {name: trace.array(name, value).settled() for name, value in results.items()}
            return {name: trace.tracer(a.copy(trace.builder, name)) for name, a in arrays.items()}

        traced = trace_program(self.target.name, apply, self._traced_inputs().items())
        for name in self.cotangents:
            if name not in cotangents:
                hint = f"There is: {', '.join(cotangents)}." if cotangents else "It needs --grad."
                raise Error(f"{self.target.name} has no cotangent `{name}`\n{hint}")
        return CommandGraph(traced.graph, list(traced.returned), cotangents)

    def _traced_inputs(self) -> dict[str, Argument]:
        return {name: self.target.traced_as(name, x, self.sizes) for name, x in self.inputs.items()}

    def choose_sizes(self, graph: Graph) -> dict[str, int]:
        """A value for each Dim, to run at. It tells the user."""
        sizes = sample_sizes(self.target.name, graph, self.inputs)
        if sizes:
            note(f"the sizes are {chosen_sizes(graph, sizes)}")
        return sizes

    def fixed(self, sizes: Mapping[str, int]) -> Invocation:
        """The same call, with nothing left to vary."""
        fixed = copy.copy(self)
        fixed.inputs, fixed.cotangents = at_sizes((self.inputs, self.cotangents), sizes)
        fixed._values, fixed.sizes = at_sizes(self._values, sizes), NamedSizes()
        return fixed

    def lower(self, with_gradients: bool = False) -> Lowered:
        traced = self.trace(with_gradients)
        results = flatten(dict.fromkeys(traced.outputs, 0))[1] if traced.outputs[1:] else None
        arguments = self.inputs | traced.cotangents
        signature = Signature.of(self.target.name, arguments, traced.outputs, results)
        return Lowered(traced.unfolded, signature)

    def tuned(self, with_gradients: bool, seconds: float | None) -> Lowered:
        """On the arrays that were given, and on random data for the rest."""
        lowered = self.lower(with_gradients)
        return lowered if seconds is None else lowered._tuned(seconds, self.inputs)

    def require_floats(self) -> None:
        if not any(map(is_float, self.inputs.values())):
            hint = "Give a float tensor. In a list, write 1.0 and not 1."
            raise Error(f"{self.target.name} has no float input, so it has no gradient\n{hint}")

    def _differentiate(self, trace: Trace, inputs: Named, cotangents: dict[str, Spec]) -> Named:
        """Also notes the cotangents, which become inputs."""
        self.require_floats()
        results, pull = vjp(self.function(), *self.arguments(inputs))
        seeds: Named = dict.fromkeys(results)
        for name, result in results.items():
            if is_float(result):
                y = trace.output(name, result)
                spec = cotangents[f"{name}.grad"] = Spec(y.shape, y.dtype)
                seeds[name] = trace.input(f"{name}.grad", spec)
        if not cotangents:
            raise Error(f"{self.target.name} has no float output, so it has no gradient")
        if taken := inputs.keys() & cotangents:
            raise Error(f"{self.target.name} has an input `{min(taken)}`, which --grad would hide")
        gradients = named_leaves(dict(zip(self._parameters, pull(seeds))))
        gradients = {f"{name}.grad": value for name, value in gradients.items()}
        if taken := results.keys() & gradients:
            raise Error(f"{self.target.name} has an output `{min(taken)}`, which --grad would hide")
        return {**results, **gradients}


def at_sizes(tree: Any, sizes: Mapping[str, int]) -> Any:
    """With these values for the Dims in its Specs and its sizes."""

    def fixed(leaf: Any) -> Any:
        if isinstance(leaf, Spec):
            return Spec([size_at(size, sizes) for size in leaf._sizes], leaf.dtype)
        return evaluate(formula_of(leaf.index), sizes) if isinstance(leaf, SymbolicSize) else leaf

    return tree_map(fixed, tree)


def _size_hints(
    target: CommandTarget, words: Sequence[str], in_use: Container[str] | None
) -> list[str]:
    """`in_use` is None if the words could not be read."""
    if in_use is None:
        return []
    pairs = (split_name(word, target.argument_names) for word in words)
    hints = [
        f"`{name}` has a range, but no shape uses it, as f32:{name}x64 would."
        for name, text in pairs
        if name and name not in in_use and RANGE.fullmatch(text)
    ]
    if axes := [name for name in target.axis_names if name not in in_use]:
        hints.append(f"In place of shapes, give its axes a number or a range: {axes[0]}=1..512.")
    return hints


def _members(archives: Mapping[Path, Sequence[str]], overridden: Container[str]) -> Named:
    """Their arrays, as named arguments."""
    members: dict[str, Member] = {}
    for archive, names in archives.items():
        for member in (Member(archive, name) for name in names if name not in overridden):
            if (first := members.setdefault(member.name, member)) is not member:
                raise Error(f"an argument is given twice, as {first} and as {member}")
    return members
