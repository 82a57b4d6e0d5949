"""Sizes that vary, as macros of C. With constant arguments, each is a constant expression."""

from __future__ import annotations

from collections.abc import Iterator

from gradloom.runtime.artifact import Function
from gradloom.runtime.formulas import Formula

_ARITHMETIC = """\
/* The macros for shapes and element counts take all the sizes of their function, in its order.
 * They may evaluate an argument more than once, and are built on these. */
#define {NAME}_SMALLER(a, b) ((a) < (b) ? (a) : (b))
#define {NAME}_LARGER(a, b) ((a) > (b) ? (a) : (b))
#define {NAME}_QUOTIENT(a, b) ((a) / {NAME}_LARGER(b, 1) - ((a) % {NAME}_LARGER(b, 1) < 0))
#define {NAME}_REMAINDER(a, b) (((a) % {NAME}_LARGER(b, 1) + (b)) % {NAME}_LARGER(b, 1))"""
_MACROS = {"min": "SMALLER", "//": "QUOTIENT", "%": "REMAINDER"}


def arithmetic_macros(name: str) -> str:
    return _ARITHMETIC.format(NAME=name)


def size_macros(function: Function, name: str) -> Iterator[str]:
    """Each ends in a word that no other kind of macro ends in, so users' names cannot clash."""
    prefix = function.symbol.upper()
    for size in function.sizes:
        yield f"#define {prefix}_{size.identifier.upper()}_MIN {size.min}"
        yield f"#define {prefix}_{size.identifier.upper()}_MAX {size.max}"
    parameters = ", ".join(size.identifier for size in function.sizes)
    for buffer in (*function.inputs, *function.outputs):
        stem = f"{prefix}_{buffer.identifier.upper()}"
        axes = [f"{stem}_SHAPE_{axis}({parameters})" for axis in range(len(buffer.shape))]
        yield ""
        for macro, formula in zip(axes, function.shape_in_c(buffer)):
            yield f"#define {macro} {_extent(formula, name)}"
        yield f"#define {stem}_ELEMENTS({parameters}) ({' * '.join(axes) or '(int64_t)1'})"


def _extent(formula: Formula, name: str) -> str:
    """Never negative, so that a caller can allocate before the call refuses its sizes."""
    if isinstance(formula, int):
        return f"((int64_t){formula})"
    text = _expression(formula, name)
    return f"{name}_LARGER({text}, 0)" if "-" in text else text


def _expression(formula: Formula, name: str) -> str:
    if isinstance(formula, int):
        return str(formula)
    if isinstance(formula, str):
        return f"((int64_t)({formula}))"
    operation, left, right = formula[0], *(_expression(operand, name) for operand in formula[1:])
    if operation in _MACROS:
        return f"{name}_{_MACROS[operation]}({left}, {right})"
    return f"({left} {operation} {right})"
