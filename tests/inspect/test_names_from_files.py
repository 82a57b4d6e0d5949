"""Whatever a model file calls its inputs, outputs, weights and nodes, that stays text."""

import subprocess

import numpy as np
import pytest
from export.tools import build, c_command, node_command, outputs_of, require_wasm_linker
from llvmlite import binding
from onnx_files import AWKWARD_X, awkward_model, awkward_results

from gradloom._cli import main
from gradloom._inspect.listings import STAGES


@pytest.fixture
def gradloom(tmp_path, capsys):
    """Runs a command on the model, and returns all that it printed."""
    model = awkward_model(tmp_path)

    def run(command, *words, status=0):
        assert main([command, str(model), *map(str, words)]) == status, capsys.readouterr().err
        printed = "".join(capsys.readouterr())
        assert printed.replace("\n", "").replace("\t", "").isprintable()
        assert not any(line.startswith("NEXT") for line in printed.splitlines())
        return printed

    return run


def test_in_the_terminal(gradloom):
    assert "NEXT" in gradloom("check")
    assert "NEXT" in gradloom("run", "--grad")
    assert "NEXT" in gradloom("run", "f32:7", status=1)
    assert "NEXT" in gradloom("run", "-o", "only.npy", status=1)


@pytest.mark.parametrize("stage", STAGES)
def test_in_the_printed_forms(gradloom, tool, stage):
    text = gradloom("emit", "--stage", stage, "--grad")
    assert "NEXT" in text
    if stage.startswith("llvm"):
        binding.parse_assembly(text).verify()
    readers = {"mlir": ["mlir-opt-19"], "asm": ["cc", "-c", "-x", "assembler", "-", "-o/dev/null"]}
    if stage in readers:
        program, *options = readers[stage]
        subprocess.run([tool(program), *options], input=text.encode(), check=True)


@pytest.mark.parametrize("target", ["host", "wasm32"])
def test_in_exported_code(gradloom, tmp_path, target):
    if target == "wasm32":
        require_wasm_linker()
    gradloom("build", "--target", target, "-o", stem := tmp_path / "net")
    command = (c_command if target == "host" else node_command)([stem])
    for result, expected in zip(
        outputs_of(command, [stem], AWKWARD_X), awkward_results(), strict=True
    ):
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5)
    if target == "host":
        build(tmp_path, '#include "net.h"\nint main() {}', compiler="c++", suffix=".cpp")
