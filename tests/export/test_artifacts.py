"""What `export` and `gradloom build` write, and what `load_compiled` makes of it."""

import json
import os
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from export import tools

import gradloom as gl
from gradloom._cli import main
from gradloom.compiler.target import NAMED_TARGETS
from gradloom.runtime.artifact import checksum
from gradloom.runtime.host import host

FORMAT_1 = Path(__file__).with_name("format_1")
TABLE = np.random.default_rng(0).standard_normal((512, 64), np.float32)


@gl.jit
def embed(inputs, scale):
    rows = gl.ops.gather(TABLE, inputs["tokens"]) * scale + inputs["shifts"][0]
    return {"rows": rows, "more": (gl.ops.softmax(rows), None)}


def inputs_of(batch):
    return {"tokens": np.arange(batch, dtype=np.int32), "shifts": [np.ones(64, np.float32)]}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    stem = tmp_path_factory.mktemp("export") / "new folder" / "embed"
    first, *others = (embed.lower(inputs_of(batch), 2.0) for batch in (1, 8, 512))
    first.export(stem, *others)
    return stem


@pytest.fixture
def stem(original, tmp_path):
    return shutil.copytree(original.parent, tmp_path / "copy") / original.name


def test_each_shape_equals_the_jit_and_they_share_constants(original):
    loaded = gl.load_compiled(original)
    for batch in (1, 8, 512):
        got, want = loaded(inputs_of(batch), scale=3.0), embed(inputs_of(batch), 3.0)
        gl.tree_map(np.testing.assert_array_equal, want, got)
    assert original.with_suffix(".o").read_bytes().count(TABLE.tobytes()) == 1


def test_arguments_are_converted_or_refused(original):
    loaded, inputs = gl.load_compiled(original), inputs_of(1)
    converted = loaded({"shifts": [[1.0] * 64], "tokens": [0]}, 3)
    np.testing.assert_array_equal(converted["rows"], loaded(inputs, 3.0)["rows"])
    with pytest.raises(gl.Error, match=r"(?s)got inputs.tokens: int32\[2\].*int32\[8\]"):
        loaded(inputs_of(2), 3.0)
    with pytest.raises(gl.Error, match="each of these once: inputs, scale"):
        loaded(inputs, 3.0, scale=3.0)
    with pytest.raises(gl.Error, match="index 512 is out of range"):
        loaded(inputs | {"tokens": np.int32([512])}, 3.0)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (lambda: np.float32([1, 2]), ()),
        (lambda x: (x, x, [], {}), (np.float32([1, 2]),)),
        (lambda x: (gl.ops.sum(x), x + np.zeros((0, 3), "f")), (np.zeros((0, 3), "f"),)),
        (lambda x, n, flag: gl.ops.where(flag, x + n, x), (np.int64([1, 2]), 3, True)),
    ],
    ids=["no arguments", "nothing to compute", "empty tensors", "numbers"],
)
def test_degenerate_functions(function, arguments, tmp_path):
    jitted = gl.jit(function)
    jitted.lower(*arguments).export(tmp_path / "model")
    loaded = gl.load_compiled(tmp_path / "model")
    gl.tree_map(np.testing.assert_array_equal, jitted(*arguments), loaded(*arguments))


def test_loading_imports_no_compiler(original):
    script = f"import sys, gradloom; gradloom.load_compiled({str(original)!r}); print(*sys.modules)"
    modules = tools.run(sys.executable, "-c", script).decode().split()
    assert "gradloom._api.load_compiled" in modules
    assert [m for m in modules if "lark" in m or ".passes" in m or ".codegen" in m] == []


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        (".o", lambda data: data[:-1], "checksum"),
        (".o", lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:], "checksum"),
        (".json", lambda data: data.replace(b"512", b"513"), "checksum"),
        (".json", lambda data: data[:-9], "damaged"),
        (".json", lambda data: b"[]", "not a manifest"),
        (".json", lambda data: b'{"format": 3}', "format 3, and this Gradloom reads up to 2"),
    ],
)
def test_damage_is_refused(stem, suffix, damage, message):
    path = stem.with_suffix(suffix)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(gl.Error, match=message):
        gl.load_compiled(stem)


def edit_and_renew_checksum(stem, change):
    fields = json.loads(stem.with_suffix(".json").read_text())
    del fields["checksum"]
    change(fields)
    fields["checksum"] = checksum(fields, stem.with_suffix(".o").read_bytes())
    stem.with_suffix(".json").write_text(json.dumps(fields))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m["functions"][2]["outputs"][0].update(shape=[1]), "does not describe the code"),
        (lambda m: m["functions"][2].update(scratch_bytes=1), "does not describe the code"),
        (lambda m: m["functions"][0].update(arena_bytes=-1), r"functions.0..arena_bytes` must be"),
        (lambda m: m["functions"][0]["inputs"][0].update(dtype="object"), "cannot have the type"),
        (lambda m: m["functions"][0].update(entry="abort"), "is not the entry"),
        (lambda m: m.pop("target"), "`target` is missing"),
        (lambda m: m.update(format=0), "not a manifest"),
    ],
)
def test_an_edit_is_refused_even_under_a_new_checksum(stem, change, message):
    edit_and_renew_checksum(stem, change)
    with pytest.raises(gl.Error, match=message):
        gl.load_compiled(stem)


def test_unknown_keys_are_ignored(stem):
    edit_and_renew_checksum(stem, lambda fields: fields.update(trained_on="digits"))
    assert gl.load_compiled(stem)(inputs_of(1), 1.0)["rows"].shape == (1, 64)


def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "model.json")
    with pytest.raises(gl.Error, match="not a regular file"):
        gl.load_compiled(tmp_path / "model")


