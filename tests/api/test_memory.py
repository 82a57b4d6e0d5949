import numpy as np
import pytest

import gradloom as gl
from gradloom._native import variants


def test_a_huge_result_names_the_op_and_the_size():
    ones = gl.loads("op ones() -> y:\n    y[i in 2**46] = 1.0").ones
    with pytest.raises(gl.Error, match=r"ones: .* 256 TiB.* float32\[70368744177664\]") as raised:
        ones()
    assert isinstance(raised.value, MemoryError)


@pytest.mark.parametrize("is_jitted", [False, True])
def test_code_is_bounded_and_recompiling_warns_once(compilations, monkeypatch, is_jitted):
    monkeypatch.setattr(variants, "MOST_VARIANTS", 3)
    monkeypatch.setattr(variants, "WARN_AT_COMPILATION", 4)
    fn = gl.loads("op twice(x: T[...]) -> y:\n    y = x * 2").twice
    fn = gl.jit(fn) if is_jitted else fn
    with pytest.warns(RuntimeWarning, match="twice keeps recompiling") as caught:
        for size in range(2, 10):
            assert fn(np.ones(1)).sum() == 2  # in constant use, so never evicted
            assert fn(np.ones(size)).sum() == 2 * size
    assert [warning.filename for warning in caught] == [__file__]
    assert len(compilations) == 9 and len(fn._compiled) == 3
    assert fn(np.ones(2)).sum() == 4 and len(compilations) == 10


@pytest.mark.parametrize("transform", [lambda fn, x: gl.grad(fn)(x), gl.vjp])
def test_a_gradient_outside_jit_warns_once_too(compilations, monkeypatch, transform):
    monkeypatch.setattr(variants, "WARN_AT_COMPILATION", 2)
    monkeypatch.setattr(variants, "_by_function", {})
    with pytest.warns(RuntimeWarning, match="keeps recompiling") as caught:
        for size in range(1, 5):
            transform(lambda x: gl.ops.sum(x), np.ones(size))
    assert [warning.filename for warning in caught] == [__file__]


def test_a_workspace_that_a_dim_makes_huge_is_blamed_on_it():
    square = gl.Spec([gl.Dim("n", max=1 << 23, typical=16)] * 2)
    cube = gl.jit(lambda x: x @ (x @ x)).lower(square).compile()
    with pytest.raises(MemoryError, match=r"(?s)intermediate.*`max` of each Dim: n = 8388608"):
        cube(np.ones((2, 2), np.float32))
