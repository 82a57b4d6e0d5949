import runpy
from pathlib import Path

import numpy as np

SCRIPT = str(Path(__file__).parents[2] / "examples" / "quickstart.py")


def test_shows_an_op_its_gradient_and_its_ir(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(SCRIPT, run_name="__main__")
    printed = capsys.readouterr().out
    for part in ["Finite differences agree", "gain.grad", "fmul"]:
        assert part in printed
    y = example["rms_norm"]([1.0, 2.0, 2.0, 4.0], [1.0, 1.0, 2.0, 2.0])
    np.testing.assert_allclose(y, [0.4, 0.8, 1.6, 3.2], rtol=1e-5)
