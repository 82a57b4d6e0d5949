import numpy as np
import pytest

import gradloom as gl


def test_rates_follow_from_the_work_and_the_time():
    size = 48
    (kernel,) = gl.ops.add.lower(gl.Spec([size]), gl.Spec([size])).profile()
    assert kernel.gflops * kernel.seconds * 1e9 == pytest.approx(size)
    assert kernel.gbps * kernel.seconds * 1e9 == pytest.approx(3 * 4 * size)
    assert kernel.peak_gflops > kernel.gflops
    assert kernel.copy_gbps > 0


def test_the_slowest_kernel_comes_first():
    square = gl.Spec((256, 256))
    profile = gl.jit(lambda x, a: (-x, a @ a)).lower(gl.Spec([8]), square).profile()
    assert profile[0].name == "matmul"
    assert profile[0].gflops * profile[0].seconds * 1e9 == pytest.approx(2 * 256**3)
    assert str(profile).splitlines()[1].split()[:2] == [str(profile[0].number), profile[0].name]


def test_numbers_constants_and_failing_checks_are_no_obstacle():
    table = np.ones((1 << 16, 4), np.float32)
    lookup = gl.jit(lambda at, scale: gl.ops.gather(table, at - 5) * scale)
    profile = lookup.lower(gl.Spec([8], "i32"), 0.5).profile()
    assert 0 < sum(kernel.gbps * kernel.seconds * 1e9 for kernel in profile) < table.nbytes / 100


def test_a_dim_has_its_typical_size():
    spec = gl.Spec([gl.Dim("n", max=1 << 40, typical=48)])
    profile = gl.ops.add.lower(spec, spec).profile()
    assert profile[0].gflops * profile[0].seconds * 1e9 == pytest.approx(48)
    assert str(profile).endswith("at n = 48 (typical)")
