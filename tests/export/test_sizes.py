"""Exported code for sizes that vary: from Python, C and JavaScript."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from export import tools
from export.test_artifacts import edit_and_renew_checksum

import gradloom as gl
from gradloom._export.size_macros import _extent, arithmetic_macros
from gradloom.runtime.formulas import evaluate

FORMAT_2 = Path(__file__).with_name("format_2")
N, M = gl.Dim("n", max=40), gl.Dim("m", min=0, max=9)
WEIGHTS = np.float32([1, 10, 100])


@gl.jit
def odd_rows(x, y):
    return x[::2] * WEIGHTS, gl.ops.concat([gl.ops.sum(x, 1), y])


def lowered(n=N, m=M):
    return odd_rows.lower(gl.Spec((n, 3)), gl.Spec((2 * m + 1,)))


def inputs_at(n, m):
    return np.arange(3 * n, dtype="f").reshape(n, 3), np.arange(2 * m + 1, dtype="f")


def expected_at(n, m):
    x, y = inputs_at(n, m)
    return x[::2] * WEIGHTS, np.concatenate([x.sum(1), y])


def flat(arrays):
    return [number for array in arrays for number in [*array.shape, *array.flat]]


def variants():
    """The first has a requirement, the second a fixed shape, and the third a higher range."""
    pairs = [(N, gl.Dim("m", max=40)), (5, 1), (gl.Dim("n", min=30, max=99),) * 2]
    return [gl.ops.add.lower(gl.Spec((a,)), gl.Spec((b,))) for a, b in pairs]


@pytest.fixture(scope="module")
def stem(tmp_path_factory):
    stem = tmp_path_factory.mktemp("sizes") / "rows"
    lowered().export(stem)
    return stem


def test_load_compiled_reads_the_sizes_off_the_arrays(stem):
    loaded = gl.load_compiled(stem)
    for sizes in [(1, 0), (40, 9), (7, 3)]:
        assert flat(loaded(*inputs_at(*sizes))) == flat(expected_at(*sizes))
    with pytest.raises(gl.Error, match="`n` is 41, but it must be at most 40"):
        loaded(*inputs_at(41, 0))
    with pytest.raises(gl.Error, match=r"size 4, which is not 2 \* m \+ 1"):
        loaded(inputs_at(1, 0)[0], np.ones(4, "f"))


def test_a_refusal_hides_no_later_variant(tmp_path):
    first, *others = variants()
    first.export(tmp_path / "add", *others)
    add = gl.load_compiled(tmp_path / "add")
    for a, b in [(3, 3), (5, 1), (70, 70)]:
        assert add(np.ones(a, "f"), [2.0] * b).tolist() == [3] * a
        assert add(np.ones(a, "f"), np.ones(b, "f")).tolist() == [2] * a
    with pytest.raises(
        gl.Error, match=r"(?s)n = 4, m = 3.*float32\[5\].*4, but it must be at least 30"
    ):
        add(np.ones(4, "f"), np.ones(3, "f"))


C_PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
#include "rows.h"
#include "add.h"

static float x[ROWS_X_ELEMENTS(ROWS_N_MAX, ROWS_M_MAX)], y[ROWS_Y_ELEMENTS(0, ROWS_M_MAX)];

static void run(int n, int m, void *workspace) {
    int64_t k, count = ROWS_RESULT_0_ELEMENTS(n, m), length = ROWS_RESULT_1_ELEMENTS(n, m);
    float *a = malloc(count * sizeof *a), *b = malloc(length * sizeof *b);
    if (rows(n, m, x, y, a, b, workspace) != ROWS_OK) exit(1);
    printf("%d %d", (int)ROWS_RESULT_0_SHAPE_0(n, m), (int)ROWS_RESULT_0_SHAPE_1(n, m));
    for (k = 0; k < count; k++) printf(" %g", a[k]);
    printf(" %d", (int)ROWS_RESULT_1_SHAPE_0(n, m));
    for (k = 0; k < length; k++) printf(" %g", b[k]);
    puts("");
}

int main(void) {
    void *workspace = aligned_alloc(64, ROWS_WORKSPACE_BYTES + ADD_WORKSPACE_BYTES);
    int64_t outside[] = {ROWS_N_MIN - 1, ROWS_N_MAX + 1, INT64_MIN, (INT64_C(1) << 32) + 1};
    unsigned k;
    for (k = 0; k < sizeof x / sizeof *x; k++) x[k] = k;
    for (k = 0; k < sizeof y / sizeof *y; k++) y[k] = k;
    run(ROWS_N_MIN, ROWS_M_MIN, workspace);
    run(ROWS_N_MAX, ROWS_M_MAX, workspace);
    run(7, 3, workspace);
    /* Anything that ran would crash on these tensors. */
    for (k = 0; k < 4; k++)
        if (rows(outside[k], 0, 0, 0, 0, 0, workspace) != ROWS_SIZE_OUT_OF_RANGE) return 2;
    if (rows(1, -1, 0, 0, 0, 0, workspace) != ROWS_SIZE_OUT_OF_RANGE) return 3;
    if (add_0(4, 3, 0, 0, 0, workspace) != ADD_UNMET_REQUIREMENT) return 4;
    return add_1(x, x + 2, y, workspace) || y[ADD_1_Y_ELEMENTS - 1] != 6;
}
"""


