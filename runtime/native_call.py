"""Makes the Python function for a compiled program, and turns its failures into errors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradloom.dsl.diagnostics import Error
from gradloom.runtime.call import FORKED, UNFIT_DONOR, Builtin
from gradloom.runtime.donation import unfit_donor
from gradloom.runtime.executable import Entry, Executable, Slot
from gradloom.runtime.formulas import Variable, sizes_text
from gradloom.runtime.varying import SizeReader, UnfitSizes, VaryingCall, bounds_note


def native_call(
    entry: Entry,
    *,
    name: str,
    variables: Sequence[Variable],
    names: Sequence[str],
    inputs: Sequence[Slot],
    constants: Sequence[NDArray[Any]],
    outputs: Sequence[Slot],
    messages: Sequence[Sequence[str]],
    **options: Any,
) -> Builtin:
    """`Executable.call`, or if sizes vary, a `VaryingCall`. The sizes go before the constants.

    Each way to fail has a message, in parts that the value at fault goes between. One about sizes
    has a single part.
    """

    def prepare(
        inputs: Sequence[Slot], outputs: Sequence[Slot], sizes: Mapping[str, int]
    ) -> Builtin:
        values = [np.array([*sizes.values()], np.int64)] if sizes else []

        def on_failure(number: int, value: int) -> Error:
            if number == UNFIT_DONOR:
                return unfit_donor(name, names, *divmod(value, len(inputs)))
            if number == FORKED:
                return Error(f"{name}: the process forked while its donated arrays were written")
            parts = messages[number - 1]
            note = f"\nIn this call, {sizes_text(sizes)}." if sizes else ""
            return (Error if parts[1:] else UnfitSizes)(str(value).join(parts) + note)

        return Executable(
            entry,
            inputs=inputs,
            constants=[*values, *constants],
            outputs=outputs,
            on_failure=on_failure,
            name=name,
            workspace_note=bounds_note(variables),
            **options,
        ).call

    if not variables:
        return prepare(inputs, outputs, {})
    return VaryingCall(SizeReader(name, variables, names, inputs), outputs, prepare)
