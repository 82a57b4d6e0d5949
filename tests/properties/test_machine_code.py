"""What holds for all machine code: it ignores the number of threads, and needs no library."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from reference.agreement import graph_of
from reference.machine import cpus, object_code
from reference.workloads import OPS, workloads

import gradloom as gl
from gradloom._machine_code import host_target
from gradloom.compiler.pipeline import Compilation
from gradloom.runtime.symbols import undefined_symbols


def digests(threads):
    return subprocess.check_output(
        [sys.executable, "-m", "reference.workloads"],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"GRADLOOM_NUM_THREADS": str(threads)},
    ).split()


def test_results_are_bit_identical_for_any_number_of_threads():
    for function, arguments in workloads():
        program = Compilation(graph_of(function, arguments), host_target()).program
        assert any(kernel.task.extent > 1 for kernel in program.kernels)
    alone = digests(1)
    assert alone
    assert digests(2) == alone
    assert digests(5) == alone


@pytest.mark.parametrize("cpu", cpus(), ids=lambda target: f"{target.vector_bytes}-byte")
def test_object_code_needs_only_the_pool_and_memory_functions(cpu):
    math = [(OPS.every_function, [np.ones(3, dtype)] * 2) for dtype in (np.float32, np.float64)]
    for function, arguments in [*workloads(), *math]:
        code = object_code(Compilation(graph_of(function, arguments), cpu))
        assert undefined_symbols(code) <= {"gradloom_parallel", "memcpy", "memmove", "memset"}


def test_accumulators_of_every_stage_become_registers():
    square = gl.Spec((256, 256))
    kernels = gl.ops.matmul.lower(square, square).text("llvm-opt").split("@gradloom_entry")[0]
    assert "fmuladd" in kernels
    assert "alloca" not in kernels
