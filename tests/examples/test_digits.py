import re
import runpy
from pathlib import Path

SCRIPT = str(Path(__file__).parents[2] / "examples" / "digits.py")


def test_reaches_95_percent_with_one_compiled_step(capsys):
    example = runpy.run_path(SCRIPT, run_name="__main__")
    printed = capsys.readouterr()
    assert float(re.search(r"held-out images: ([\d.]+)%", printed.out)[1]) >= 95
    assert "training: 100%" in printed.err
    assert len(example["step"]._compiled) == 1