def test_a_missing_file_is_named(stem):
    stem.with_suffix(".o").unlink()
    with pytest.raises(gl.Error, match=r"cannot read .*embed\.o"):
        gl.load_compiled(stem)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"triple": "aarch64-unknown-linux-gnu"}, "is for x86_64"),
        ({"triple": "x86_64-apple-darwin"}, "is for x86_64"),
        ({"triple": "x86_64-unknown-linux-gnu", "features": frozenset()}, "needs cx16, popcnt"),
    ],
)
def test_another_cpus_code_is_refused(change, message, monkeypatch):
    monkeypatch.setattr("gradloom._api.load_compiled.host", lambda: replace(host(), **change))
    with pytest.raises(gl.Error, match=message):
        gl.load_compiled(FORMAT_1 / "scores")


def test_format_1_still_runs(tmp_path):
    tools.require_x86_linux()
    logits = np.random.default_rng(0).standard_normal((256, 512), np.float32)
    want = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
    np.testing.assert_allclose(gl.load_compiled(FORMAT_1 / "scores")(logits), want, rtol=1e-5)

    # What is written today keeps every key of that manifest, and the C declaration.
    gl.ops.softmax.lower(logits).export(tmp_path / "scores", target="x86-64-v2")
    old, new = (tools.function_of(folder / "scores") for folder in (FORMAT_1, tmp_path))
    assert old.keys() <= new.keys()
    assert all(old[key] == new[key] for key in ("symbol", "entry", "inputs", "outputs"))
    old, new = ((folder / "scores.h").read_text() for folder in (FORMAT_1, tmp_path))
    interface = r"#define \w+_(?:OK|CPU|WORKSPACE|RANGE|FIT) \d+|\w+ scores\w*\([^;]*;"
    assert len(re.findall(interface, old)) == 7
    assert re.findall(interface, old) == re.findall(interface, new)


@pytest.mark.parametrize("target", ["host", *NAMED_TARGETS])
def test_softmax_with_its_gradient_is_under_20_kb(target, tmp_path, capsys):
    if target == "wasm32":
        tools.require_wasm_linker()
    words = ["softmax", "logits=f32:8x1000", "--grad", "--target", target]
    assert main(["build", *words, "-o", str(tmp_path / "softmax")]) == 0
    assert str(tmp_path / "softmax.h") in capsys.readouterr().out.splitlines()
    assert (tmp_path / "softmax.o").stat().st_size < 20_000
    assert b"gradloom interface" in (tmp_path / "softmax.o").read_bytes()
    assert json.loads((tmp_path / "softmax.json").read_text())["target"]["name"] == target


def test_two_builds_give_the_same_bytes(tmp_path):
    tools.tool("cc"), tools.tool("ar"), tools.require_wasm_linker()
    script = """
import pathlib
from gradloom._cli import main
words = [f"{pathlib.Path.cwd()}/ops.loom:take", "x=f32:300x512", "at=i32:64", "--grad"]
words += ["--also", "at=i32:256"]
assert main(["build", *words, "--static", "--shared", "-o", "out/native"]) == 0
assert main(["build", *words, "--target", "wasm32", "-o", "out/web"]) == 0
"""
    builds = []
    for seed in ("1", "2"):
        folder = tmp_path / f"build-{seed}"
        folder.mkdir()
        (folder / "ops.loom").write_text(
            "op take(x: f32[N, D], at: i32[K]) -> y:\n    y[k, d] = tanh(x[at[k], d])\n"
        )
        settings = os.environ | {"PYTHONHASHSEED": seed, "GRADLOOM_NUM_THREADS": seed}
        tools.run(sys.executable, "-c", script, cwd=folder, env=settings)
        builds.append({path.name: path.read_bytes() for path in (folder / "out").iterdir()})
    assert len(builds[0]) == 10
    assert builds[0] == builds[1]
    assert b"int native_1(" in builds[0]["native.h"]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("model", {"target": "arch64"}, "no target 'arch64'.*Did you mean `aarch64`"),
        ("my-model", {}, "names a C function"),
        ("model.o", {}, "no extension"),
        ("abs", {}, "taken in C"),
        ("model", {"max_threads": 0}, "from 1 to 1024"),
        ("model", {"target": "wasm32", "max_threads": 2}, "one thread"),
        ("model", {"target": "wasm32", "shared": True}, "no shared libraries"),
        ("model", {"target": "wasm32"}, "needs `wasm-ld`"),
        ("model", {"static": True}, "needs `ar`"),
        ("model", {"shared": True}, "needs `cc`"),
    ],
)
def test_a_refusal_writes_nothing(name, options, message, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    for variable in ("AR", "CC", "WASM_LD"):
        monkeypatch.delenv(variable, raising=False)
    with pytest.raises(gl.Error, match=message):
        gl.ops.abs.lower(gl.Spec((4,))).export(tmp_path / "out" / name, **options)
    assert list(tmp_path.iterdir()) == []


def test_a_failed_link_leaves_the_earlier_build(stem, monkeypatch):
    before = {path: path.read_bytes() for path in stem.parent.iterdir()}
    monkeypatch.setenv("CC", "false")
    with pytest.raises(gl.Error, match="could not make libembed"):
        gl.ops.abs.lower(gl.Spec((4,))).export(stem, shared=True)
    assert {path: path.read_bytes() for path in stem.parent.iterdir()} == before


def test_shapes_must_be_of_one_function(tmp_path):
    lowered = gl.ops.abs.lower(gl.Spec((4,)))
    with pytest.raises(gl.Error, match="one function at several shapes"):
        lowered.export(tmp_path / "model", embed.lower(inputs_of(1), 1.0))
    with pytest.raises(gl.Error, match="options by name"):
        lowered.export(tmp_path / "model", "aarch64")