@pytest.mark.parametrize("target", ["host", "aarch64"])
def test_from_c(target, tmp_path):
    lowered().export(tmp_path / "rows", target=target)
    first, second, _ = variants()
    first.export(tmp_path / "add", second, target=target)
    objects = tmp_path / "rows.o", tmp_path / "add.o"
    if target == "host":
        command = [tools.build(tmp_path, C_PROGRAM, *objects)]
    else:
        main = tools.build(
            tmp_path, C_PROGRAM, *objects, "-static", compiler="aarch64-linux-gnu-gcc"
        )
        command = [tools.tool("qemu-aarch64"), main]
    printed = [[*map(float, line.split())] for line in tools.run(*command).splitlines()]
    assert printed == [flat(expected_at(*sizes)) for sizes in [(1, 0), (40, 9), (7, 3)]]


def test_the_macros_round_as_python_does(tmp_path):
    gap, sizes = ["+", "a", ["*", -1, "b"]], [(a, b) for a in (0, 1, 7, 1 << 30) for b in (0, 3, 9)]
    formulas = [["+", [op, gap, right], 9] for op in ("//", "%", "min", "*") for right in (4, "b")]
    lines = [
        f'a = {a}, b = {b}; printf("%lld\\n", (long long){_extent(formula, "F")});'
        for formula in formulas
        for a, b in sizes
    ]
    parts = ["#include <stdint.h>", "#include <stdio.h>", arithmetic_macros("F")]
    source = "\n".join([*parts, "int main(void) { int a, b;", *lines, "}"])
    printed = [*map(int, tools.run(tools.build(tmp_path, source)).split())]
    assert printed == [max(evaluate(f, {"a": a, "b": b}), 0) for f in formulas for a, b in sizes]


def test_any_name_can_be_a_dims(tmp_path):
    names = ["int", "x", "X", "workspace", "NULL", "é", "MAX_THREADS", "defined"]
    shape = [gl.Dim(name, max=2) for name in names]
    gl.jit(lambda x: x.shape[0]).lower(gl.Spec(shape)).export(tmp_path / "f")
    spellings = [size["identifier"] for size in tools.function_of(tmp_path / "f")["sizes"]]
    assert spellings[:6] == ["int_size", "x_2", "x_3", "workspace_2", "null", "size"]
    source = (
        '#include "f.h"\nint main(void) { return F_X_ELEMENTS(2, 1, 2, 1, 1, 1, 1, 2) != 8; }\n'
    )
    tools.run(tools.build(tmp_path, source))


SCRIPT = """
import loadRows from "./rows.mjs";
import loadAdd from "./add.mjs";
import loadFlip from "./flip.mjs";

const [rows, add, flip] = [await loadRows(), await loadAdd(), await loadFlip()];
const count = (length) => Float32Array.from({ length }, (_, k) => k);
const flat = (arrays) => Object.values(arrays).flatMap((array) => [...array.shape, ...array]);
function attempt(model, ...given) {
  try {
    return flat(model.run(...given));
  } catch (error) {
    return `${error.code ?? error.name}: ${error.message}`;
  }
}
const rowsAt = (n, m) => attempt(rows, { x: count(3 * n), y: count(2 * m + 1) });
const addAt = (a, b) => attempt(add, { a: count(a), b: count(b) });
const [x, scale] = [count(6), new Float32Array([1])];

const small = flip.shapes[0].at({ h: 1, w: 2 });
small.inputs.scale[0] = 3;
const before = small.inputs.x.buffer.byteLength;
const large = flip.shapes[0].at({ h: 500, w: 500 });
const memory = [before, large.inputs.x.buffer.byteLength];
small.inputs.x.set([4, 5]);
small.run();
const inPlace = flat(small.outputs);

console.log(JSON.stringify({
  rows: [rowsAt(1, 0), rowsAt(40, 9), rowsAt(7, 3)],
  add: [addAt(3, 3), addAt(5, 1), addAt(70, 70).length],
  flipped: [
    attempt(flip, { x: { data: x, shape: [2, 3] }, scale }),
    attempt(flip, { x, scale }, { h: 2 }),
    attempt(flip, { x: flip.run({ x: count(6), scale }, { w: 2 }).result, scale }),
  ],
  refusals: [
    rowsAt(41, 0),
    rowsAt(1, 0.5),
    addAt(4, 3),
    attempt(flip, { x, scale }),
    attempt(flip, { x: { data: x, shape: [2, 2] }, scale }),
    attempt(flip, { x, scale }, { height: 2 }),
  ],
  memory,
  inPlace,
}));
"""


