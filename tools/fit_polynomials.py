"""Fits the polynomials of the math built-ins, and writes them out with their other constants.

Also fits the quotient that the library's `gelu` rests on.

    python tools/fit_polynomials.py

Prints each polynomial's worst error after its coefficients are rounded, in units of the largest
relative rounding error (2**-24 or 2**-53). Takes a few seconds.
"""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mpmath import mp  # type: ignore[import-untyped]

Number = Any  # mpmath has no type annotations.

OUTPUT = Path(__file__).parent.parent / "compiler/codegen/math/constants.py"
LOOM_OUTPUT = Path(__file__).parent.parent / "dsl/library/fits.loom"
PRECISION = {"float": 24, "double": 53}
GRID_POINTS = 600
WORKING_BITS = 300

TABLE_SIZE = {"float": 32, "double": 16}  # Two AVX-512 registers.
ERF_SATURATION = {"float": 4, "double": 6}  # From here on, erf rounds to 1.
NORMAL_TAIL_END = {"float": 15, "double": 39}  # From here on, exp(-x**2 / 2) rounds to 0.
QUADRANT_BITS = {"float": 12, "double": 20}
TWO_OVER_PI_BITS = 1168  # The largest exponent, and a window of 192 bits below it.


@dataclass(frozen=True)
class Fit:
    """A polynomial P(t) for `function`, whose error reaches the result multiplied by `weight`.

    With `lower_terms`, it is the quotient P(t) / (1 + t Q(t)), where Q has that many.
    """

    name: str
    formula: str
    function: Callable[[Number], Number]
    weight: Callable[[Number], Number]
    interval: tuple[Number, Number]
    terms: int
    lower_terms: int = 0


def odd_fit(name: str, formula: str, f: Callable[[Number], Number], end: Number, terms: int) -> Fit:
    """f(x) = x + x**3 P(x**2) up to `end`, with the least relative error."""
    return Fit(
        name,
        f"{formula} = x + x**3 P(x**2)",
        lambda t: (f(mp.sqrt(t)) / mp.sqrt(t) - 1) / t,
        lambda t: t * mp.sqrt(t) / f(mp.sqrt(t)),
        (0, end**2),
        terms,
    )


def exp_fit(name: str, note: str, end: Number, terms: int) -> Fit:
    return Fit(
        name,
        f"exp(x) = 1 + x P(x), {note}",
        lambda x: mp.expm1(x) / x,
        lambda x: x / mp.exp(x),
        (-end, end),
        terms,
    )


def fits(element: str) -> Iterator[Fit]:
    def terms(single: int, double: int) -> int:
        return single if element == "float" else double

    # The margins cover the rounding of the quotient in a range reduction.
    half_ln2, quarter_pi = mp.ln2 / 2 * 1.001, mp.pi / 4 * 1.01
    half_step = mp.ln2 / 2 / TABLE_SIZE[element] * 1.002

    yield exp_fit("EXP", "up to half of ln 2", half_ln2, terms(5, 11))
    yield exp_fit("EXP_FINE", "between two entries of POWERS_OF_TWO", half_step, terms(2, 6))
    yield Fit(
        "EXPM1",
        "expm1(x) = x + x**2 P(x)",
        lambda x: (mp.expm1(x) - x) / x**2,
        lambda x: x**2 / mp.expm1(x),
        (-half_ln2, half_ln2),
        terms(5, 10),
    )
    if element == "float":
        yield Fit(
            "LOG",
            "log1p(x) = x + x**2 P(x)",
            lambda x: (mp.log1p(x) - x) / x**2,
            lambda x: x**2 / mp.log1p(x),
            (-0.25, 0.5),
            8,
        )
    else:
        yield Fit(
            "LOG_RATIO",
            "2 atanh(x) = 2x + x**3 P(x**2)",
            lambda t: 2 * (mp.atanh(mp.sqrt(t)) / mp.sqrt(t) - 1) / t,
            lambda t: t / 2,
            (0, 0.04),
            7,
        )
    yield Fit(
        "LOG_EXTENDED",
        "2 atanh(x / 2) = x + x**3 / 12 + x**5 P(x**2)",
        lambda t: (2 * mp.atanh(mp.sqrt(t) / 2) / mp.sqrt(t) - 1 - t / 12) / t**2,
        lambda t: t**2,
        (0, 0.16),
        terms(3, 8),
    )
    yield odd_fit("SIN", "sin(x)", mp.sin, quarter_pi, terms(3, 6))
    yield Fit(
        "COS",
        "cos(x) = 1 + x**2 P(x**2)",
        lambda t: (mp.cos(mp.sqrt(t)) - 1) / t,
        lambda t: t / mp.cos(mp.sqrt(t)),
        (0, quarter_pi**2),
        terms(4, 7),
    )
    yield odd_fit("TAN", "tan(x)", mp.tan, quarter_pi, terms(7, 15))
    yield odd_fit("ASIN", "asin(x)", mp.asin, 0.5, terms(5, 12))
    yield odd_fit("ATAN", "atan(x)", mp.atan, 1, terms(8, 20))
    yield from erf_fits(element)


