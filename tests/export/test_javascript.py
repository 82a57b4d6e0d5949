import json

import numpy as np
from export import tools

import gradloom as gl

SCRIPT = """
import { readFileSync } from "node:fs";
import load from "./pick.mjs";

const model = await load(readFileSync("pick.wasm"));
function attempt(at, scale) {
  try {
    return [...model.run({ at, scale }).result];
  } catch (error) {
    return [error.name, error.code ?? "", error.message];
  }
}
const arrays = [[1], [2, 0, 1], [0], [9], [1, 1]].map((at) => new Int32Array(at));
console.log(JSON.stringify([...arrays, [1]].map((at) => attempt(at, 0.5))));
"""


def test_the_loader_picks_a_shape_and_reports_mistakes(tmp_path):
    tools.require_wasm_linker()
    pick = gl.jit(lambda at, scale: scale * gl.ops.gather(np.float32([10, 20, 30]), at))
    one, three = (pick.lower(gl.Spec((size,), "int32"), 1.0) for size in (1, 3))
    one.export(tmp_path / "pick", three, target="wasm32")
    (tmp_path / "main.mjs").write_text(SCRIPT)
    printed = tools.run(tools.tool("node"), "main.mjs", cwd=tmp_path)
    *results, outside, other_size, untyped = json.loads(printed)

    assert results == [[10], [15, 5, 10], [5]]
    assert outside[:2] == ["RangeError", "INDEX_OUT_OF_RANGE"]
    assert "index 9 is out of range" in outside[2]
    assert other_size == untyped
    assert untyped[0] == "TypeError"
    assert "{at: int32[1], scale: float64[]} or {at: int32[3]" in untyped[2]


def test_the_loader_refuses_the_module_of_another_build(tmp_path):
    tools.require_wasm_linker()
    for size in (2, 3):
        gl.ops.neg.lower(gl.Spec((size,))).export(tmp_path / str(size) / "model", target="wasm32")
    (tmp_path / "3" / "model.wasm").replace(tmp_path / "2" / "model.wasm")
    (tmp_path / "main.mjs").write_text(
        'import load from "./2/model.mjs";\nload().catch((error) => console.log(`${error}`));\n'
    )
    printed = tools.run(tools.tool("node"), "main.mjs", cwd=tmp_path)
    assert printed == b"LinkError: model.mjs and its module are from different builds\n"
