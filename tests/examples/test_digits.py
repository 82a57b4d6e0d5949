import re
import runpy
import sys
from pathlib import Path

import pytest

SCRIPT = str(Path(__file__).parents[2] / "examples" / "digits.py")


def test_reaches_95_percent_with_one_compiled_step(capsys):
    example = runpy.run_path(SCRIPT, run_name="__main__")
    printed = capsys.readouterr()
    assert float(re.search(r"held-out images: ([\d.]+)%", printed.out)[1]) >= 95
    assert "training: 100%" in printed.err
    assert len(example["step"]._compiled) == 1


@pytest.mark.parametrize("module", ["sklearn.datasets", "tqdm"])
def test_names_the_missing_extra(module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SystemExit, match=r"pip install .*\[examples\]"):
        runpy.run_path(SCRIPT, run_name="__main__")
