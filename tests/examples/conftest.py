import importlib
import os
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
sys.path.append(str(EXAMPLES))  # as Python does for a script in that folder


@pytest.fixture
def torch():
    """Optional for users, but CI must not lose the comparisons without a word."""
    if os.environ.get("CI") == "true":
        return importlib.import_module("torch")
    return pytest.importorskip("torch", reason="the comparison with PyTorch needs torch")


@pytest.fixture
def run_example(monkeypatch, capsys, tmp_path):
    """Runs a script in an empty folder, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        return capsys.readouterr()

    return run


@pytest.fixture
def resnet_checkpoint():
    """A narrow ResNet-18 with random weights."""
    from networks.resnet import checkpoint_shapes

    random = np.random.default_rng(0)

    def draw(name, shape):
        if len(shape) > 1:
            return random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        return random.normal(1 if name.endswith(("weight", "var")) else 0, 0.1, shape)

    shapes = checkpoint_shapes(width=4, classes=7)
    return {name: draw(name, shape).astype(np.float32) for name, shape in shapes.items()}
