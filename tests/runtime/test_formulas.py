import pytest

from gradloom.runtime.formulas import evaluate, formula_text


@pytest.mark.parametrize(
    ("term", "text"),
    [
        (-3, "m - 3"),
        (["*", 2, "n"], "m + 2 * n"),
        (["*", -1, "n"], "m - n"),
        (["*", -1, ["//", "n", 2]], "m - (n // 2)"),
        (["*", -10, ["%", "n", 2]], "m - 10 * (n % 2)"),
        (["//", -10, "n"], "m + -10 // n"),
        (["%", -10, "n"], "m + -10 % n"),
    ],
)
def test_the_text_of_a_sum_means_the_same_in_python(term, text):
    formula, sizes = ["+", "m", term], {"m": 20, "n": 3}
    assert formula_text(formula) == text
    assert eval(text, {}, sizes) == evaluate(formula, sizes)
