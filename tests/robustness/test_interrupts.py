"""Ctrl-C and other signals, during a call or a compile."""

import pytest
from runtime_programs import run_script

import gradloom as gl

PRELUDE = """
        import signal
        import gradloom as gl

        def interrupted(action):
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            try:
                action()
            except KeyboardInterrupt:
                return True
            return False
"""


@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_abandons_a_kernel(threads):
    script = """
        # It would take longer than the script may.
        endless, brief = parallel(20_000, task_microseconds=100_000), parallel(64)
        for _ in range(2):
            assert interrupted(lambda: endless(0))
            check_parallel(brief)
    """
    run_script(PRELUDE + script, threads)


@pytest.mark.parametrize("route", ["jit", "export"])
def test_ctrl_c_abandons_a_graph_that_is_then_as_good_as_new(route, tmp_path):
    script = f"""
        from gradloom.runtime import pool

        pool.HANDLER_NANOSECONDS = 0

        def model(x):
            for _ in range(20):
                x = x @ x
            return x

        def interrupt(number, frame):
            rings.append(number)
            if len(rings) == 3:
                raise KeyboardInterrupt

        x, call, rings = np.eye(512, dtype=np.float32), gl.jit(model), []
        if {route == "export"}:
            call.lower(x).export({str(tmp_path / "model")!r})
            call = gl.load_compiled({str(tmp_path / "model")!r})
        first = call(x)
        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        try:
            while True:  # until one call has heard the signal three times
                rings.clear()
                call(x)
        except KeyboardInterrupt:
            signal.setitimer(signal.ITIMER_REAL, 0)
        assert (call(2 * x - 3 * x) == x).all() and (first == x).all()
    """
    run_script(PRELUDE + script)


def test_ctrl_c_ends_a_loop_that_never_would(tmp_path):
    script = f"""
        def count(limit):
            return gl.while_loop(lambda k: k != limit, lambda k: (k + 1) % 7, 0)

        jitted = gl.jit(count)
        jitted.lower(1).export({str(tmp_path / "count")!r}, max_threads=1)
        for call in (jitted, gl.load_compiled({str(tmp_path / "count")!r})):
            assert call(5) == 5 and interrupted(lambda: call(9)) and call(3) == 3
    """
    run_script(PRELUDE + script)


def test_a_long_kernel_of_one_task_goes_through_the_dispatcher():
    running = gl.ops.cumsum.lower(gl.Spec([1 << 20]), 0)
    assert "call void @gradloom_parallel" in running.text("llvm")


@pytest.mark.parametrize("action", ["check_parallel(brief)", "children.append(os.fork())"])
def test_a_handler_that_returns_leaves_a_right_result(action):
    script = f"""
        def handler(number, frame):
            {action}

        slow, brief, children = parallel(60, task_microseconds=20_000), parallel(7), []
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        check_parallel(slow)
        if children == [0]:
            os._exit(0)
        assert all(os.waitpid(child, 0)[1] == 0 for child in children)
    """
    run_script(PRELUDE + script)


def test_a_child_forked_by_a_handler_refuses_to_redo_a_call_that_donates():
    script = """
        def endless(x):
            return gl.while_loop(lambda x: x[0] >= 0, lambda x: (x + 1) % 7, x)

        def handler(number, frame):
            if child := os.fork():
                os._exit(os.waitpid(child, 0)[1] != 0)

        call = gl.jit(endless, donate_argnums=0)
        assert call(np.full(4, -1)).tolist() == [-1] * 4
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        try:
            call(np.full(4, 1))
        except gl.Error as error:
            os._exit("forked while its donated arrays" not in str(error))
        os._exit(1)
    """
    run_script(PRELUDE + script)


def test_ctrl_c_does_not_wait_for_llvm():
    script = """
        import threading
        from gradloom.runtime import llvm

        def slow_passes(*arguments):
            release.wait()
            passes(*arguments)

        assert gl.ops.abs(-1.0) == 1
        passes, llvm._run_passes, release = llvm._run_passes, slow_passes, threading.Event()
        assert interrupted(lambda: gl.ops.abs(-2))
        assert gl.ops.abs(-3.0) == 3
        release.set()
        assert gl.ops.abs(-2) == 2
    """
    run_script(PRELUDE + script)


def test_ctrl_c_at_any_point_of_a_compile_leaves_no_trace():
    """Raises where Python runs handlers: on entering a function, and after a builtin."""
    script = """
        import gc, inspect
        from concurrent.futures import ThreadPoolExecutor
        import gradloom as gl
        from gradloom._tracing.trace import active_trace

        def fresh():
            return gl.jit(gl.grad(lambda x: gl.ops.sum(x * x)))

        def attempt(function, stop):
            def count(frame, event, argument):
                if event in ("call", "c_return") and frame.f_code is not attempt.__code__:
                    places.append((frame.f_code, frame.f_lineno, event))
                    if places[-1] == stop:
                        kept.append(KeyboardInterrupt())  # with its traceback, as a prompt does
                        raise kept[-1]

            places = []
            sys.setprofile(count)
            try:
                function(x)
            except KeyboardInterrupt:
                pass
            finally:
                sys.setprofile(None)
            return places

        x, kept = np.arange(5.0), []
        fresh()(x)
        places = attempt(fresh(), None)
        # A profiler also sees generators being closed, where no handler runs.
        stops = [p for p in dict.fromkeys(places) if not p[0].co_flags & inspect.CO_GENERATOR]
        stride = 1 if os.environ.get("GRADLOOM_LONG_TESTS") else 25
        with ThreadPoolExecutor(1) as other:
            for stop in stops[::stride]:
                attempt(function := fresh(), stop)
                assert gc.isenabled() and active_trace.get() is None, stop
                assert (other.submit(function, x).result() == 2 * x).all()
        print(len(kept))
    """
    points = int(run_script(script, timeout=900))
    print(f"{points} points")
    assert points > 20


def test_real_signals_are_never_swallowed_by_a_compile():
    run_script("""
        import gc, itertools, random, signal
        import gradloom as gl

        def compile_and_check():
            x = np.ones((2, next(sizes)), np.float32)
            assert np.allclose(gl.jit(gl.grad(lambda x: gl.ops.sum(gl.ops.softmax(x) + x)))(x), 1)

        sizes, delays = itertools.count(1), random.Random(0)
        compile_and_check()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for _ in range(1000 if os.environ.get("GRADLOOM_LONG_TESTS") else 20):
            try:
                signal.setitimer(signal.ITIMER_REAL, delays.uniform(1e-4, 0.08))
                while True:
                    compile_and_check()
            except KeyboardInterrupt:
                assert gc.isenabled() and gl.ops.abs(-1) == 1
        compile_and_check()
    """)
