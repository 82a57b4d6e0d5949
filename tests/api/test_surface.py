"""What is public stays for good, so any change to it must be deliberate."""

import inspect
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gradloom as gl


def test_the_surface_is_that_of_the_snapshot():
    folder = Path(__file__).parent
    described = runpy.run_path(str(folder / "surface.py"))["describe"]()
    assert described.splitlines() == (folder / "surface.txt").read_text("utf-8").splitlines()


def test_the_modules_hold_no_other_public_names():
    # Importing a subpackage makes it an attribute. `dir` leaves those out.
    assert dir(gl) == sorted([*gl.__all__, "__version__"])
    held = {name for name in vars(gl) if not name.startswith("_")}
    assert held <= {*gl.__all__, "compiler", "dsl", "runtime"}
    assert {name for name in vars(gl.ops) if not name.startswith("_")} <= set(dir(gl.ops))


def test_importing_leaves_out_the_slow_dependencies():
    code = "import sys, gradloom; print(*{name.split('.')[0] for name in sys.modules})"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "gradloom" in modules
    assert not {"numpy", "lark", "llvmlite", "jax", "torch"} & set(modules)


def test_an_op_describes_itself():
    assert "softmax" in dir(gl.ops) and not hasattr(gl.ops, "sofmax")
    assert inspect.signature(gl.ops.softmax).parameters["dim"].default == -1
    assert gl.ops.softmax.__name__ == "softmax" and "sum to 1" in gl.ops.softmax.__doc__


def test_load_reads_the_file_afresh(tmp_path):
    for factor in [2, 3]:
        (tmp_path / "m.loom").write_text(f"op lower(x: T[...]) -> y:\n    y = x * {factor}\n")
        module = gl.load(tmp_path / "m.loom")
        assert dir(module) == ["lower"]
        assert module.lower(np.float32(1)) == factor


@pytest.mark.parametrize(
    ("stage", "part"),
    [
        ("graph", "f32[8, 100]"),
        ("loops", "for"),
        ("llvm", "define"),
        ("llvm-opt", "define"),
        ("asm", "ret"),
    ],
)
def test_stages(stage, part):
    from_spec = gl.ops.softmax.lower(gl.Spec((8, 100)), dim=0).text(stage)
    assert part in from_spec
    assert from_spec == gl.ops.softmax.lower(np.ones((8, 100), np.float32), 0).text(stage)


def test_lowering_names_the_leaves_of_a_tree():
    lowered = gl.jit(lambda p, rate: p["w"] * rate).lower({"w": gl.Spec([3], "f64")}, rate=0.1)
    assert "p.w: f64[3]" in lowered.text("graph")


def test_specs_are_values():
    spellings = [np.float32, "float32", "f32", np.dtype(">f4")]
    assert {gl.Spec([np.int64(2)], dtype) for dtype in spellings} == {gl.Spec((2,))}
