import gc

import numpy as np
import pytest

import gradloom as gl


@pytest.mark.parametrize("is_enabled", [True, False])
def test_a_compile_leaves_the_collector_as_it_was_even_if_it_fails(is_enabled):
    def failing(x):
        assert not gc.isenabled()
        return x @ x[:2]

    (gc.enable if is_enabled else gc.disable)()
    try:
        with pytest.raises(gl.Error, match="matmul"):
            gl.jit(failing)(np.ones(3))
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()
