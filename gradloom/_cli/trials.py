"""Elaborates an op on made-up tensors, which shows the mistakes that need shapes.

A guess may simply not suit the op. So a mistake counts only if every guess runs into it.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from gradloom._cli.guesses import Sizes, made_up_tensors, size_guesses, type_guesses
from gradloom.compiler.autodiff.reverse import differentiate
from gradloom.compiler.frontend.calls import call_op
from gradloom.compiler.frontend.statements import Refusal
from gradloom.compiler.frontend.values import arrays_in
from gradloom.compiler.ir.builder import GraphBuilder
from gradloom.compiler.ir.dtypes import DType
from gradloom.dsl.diagnostics import Error, SourceError
from gradloom.dsl.modules import Definition


class Untried(Exception):
    """Says why nothing could be learnt about an op."""


def try_op(op: Definition) -> None:
    """Raises the op's mistake, or Untried."""
    required = [f"`{p.name}`" for p in op.syntax.parameters if not p.type and not p.default]
    if required:
        raise Untried(f"there is no default for {', '.join(required)}")

    # Other types can clear an op, but the mistakes are judged on floats, which come first.
    body_errors: list[list[Error]] = []
    for types in type_guesses(op):
        body_errors.append([])
        rule_errors = []
        for sizes in size_guesses(op):
            try:
                rule_error = _elaborate(op, types, sizes)
            except Error as error:
                body_errors[-1].append(error)
                continue
            if rule_error is None:
                return
            rule_errors.append(rule_error)
        if rule_errors:
            raise _verdict(op, rule_errors)
    raise _verdict(op, body_errors[0])


def _elaborate(op: Definition, types: Mapping[str, DType], sizes: Sizes) -> Error | None:
    """Raises an error of the body, and returns one of the rule."""
    builder = GraphBuilder()
    try:
        arguments = made_up_tensors(op, builder, types, sizes)
    except Error as error:
        raise _Unfit(_message(error)) from None
    outputs = [array.stored for array in arrays_in(call_op(builder, op, arguments, is_root=True))]
    if op.rule:
        nodes, sources = list(builder.nodes), [x for x in builder.inputs if x.dtype.is_float]
        seeds = [(y, builder.input("dy", y.shape, y.dtype)) for y in outputs if y.dtype.is_float]
        try:
            differentiate(builder, nodes, sources, seeds)
        except Error as error:
            return error
    return None


class _Unfit(Error):
    """The guess does not even fit the signature."""


def _verdict(op: Definition, errors: Sequence[Error]) -> Exception:
    first = errors[0]
    if any(map(_blames_the_guess, errors)) or len(set(map(_identity, errors))) > 1:
        place = f"line {first.span.line}: " if isinstance(first, SourceError) else ""
        return Untried(f"no made-up sizes suit it ({place}{_message(first)})")
    if not isinstance(first, SourceError):
        first = SourceError(op.syntax.span, _message(first), getattr(first, "hint", None))
    return Error(f"{first}\n(Found by trying `{op.syntax.name}` with made-up sizes.)")


def _blames_the_guess(error: BaseException | None) -> bool:
    """A failed `require` is reworded on its way out of each call, so look at its origins."""
    while error and not isinstance(error, Refusal | _Unfit):
        error = error.__context__
    return error is not None


def _identity(error: Error) -> object:
    """What is left of an error without the sizes in its message."""
    return getattr(error, "span", None), re.sub(r"\[[^]]*]|-?\d+", "", _message(error))


def _message(error: Error) -> str:
    return error.message if isinstance(error, SourceError) else str(error).partition("\n")[0]
