"""Threads, forks and exits at awkward moments."""

import subprocess
import sys

import pytest
from runtime_programs import run_script

# Each action repeats on a daemon thread. Between them they trace, compile, evict and run.
BUSY = """
        import gc, itertools, signal, threading, time
        import gradloom as gl
        from gradloom._native import variants

        variants.MOST_VARIANTS = 3
        sys.setswitchinterval(1e-4)
        twice, wide = gl.jit(lambda x: x + x), np.ones((256, 1024), np.float32)
        square = gl.grad(lambda x: gl.ops.sum(x * x))

        def right(function, size):
            x = np.arange(size, dtype=np.float32)
            assert (function(x) == 2 * x).all()

        def repeat(action, started):
            for turn in itertools.count():
                action(turn)
                started.set()

        for action in [
            lambda turn: right(twice, turn + 1),
            lambda turn: right(square, turn + 1),
            lambda turn: gl.ops.softmax(wide),
        ]:
            started = threading.Event()
            threading.Thread(target=repeat, args=[action, started], daemon=True).start()
            started.wait()
"""


def test_threads_share_functions_whose_code_is_being_evicted():
    run_script("""
        from concurrent.futures import ThreadPoolExecutor
        import gradloom as gl
        from gradloom._native import variants

        variants.MOST_VARIANTS = 2
        sys.setswitchinterval(1e-5)
        shared = [gl.jit(lambda x: x + x), gl.loads("op f(x: T[N]) -> y:\\n    y = 2 * x").f]

        def work(seed):
            own = gl.jit(lambda x: x * 2)
            for size in np.random.default_rng(seed).choice([1, 5, 17, 300_000], 3):
                x = np.arange(size, dtype=np.float32) + seed
                for function in [*shared, own] * 2:
                    assert (function(x) == 2 * x).all()

        with ThreadPoolExecutor(12) as threads:
            list(threads.map(work, range(12)))
    """)


def test_a_child_of_a_busy_process_compiles_and_runs_on_threads():
    script = """
        slow = parallel(6, task_microseconds=1000)
        for turn in range(60 if os.environ.get("GRADLOOM_LONG_TESTS") else 5):
            time.sleep(turn % 7 / 500)
            if os.fork() == 0:
                signal.alarm(60)
                assert gc.isenabled()
                other = threading.Thread(target=right, args=[square, 1000])
                other.start()
                right(twice, 300_000)
                other.join()
                assert (gl.ops.softmax(wide) == 1 / 1024).all()
                while len(set(check_parallel(slow))) < 2:
                    pass
                os._exit(0)
            assert os.wait()[1] == 0
    """
    run_script(BUSY + script)


@pytest.mark.parametrize("ending", ["pass", "time.sleep(0.03); sys.exit(0)"])
def test_a_busy_process_exits_cleanly(ending):
    assert run_script(f"{BUSY}\n        print('done'); {ending}") == "done"


def test_an_exit_handler_may_compile_or_wait_for_a_thread_that_does():
    script = """
        import atexit, threading

        def finish():
            print(gl.ops.abs(-2))
            leaving.set()
            worker.join()

        atexit.register(finish)
        import gradloom as gl

        leaving = threading.Event()
        worker = threading.Thread(target=lambda: leaving.wait() and print(gl.ops.abs(-3.5)))
        worker.daemon = True
        worker.start()
        gl.ops.abs(np.ones(2))
    """
    assert run_script(script).split() == ["2", "3.5"]


def test_a_thread_with_a_small_stack_compiles_and_runs():
    script = """
        import threading
        import gradloom as gl

        def model(x, w):
            for _ in range(3):
                x = gl.ops.softmax(x @ w)
            return gl.ops.sum(x * x)

        def work():
            x = np.ones((128, 128), np.float32)
            print(np.isfinite(gl.jit(gl.grad(model, 1))(x, x)).all())

        threading.stack_size(128 << 10)
        threading.Thread(target=work).start()
    """
    assert run_script(script) == "True"


def test_a_fork_while_another_thread_makes_the_first_call():
    script = """
import os, signal, sys, threading, time
import gradloom as gl

class SlowFinder:
    def find_spec(self, name, path, target):
        if name == "gradloom._tracing.trace" and not importing.is_set():
            importing.set()
            time.sleep(0.2)

importing = threading.Event()
sys.meta_path.insert(0, SlowFinder())
threading.Thread(target=lambda: gl.jit(abs)).start()
importing.wait()
if os.fork() == 0:
    signal.alarm(60)
    os._exit(int(gl.jit(abs)(-1) != 1))
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def test_ctrl_c_while_a_fork_waits_for_llvm_leaves_both_sides_working():
    script = """
        import signal, threading, time
        import gradloom as gl
        from gradloom.runtime import binding

        gl.ops.abs(-1)
        binding.on_llvm_thread(lambda: binding.in_background(lambda: time.sleep(1)))()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        if os.fork() == 0:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            os._exit(os.fork() and os.wait()[1])
        assert os.wait()[1] == 0
        other = threading.Thread(target=lambda: print(gl.ops.exp(0.0)))
        other.start()
        other.join()
    """
    assert run_script(script) == "1.0"


def test_a_finaliser_may_compile_a_large_program_while_the_interpreter_exits():
    script = """
        import gc
        import gradloom as gl

        def layers(x):
            for _ in range(8):
                x = gl.ops.softmax(x[:, 1:] @ x[:, 1:].T @ x[:, 1:])
            return x

        class Late:
            def __del__(self, write=os.write):
                write(1, b"%d" % self.function(self.x).shape[1])

        late = Late()
        late.function, late.x, late.cycle = gl.jit(layers), np.ones((9, 50), np.float32), late
        late.function(late.x[1:])
        gc.set_threshold(10**8)
        del late
    """
    assert run_script(script) == "42"
