"""The optional packages that draw and colour."""

from __future__ import annotations

from importlib.util import find_spec

from gradloom.dsl.diagnostics import Error


def require_extra() -> None:
    if missing := [name for name in ("pygments", "pygraphviz") if not find_spec(name)]:
        raise Error(
            f"the explorer page needs {' and '.join(missing)}\n"
            'In a clone of Gradloom, run: pip install ".[explore]"'
        )