def erf_fits(element: str) -> Iterator[Fit]:
    saturation = ERF_SATURATION[element]
    if element == "float":

        def cosine(t: Number) -> Number:
            return mp.sqrt(1 - mp.erf(mp.sqrt(t)) ** 2)

        yield Fit(
            "ERF_TANGENT",
            "tan(asin(erf(x))) = x + x P(x**2), up to ERF_SATURATION",
            lambda t: mp.erf(mp.sqrt(t)) / cosine(t) / mp.sqrt(t) - 1,
            lambda t: cosine(t) ** 3 * mp.sqrt(t) / mp.erf(mp.sqrt(t)),
            (0, saturation**2),
            9,
        )
        return
    yield Fit(
        "ERF",
        "erf(x) = x + x P(x**2), up to 1",
        lambda t: mp.erf(mp.sqrt(t)) / mp.sqrt(t) - 1,
        lambda t: mp.sqrt(t) / mp.erf(mp.sqrt(t)),
        (0, 1),
        12,
    )
    yield Fit(
        "LOG_ERFC",
        "log(erfc(1 + x)) = P(x), up to ERF_SATURATION",
        lambda x: mp.log(mp.erfc(1 + x)),
        # The floor keeps the fit close enough, where erfc vanishes, for erf to reach 1 exactly.
        lambda x: mp.erfc(1 + x) + mp.ldexp(16, -PRECISION[element]),
        (0, saturation - 1),
        18,
    )


def normal_tail_fit(element: str) -> Fit:
    def ratio(x: Number) -> Number:
        return mp.ncdf(-x) * mp.exp(x**2 / 2)

    terms = 5 if element == "float" else 10
    return Fit(
        "NORMAL_TAIL",
        "erfc(x / sqrt(2)) / 2 = exp(-x ** 2 / 2) P(x) / Q(x)",
        ratio,
        lambda x: 1 / ratio(x),
        (0, NORMAL_TAIL_END[element]),
        terms,
        lower_terms=terms,
    )


def erf_piece(centre: Number, step: Number) -> Fit:
    return Fit(
        "ERF_PIECES",
        "erf(centre + x) = erf(centre) + x P(x)",
        lambda x: (mp.erf(centre + x) - mp.erf(centre)) / x,
        lambda x: x / mp.erf(centre + x),
        (-step / 2 if centre else 0, step / 2),
        4,
    )


def erf_pieces(element: str) -> list[float]:
    """The constant term of every piece, then the linear term of every piece, and so on."""
    precision, size = PRECISION[element], TABLE_SIZE[element]
    step = mp.mpf(ERF_SATURATION[element]) / size
    pieces, errors = [], []
    for i in range(size - 1):
        fit = erf_piece(i * step, step)
        coefficients, error = remez(fit, precision)
        pieces.append([round_to(mp.erf(i * step), precision), *coefficients])
        errors.append(error)
    report(fit, element, max(errors))
    # The last piece serves every larger argument too, so it is exactly 1.
    pieces.append([1.0] + [0.0] * fit.terms)
    return [coefficient for row in zip(*pieces) for coefficient in row]


