"""A worker process seen from outside: it runs only while it is answering a request."""

import multiprocessing
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from benchmarks.harness import machine
from benchmarks.harness.systems import ONE_THREAD

# Without these, glibc maps and unmaps every large output and page faults are what is measured.
MALLOC_SETTINGS = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "8000000000"}
CACHE_VARIABLES = ("GRADLOOM_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")


class Failure(Exception):
    """A system could not do what was asked. `kind` goes in the table, the message under it."""

    kind = "failed"


class TimedOut(Failure):
    kind = "timed out"


class WorkerProcess:
    """Started at the first request, and again after a crash or a timeout."""

    def __init__(self, system: str, time_limit: float, cache_dir: str | None = None) -> None:
        self._system = system
        self._time_limit = time_limit
        self._environment = _environment(system, cache_dir)
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, method: str, *args: object) -> Any:
        """Call a method of the process's `Worker`."""
        process = self._process or self._start()
        try:
            os.killpg(process.pid, signal.SIGCONT)
            self._connection.send((method, args))
            if not self._connection.poll(self._time_limit):
                self.close()
                raise TimedOut(f"no answer in {self._time_limit} s")
            answer, error = self._connection.recv()
            # An idle thread pool spins for a while, which would slow whoever is timed next.
            os.killpg(process.pid, signal.SIGSTOP)
        except (EOFError, OSError):
            self.close()
            raise Failure(f"the process died with status {process.returncode}") from None
        if error is not None:
            raise Failure(error)
        return answer

    def close(self) -> None:
        if self._process is not None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._connection.close()
            self._process = None

    def _start(self) -> subprocess.Popen[bytes]:
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            descriptor = theirs.fileno()
            self._process = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.harness.worker", self._system, str(descriptor)],
                cwd=Path(__file__).parents[2],
                env=self._environment,
                pass_fds=[descriptor],
                stdin=subprocess.DEVNULL,
                stdout=sys.stderr,
                process_group=0,  # So that signals also reach the C++ compilers that it starts.
            )
        return self._process


def _environment(system: str, cache_dir: str | None) -> Mapping[str, str]:
    threads = str(machine.cores())
    return {
        # Installed packages have their bytecode, and a checkout should not be timed without it.
        **{name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"},
        **MALLOC_SETTINGS,
        **(dict.fromkeys(CACHE_VARIABLES, cache_dir) if cache_dir else {}),
        "GRADLOOM_NUM_THREADS": "1" if system == ONE_THREAD else threads,
        "OMP_NUM_THREADS": threads,
        # With empty caches Inductor would spend most of a first call probing the C++ compiler.
        "TORCHINDUCTOR_VEC_ISA_OK": "1",
        "JAX_PLATFORMS": "cpu",
        "JAX_ENABLE_COMPILATION_CACHE": "false",
    }
