"""Random integer formulas, which apply alike to the compiler's indices and to NumPy's integers."""

from dataclasses import dataclass

import numpy as np

from gradloom.compiler.ir.index import Var, literal

_FACTORS = [-6, -3, -2, -1, -1, 2, 2, 3, 4, 6, 8, 12]
_DIVISORS = [-4, -3, -2, -1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 8, 12]


@dataclass(frozen=True)
class Formula:
    text: str

    def index(self, variables):
        return eval(self.text, {"number": literal, **{var.name: var for var in variables}})

    def values(self, variables):
        """At every point of the variables."""
        points = np.indices([var.extent for var in variables])
        names = {var.name: values for var, values in zip(variables, points)}
        return np.broadcast_to(eval(self.text, {"number": int, **names}), points.shape[1:])


def random_variables(random, names="ijk"):
    return [Var(name, random.choice([1, 2, 2, 3, 4, 4, 5, 6, 8, 12])) for name in names]


def random_formula(random, variables, depth):
    def text(depth):
        if depth <= 0:
            return random.choice(variables).name
        a, divisor = text(depth - random.choice([1, 1, 2])), random.choice(_DIVISORS)
        forms = [
            lambda: f"{a} + {text(depth - 1)}",
            lambda: f"{a} * {random.choice(_FACTORS)} + {text(depth - 2)}",
            lambda: f"{a} * {random.choice(_FACTORS)}",
            lambda: f"{a} - number({random.randint(-9, 9)})",
            lambda: f"{a} // {divisor}",
            lambda: f"{a} % {divisor}",
            lambda: f"{a} // {divisor} * {divisor * random.choice([1, 1, 2])} + {a} % {divisor}",
            lambda: f"{a} // {divisor} % {random.choice(_DIVISORS)} * {divisor} + {a} % {divisor}",
        ]
        return f"({random.choice(forms)()})"

    return Formula(text(depth))
