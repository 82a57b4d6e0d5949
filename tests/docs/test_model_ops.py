import runpy

from docs.pages import ROOT
from onnx_files import required


def test_the_table_of_ops_is_up_to_date():
    required("onnx")
    tool = runpy.run_path(str(ROOT / "tools" / "write_model_ops.py"))
    is_current = tool["PAGE"].read_text(encoding="utf-8") == tool["page"]()
    assert is_current, "run `python tools/write_model_ops.py`"
