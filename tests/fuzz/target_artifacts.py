"""Damaged and edited artifacts. One that loads must give the right result."""

import copy
import functools
import json
import tempfile
from pathlib import Path

import numpy as np
from fuzz.driver import Target
from fuzz.mutators import mutate_bytes, mutate_items, mutate_text

import gradloom as gl
from gradloom.runtime.artifact import checksum

FORMAT_1 = Path(__file__).parents[1] / "export" / "format_1" / "scores"
TABLE = np.arange(32, dtype=np.float32).reshape(8, 4)
ODD_VALUES = [None, True, False, 0, 1, -1, 2, 65, 2**31, 2**63 - 1, 2**64, 10**400, 0.5, 1.0]
ODD_VALUES += [float("nan"), float("inf"), "", "\0", "\ud800", "é", "tensor", "malloc", "float64"]
ODD_VALUES += ["object", "int32", [], {}, [[]], [None], [1] * 70, {"list": []}, {"dict": [[]]}]


def embed(inputs, scale):
    return {"rows": gl.ops.gather(TABLE, inputs["tokens"]) * scale, "more": (None, [])}


def arguments(size):
    return {"tokens": np.arange(size, dtype=np.int32)}, 2.0


def read(stem):
    return stem.with_suffix(".json").read_bytes(), stem.with_suffix(".o").read_bytes()


@functools.cache
def exported():
    with tempfile.TemporaryDirectory() as folder:
        first, second = (gl.jit(embed).lower(*arguments(size)) for size in (1, 5))
        first.export(Path(folder, "embed"), second)
        return read(Path(folder, "embed"))


@functools.cache
def exported_with_a_dim():
    with tempfile.TemporaryDirectory() as folder:
        tokens = gl.Spec((2 * gl.Dim("n", max=3) - 1,), "int32")
        gl.jit(embed).lower({"tokens": tokens}, 2.0).export(Path(folder, "embed"))
        return read(Path(folder, "embed"))


def places(node):
    """Each container in a JSON document, with each of its keys."""
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from places(node[key])


def mutate_json(rng, document):
    everywhere = list(places(document))
    (parent, key), (other, other_key) = rng.choices(everywhere, k=2)
    match rng.choice(["odd", "odd", "near", "near", "drop", "borrow", "wrap"]), parent[key]:
        case "near", int(number):
            parent[key] = rng.choice([number + 1, number - 1, number * 2, number // 2, not number])
        case "near", str(text):
            parent[key] = mutate_text(rng, text)
        case "near", list(items):
            parent[key] = copy.deepcopy(mutate_items(rng, items, items or [0]))
        case "drop", _:
            del parent[key]
        case "borrow", _:
            parent[key] = copy.deepcopy(other[other_key])
        case "wrap", value:
            parent[key] = rng.choice([[value], {"tuple": [value]}])
        case _:
            parent[key] = copy.deepcopy(rng.choice(ODD_VALUES))


def draw_edited(rng, manifest, code):
    """The checksum is mostly renewed, as a tool would, so that the checks behind it are reached."""
    fields = json.loads(manifest)
    earlier = fields.pop("checksum")
    for _ in range(rng.choice([1, 1, 2, 3])):
        mutate_json(rng, fields)
    fields = json.loads(json.dumps(fields))
    fields["checksum"] = checksum(fields, code) if rng.random() < 0.9 else earlier
    return json.dumps(fields).encode(), code


def draw_damaged(rng):
    manifest, code = exported()
    at = rng.randrange(len(code))
    match rng.choice(["bytes", "text", "text", "object", "object", "whole"]):
        case "bytes":
            return mutate_bytes(rng, manifest), code
        case "text":
            return mutate_text(rng, manifest.decode()).encode(errors="surrogateescape"), code
        case "object":
            return manifest, code[:at] + mutate_bytes(rng, code[at : at + 64]) + code[at + 64 :]
    files = [manifest, code, code[:at], *read(FORMAT_1), b"", b"[" * 5000, b"1" * 5000]
    return rng.choice([manifest, rng.choice(files)]), rng.choice(files[:3] + files[5:])


def load(files, folder):
    for suffix, content in zip((".json", ".o"), files):
        (folder / f"model{suffix}").write_bytes(content)
    return gl.load_compiled(folder / "model")


def load_and_call(files, folder):
    loaded = load(files, folder)
    for size in (1, 5):
        result = loaded(*arguments(size))
        np.testing.assert_array_equal(result.pop("rows"), 2 * TABLE[:size], strict=True)
        assert result == {"more": (None, [])}


TARGETS = [
    Target("artifact-bytes", draw_damaged, load_and_call, quick=500),
    Target("manifest", lambda rng: draw_edited(rng, *exported()), load_and_call, quick=500),
    Target("sizes", lambda rng: draw_edited(rng, *exported_with_a_dim()), load_and_call, quick=300),
    # This object has no stamp, so nothing can tell wrong sizes under a renewed checksum.
    Target("first-manifest", lambda rng: draw_edited(rng, *read(FORMAT_1)), load, quick=300),
]
