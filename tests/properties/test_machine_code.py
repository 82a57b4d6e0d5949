"""What holds for all machine code: it ignores the number of threads, and needs no library."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from reference.agreement import check_bits, graph_of
from reference.machine import Compiled, cpus, object_code
from reference.workloads import OPS, workloads

import gradloom as gl
from gradloom.compiler.pipeline import Compilation
from gradloom.runtime.symbols import undefined_symbols


def digests(threads):
    return subprocess.check_output(
        [sys.executable, "-m", "reference.workloads"],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"GRADLOOM_NUM_THREADS": str(threads)},
    ).split()


@pytest.mark.parametrize("cpu", cpus(), ids=lambda target: f"{target.vector_bytes}-byte")
def test_results_are_bit_identical_however_the_tasks_are_run(cpu):
    for function, arguments in workloads():
        compiled = Compiled(graph_of(function, arguments), cpu)
        assert any(kernel.task.extent > 1 for kernel in compiled.compilation.program.kernels)
        check_bits(compiled, arguments)


def test_processes_with_any_number_of_threads_give_the_same_bits():
    alone = digests(1)
    assert alone
    assert digests(2) == alone
    assert digests(5) == alone


@pytest.mark.parametrize("cpu", cpus(), ids=lambda target: f"{target.vector_bytes}-byte")
def test_object_code_needs_only_the_pool_and_memory_functions(cpu):
    math = [(OPS.every_function, [np.ones(3, dtype)] * 2) for dtype in (np.float32, np.float64)]
    for function, arguments in [*workloads(), *math]:
        code = object_code(Compilation(graph_of(function, arguments), cpu).llvm, cpu)
        assert undefined_symbols(code) <= {"gradloom_parallel", "memcpy", "memmove", "memset"}


def test_accumulators_of_every_stage_become_registers():
    square = gl.Spec((256, 256))
    kernels = gl.ops.matmul.lower(square, square).text("llvm-opt").split("@gradloom_entry")[0]
    assert "fmuladd" in kernels
    assert "alloca" not in kernels
