"""What a call says of arrays that it cannot write over."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gradloom.dsl.diagnostics import Error


def unfit_donor(name: str, names: Sequence[str], donor: int, other: int) -> Error:
    problem = "is read-only" if donor == other else f"overlaps `{names[other]}`"
    return Error(f"{name}: `{names[donor]}` is donated, but it {problem}\nPass a copy of it.")


def vet_converted(
    name: str,
    names: Sequence[str],
    given: Sequence[Any],
    passed: Sequence[Any],
    donors: Iterable[int],
) -> None:
    """The native call tests what it is `passed`, but a copy would hide what was `given`."""
    arrays = {k for k, x in enumerate(given) if isinstance(x, np.ndarray)}
    copied = {k for k in arrays if given[k] is not passed[k]}
    for donor in arrays.intersection(donors):
        if not given[donor].flags.writeable:
            raise unfit_donor(name, names, donor, donor)
        for other in (arrays if donor in copied else copied) - {donor}:
            if np.shares_memory(given[donor], given[other]):
                raise unfit_donor(name, names, donor, other)