def remez(fit: Fit, precision: int) -> tuple[list[float], float]:
    """The minimax coefficients on a dense grid, rounded, and their worst weighted error.

    Those of Q follow those of P.
    """
    low, high = fit.interval
    angles = (mp.pi * (i + 0.5) / GRID_POINTS for i in range(GRID_POINTS))
    grid = [low + (high - low) * (1 - mp.cos(angle)) / 2 for angle in angles]
    values = [fit.function(t) for t in grid]
    weights = [abs(fit.weight(t)) for t in grid]

    def divisor(coefficients: Sequence[Number], t: Number) -> Number:
        return mp.polyval([1, *coefficients[fit.terms :]][::-1], t)

    def errors_of(coefficients: Sequence[Number]) -> list[Number]:
        descending = coefficients[: fit.terms][::-1]
        results = (mp.polyval(descending, t) / divisor(coefficients, t) for t in grid)
        return [(result - v) * w for result, v, w in zip(results, values, weights)]

    count = fit.terms + fit.lower_terms + 1
    reference = [(2 * i + 1) * GRID_POINTS // (2 * count) for i in range(count)]
    coefficients: list[Number] = []
    while True:
        # The function whose error has one size, and alternating signs, at the reference points.
        # The last round's divisor scales that size, which keeps the equations linear.
        rows = [
            [
                *(grid[i] ** k for k in range(fit.terms)),
                *(-values[i] * grid[i] ** (k + 1) for k in range(fit.lower_terms)),
                (-1) ** row * divisor(coefficients, grid[i]) / weights[i],
            ]
            for row, i in enumerate(reference)
        ]
        *coefficients, level = mp.lu_solve(rows, [values[i] for i in reference])
        errors = errors_of(coefficients)
        if max(map(abs, errors)) < 1.001 * abs(level):
            rounded = [round_to(c, precision) for c in coefficients]
            return rounded, float(max(map(abs, errors_of(rounded))))
        reference = alternating_peaks(errors, count)


def alternating_peaks(errors: Sequence[Number], count: int) -> list[int]:
    """The places of `count` large errors of alternating sign, the largest among them."""

    def size(i: int) -> Number:
        return abs(errors[i])

    def peaks_of(places: Sequence[int]) -> list[int]:
        runs = itertools.groupby(places, key=lambda i: errors[i] > 0)
        return [max(run, key=size) for _, run in runs]

    peaks = peaks_of(range(len(errors)))
    while len(peaks) > count:
        # Dropping an inner peak merges its neighbours, and so costs two.
        candidates = peaks if len(peaks) > count + 1 else [peaks[0], peaks[-1]]
        peaks.remove(min(candidates, key=size))
        peaks = peaks_of(peaks)
    return peaks


def round_to(number: Number, bits: int) -> float:
    with mp.workprec(bits):
        return float(+mp.mpf(number))


def split(number: Number, widths: Sequence[int]) -> list[float]:
    """Terms of so many bits each, whose sum approaches the number."""
    terms: list[float] = []
    for bits in widths:
        terms.append(round_to(number - mp.fsum(terms), bits))
    return terms


def tables(element: str) -> Iterator[tuple[str, str, Sequence[float]]]:
    """The name, the comment and the numbers of each table."""
    precision, size = PRECISION[element], TABLE_SIZE[element]
    exponent_bits = 8 if element == "float" else 11
    short = precision - QUADRANT_BITS[element]
    yield (
        "LN2",
        "Terms of ln 2. The first is short, so that its product with any exponent is exact",
        split(mp.ln2, [precision - exponent_bits, precision]),
    )
    yield "TWELFTH", "Terms of 1 / 12", split(mp.mpf(1) / 12, [precision] * 2)
    yield "HALF_PI", "Terms of pi / 2", split(mp.pi / 2, [precision] * 3)
    yield (
        "HALF_PI_SHORT",
        "Terms of pi / 2. All but the last have exact products with integers of QUADRANT_BITS",
        split(mp.pi / 2, [short] * (4 if element == "float" else 3) + [precision]),
    )
    yield "QUADRANT_BITS", "See HALF_PI_SHORT", [QUADRANT_BITS[element]]
    yield "ERF_SATURATION", "From here on, erf rounds to 1", [ERF_SATURATION[element]]
    yield (
        "POWERS_OF_TWO",
        "2**(i / size)",
        [round_to(2 ** (mp.mpf(i) / size), precision) for i in range(size)],
    )
    for fit in fits(element):
        coefficients, error = remez(fit, precision)
        report(fit, element, error)
        yield fit.name, fit.formula, coefficients
    if element == "float":
        yield (
            "ERF_PIECES",
            "erf(i / 8 + x) = P_i(x), up to 1 / 16. The term in x**k of P_i is at 32 k + i",
            erf_pieces(element),
        )


def report(fit: Fit, element: str, error: float) -> None:
    print(f"{fit.name:<13}{element:<7}{fit.terms:>3} terms {error * 2 ** PRECISION[element]:8.4f}")


def listed(element: str, numbers: Sequence[float]) -> str:
    return " ".join(f"{n:.9g}," if element == "float" else f"{n!r}," for n in numbers)


def spell(element: str, numbers: Sequence[float]) -> str:
    text = listed(element, numbers)
    if len(text) < 80:
        return f'    "{element}": ({text if len(numbers) == 1 else text[:-1]}),'
    body = textwrap.fill(text, 100, initial_indent=" " * 8, subsequent_indent=" " * 8)
    return f'    "{element}": (\n{body}\n    ),'


def module() -> Iterator[str]:
    yield '"""Written by tools/fit_polynomials.py. Polynomials run from the constant term up."""'
    yield "\n# fmt: off"
    entries: dict[tuple[str, str], list[str]] = {}
    for element in PRECISION:
        for name, comment, numbers in tables(element):
            entries.setdefault((name, comment), []).append(spell(element, numbers))
    for (name, comment), rows in entries.items():
        yield from (f"\n# {comment}.", f"{name} = {{", *rows, "}")

    with mp.workprec(TWO_OVER_PI_BITS + 64):
        digits = f"{int(mp.ldexp(2 / mp.pi, TWO_OVER_PI_BITS)):x}"
    yield "\n# The hexadecimal digits of 2 / pi after the point.\nTWO_OVER_PI = ("
    yield from (f'    "{line}"' for line in textwrap.wrap(digits, 80))
    yield ")"


def loom_file() -> Iterator[str]:
    yield "# Written by tools/fit_polynomials.py. Polynomials run from the constant term up."
    yield "\ndef normal_tail_fit(dtype):"
    yield f'    """An end, P and Q: from 0 to there, {normal_tail_fit("float").formula}."""'
    for element, opening in (("float", "if dtype == f32:"), ("double", "else:")):
        fit = normal_tail_fit(element)
        coefficients, error = remez(fit, PRECISION[element])
        report(fit, element, error)
        yield f"    {opening}\n        end = {NORMAL_TAIL_END[element]}"
        for name, numbers in (
            ("P", coefficients[: fit.terms]),
            ("Q", [1, *coefficients[fit.terms :]]),
        ):
            text, indent = listed(element, numbers), " " * 12
            body = textwrap.fill(text, 100, initial_indent=indent, subsequent_indent=indent)
            yield f"        {name} = [\n{body}\n        ]"
    yield "    return end, P, Q"


if __name__ == "__main__":
    mp.prec = WORKING_BITS
    OUTPUT.write_text("\n".join(module()) + "\n")
    LOOM_OUTPUT.write_text("\n".join(loom_file()) + "\n")
