"""Memory and threads: when they run out, and over a long life."""

import os
import sys

import pytest
from runtime_programs import run_script

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
long = pytest.mark.skipif(not os.environ.get("GRADLOOM_LONG_TESTS"), reason="takes minutes or GBs")

CAPPED = """
        import resource
        import gradloom as gl

        def leave(megabytes):
            pages = int(Path("/proc/self/statm").read_text().split()[0])
            cap = pages * resource.getpagesize() + (megabytes << 20)
            resource.setrlimit(resource.RLIMIT_AS, (cap, resource.RLIM_INFINITY))

        def refusal(action):
            try:
                action()
            except gl.Error as error:
                assert isinstance(error, MemoryError)
                return str(error)
"""


def test_a_cap_on_memory_refuses_results_workspaces_and_compiles():
    script = """
        outer = gl.jit(lambda x: x[:, None] * x)
        chain = gl.jit(lambda x: gl.ops.sum(outer(x) @ outer(x + 1) @ outer(x + 2)))
        x = np.ones(8000, np.float32)
        assert gl.ops.abs(-1) == 1
        leave(100)
        assert "largest result is float32[8000, 8000]" in refusal(lambda: outer(x))
        assert "for intermediate values" in refusal(lambda: chain(x))
        leave(16)
        assert "to compile" in refusal(lambda: outer(x[:3]))
        leave(1000)
        assert outer(x).min() == outer(x[:3]).min() == 1
    """
    run_script(CAPPED + script)


@pytest.mark.parametrize("megabytes", [34, 41, 58])
def test_a_first_compile_with_little_memory_succeeds_or_is_refused(megabytes):
    script = f"""
        import llvmlite.binding
        softmax, x = gl.ops.softmax, np.ones((300, 1000), np.float32)
        leave({megabytes})
        print(refusal(lambda: softmax(x)) or softmax(x)[0, 0])
    """
    outcome = run_script(CAPPED + script)
    assert outcome == "0.001" or "not enough memory" in outcome


def test_a_call_does_without_the_workers_that_cannot_start():
    script = """
        call = parallel(64)
        leave(1)
        assert set(check_parallel(call)) == {0}
    """
    run_script(CAPPED + script, threads=8)


def test_a_compile_does_without_a_thread():
    run_script("""
        import _thread
        import gradloom as gl

        def refuse(*arguments):
            raise RuntimeError("can't start new thread")

        _thread.start_new_thread = refuse
        assert gl.ops.abs(-1) == 1
    """)


def test_memory_is_flat_over_a_million_calls():
    growth = run_script("""
        from contextlib import suppress
        import gradloom as gl

        step = gl.jit(lambda tree, rate: [tree["w"] * rate, tree["w"] + 1])
        x, bad = np.ones(300, np.float32), np.array([300])

        def thousands_of_calls(count):
            for _ in range(count):
                for _ in range(950):
                    gl.ops.abs(x)
                for rate in range(40):
                    step({"w": x}, rate)
                for _ in range(10):
                    with suppress(gl.Error):
                        gl.ops.gather(x, bad)

        thousands_of_calls(10)
        before = resident_megabytes()
        thousands_of_calls(1000)
        print(resident_megabytes() - before)
    """)
    print(f"{growth} MiB")
    assert float(growth) < 1


def test_an_idle_process_is_never_scheduled():
    run_script("""
        import time
        import gradloom as gl

        def states():
            others = set(os.listdir("/proc/self/task")) - {str(os.getpid())}
            return {Path(f"/proc/self/task/{thread}/stat").read_text() for thread in others}

        gl.ops.softmax(np.ones((512, 1024)))
        earlier = None
        while earlier != (present := states()) or not all(") S " in state for state in present):
            earlier = present
            time.sleep(0.2)
        assert len(present) == 3  # two workers, and LLVM's thread
    """)


@long
@pytest.mark.parametrize("function", ["gl.ops.abs", "gl.grad(gl.ops.sum)"])
def test_memory_over_thousands_of_shapes(function):
    """Each of llvmlite's pass builders leaks 1.5 KB, and bounded memo tables are still filling."""
    growth = run_script(
        f"""
        import warnings
        import gradloom as gl

        def compile_for(sizes):
            for size in sizes:
                assert function(np.ones(size, np.float32)).sum() == size

        function = {function}
        with warnings.catch_warnings(record=True, action="always") as caught:
            compile_for(range(1, 600))
            before = resident_megabytes()
            compile_for(range(600, 2600))
        assert len(caught) == 1
        print((resident_megabytes() - before) * 1024 / 2000)
        """,
        timeout=1200,
    )
    print(f"{growth} KiB for each shape")
    assert float(growth) < 4


def test_a_failed_background_compile_is_tried_again():
    script = """
        import gradloom as gl
        from unittest.mock import patch

        x = np.ones(1 << 20, np.float32)
        with (
            patch("gradloom.runtime.llvm.emit_object_unlocked", side_effect=MemoryError),
            patch("gradloom.runtime.loader.object_code", side_effect=MemoryError),
        ):
            try:
                gl.ops.sum(x)
            except MemoryError:
                print("failed")
        print(gl.ops.sum(x) == x.size)
    """
    assert run_script(script).split() == ["failed", "True"]