def test_from_javascript(tmp_path):
    tools.require_wasm_linker()
    lowered().export(tmp_path / "rows", target="wasm32")
    first, *others = variants()
    first.export(tmp_path / "add", *others, target="wasm32")
    image = gl.Spec([gl.Dim(name, max=4000) for name in "hw"])
    flip = gl.jit(lambda x, scale: x.T * scale).lower(image, gl.Spec((1,)))
    flip.export(tmp_path / "flip", target="wasm32")
    (tmp_path / "main.mjs").write_text(SCRIPT)
    got = json.loads(tools.run(tools.tool("node"), "main.mjs", cwd=tmp_path))

    assert got["rows"] == [flat(expected_at(*sizes)) for sizes in [(1, 0), (40, 9), (7, 3)]]
    assert got["add"] == [[3, 0, 2, 4], [5, 0, 1, 2, 3, 4], 71]
    assert got["flipped"] == [[3, 2, 0, 3, 1, 4, 2, 5]] * 2 + [[3, 2, 0, 1, 2, 3, 4, 5]]
    openings = [
        "SIZE_OUT_OF_RANGE: rows: x has 123 elements, so n is 41, but it must be from 1 to 40",
        "TypeError: rows: y has 2 elements, which is not ((2 * m) + 1) for any m",
        "UNMET_REQUIREMENT: ",
        "TypeError: flip: nothing tells the size of h or w",
        "TypeError: flip: x has 6 elements, but (h * w) is 4, where h = 2, w = 2",
        "TypeError: flip has no size height",
    ]
    assert [text[: len(start)] for text, start in zip(got["refusals"], openings)] == openings
    assert got["inPlace"] == [2, 1, 12, 15]
    assert got["memory"][0] < got["memory"][1] < 4 * 4000 * 4000


def test_a_max_that_wasm_cannot_hold_is_named(tmp_path):
    tools.require_wasm_linker()
    with pytest.raises(gl.Error, match=r"(?s)room for 2048.*`max` of each Dim: n = 1073741824"):
        gl.ops.neg.lower(gl.Spec([gl.Dim("n", 1 << 30)])).export(tmp_path / "f", target="wasm32")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f["outputs"][0].update(shape=["k"]), "'k' is not a whole number, a known size"),
        (lambda f: f["outputs"][0].update(shape=[["**", "n", 2]]), "is not a whole number"),
        (lambda f: f["outputs"][0].update(shape=[["+", "n", True]]), "True is not a whole number"),
        (lambda f: f["outputs"][0].update(shape=[-1]), "negative size"),
        (lambda f: f["sizes"][0].update(offset="m"), "'m' is not a whole number"),
        (lambda f: f["sizes"][0].update(axis=2), "an axis that no input has"),
        (lambda f: f["sizes"][1].update(name="n"), "listed twice"),
        (lambda f: f["sizes"][0].update(max=41), "does not describe the code"),
        (lambda f: f["sizes"][0].pop("min"), r"sizes\[0\].min` is missing"),
    ],
)
def test_damaged_sizes_are_refused(stem, change, message, tmp_path):
    stem = shutil.copytree(stem.parent, tmp_path / "copy") / stem.name
    edit_and_renew_checksum(stem, lambda fields: change(fields["functions"][0]))
    with pytest.raises(gl.Error, match=message):
        gl.load_compiled(stem)


def test_only_a_dim_makes_it_format_2(stem, tmp_path):
    lowered(2, 2).export(tmp_path / "rows")
    old = tools.function_of(FORMAT_2.with_name("format_1") / "scores")
    assert tools.function_of(tmp_path / "rows").keys() == old.keys()
    manifests = (path.with_suffix(".json").read_text() for path in (tmp_path / "rows", stem))
    assert [json.loads(text)["format"] for text in manifests] == [1, 2]
    assert "SIZE_OUT_OF_RANGE" not in (tmp_path / "rows.h").read_text()


def test_format_2_still_runs(stem):
    tools.require_x86_linux()
    add = gl.load_compiled(FORMAT_2 / "total")
    a, b = np.arange(24, dtype="f").reshape(3, 8), np.arange(8, dtype="f")
    np.testing.assert_array_equal(add(a, b), a + b, strict=True)
    with pytest.raises(gl.Error, match="n = 3, h = 4, k = 7"):
        add(a, b[:7])

    old, new = tools.function_of(FORMAT_2 / "total"), tools.function_of(stem)
    assert old.keys() <= new.keys() and old["sizes"][0].keys() <= new["sizes"][0].keys()
