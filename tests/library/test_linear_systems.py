"""What the samples of `solve_triangular` and `cholesky` leave out."""

from itertools import product

import numpy as np
import pytest
import scipy.linalg

import gradloom as gl


def test_each_kind_of_triangle_leaves_the_rest_unread():
    random, kinds = np.random.default_rng(0), list(product([False, True], repeat=3))
    a, b = random.uniform(-0.2, 0.2, (11, 11)) + 2 * np.eye(11), random.standard_normal(11)
    unread = [
        np.tri(11, k=unit - 1).T if lower else np.tri(11, k=unit - 1) for lower, _, unit in kinds
    ]

    @gl.jit
    def solve_each(matrices, b):
        return [gl.ops.solve_triangular(m, b, *kind) for m, kind in zip(matrices, kinds)]

    results = solve_each([np.where(mask, np.nan, a) for mask in unread], b)
    for x, (lower, transposed, unit) in zip(results, kinds):
        expected = scipy.linalg.solve_triangular(a, b, int(transposed), lower, unit)
        np.testing.assert_allclose(x, expected, rtol=1e-12, strict=True)


def test_batches_broadcast():
    random = np.random.default_rng(0)
    a, b = random.random((2, 1, 3, 3)) + np.eye(3), random.random((4, 3, 2))
    np.testing.assert_allclose(gl.ops.solve_triangular(a, b), np.linalg.solve(np.triu(a), b))


def test_sides_that_do_not_match():
    with pytest.raises(gl.Error, match=r"has 3 rows, but `b` of shape \[2, 3\] has 2"):
        gl.ops.solve_triangular(np.eye(3), np.ones((2, 3)))


def test_a_matrix_that_is_not_positive_definite():
    a = np.float64([[[4, 2], [2, last]] for last in (10, 1, -1)])
    expected = [[[2, 0], [1, last]] for last in (3, np.nan, np.nan)]
    np.testing.assert_array_equal(gl.ops.cholesky(a), expected)
