"""Mutated command lines and `.npy` files. Each ends in a result, or in a message and a status."""

import contextlib
import io
import os
import re
import shutil
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
from fuzz.driver import Target
from fuzz.mutators import mutate_bytes, mutate_items, mutate_text
from numpy.lib import format as npy

import gradloom as gl
from gradloom._cli import commands, main
from gradloom._cli.array_files import read_array
from gradloom._values.arrays import as_argument

X = np.arange(6, dtype=np.float32).reshape(2, 3)
OPS = """\
op scale(x: T[...], factor=2) -> y:
    y = x * factor

op pair(xs: list[T[N]], ids: i32[N]) -> product, picked:
    product = xs[0] * xs[1]
    picked[n] = product[ids[n]]
"""
MODEL = """\
def loss(x, power=2, *more, **named):
    return {"loss": x * power, "more": more, **named}
"""
LINES = """\
run softmax logits=x.npy dim=-1 -o y.npy
run neg [[1.0,2.0],[3.0,4.0]] --grad y.grad=f32:2x2 -o all.npz
run ops.loom:scale x=f64: factor=0.5 --grad y.grad=2 -o y.npy -o dx.npy
run ops.loom:pair xs=[1.0,2.0],[3.0,4.0] ids=[1,0]
run model.py:loss x.npy 3 f32:2 extra=i32:2
check ops.loom ops.loom
check ops.loom:scale x=f32:2 --order 2
emit sum x.npy axis=[0,1] keep_dims=true --stage graph
emit reshape f32:2x3 [3,2] --grad --stage loops --kernel 0 -o out.txt
emit model.py:loss x=f32:4 --stage mlir --target aarch64
run reshape n=1..2..4 m=n+1 f32:2*nxm [m,n,2] --grad
emit model.py:loss power=0..3 x=f32:powerx2 --stage graph
profile neg f32:4 --grad
explore neg x.npy -o page.html
build ops.loom:scale x=f32:4 --also x=f32:2 --max-threads 1 --target x86-64-v2 -o out/model
"""
COMMANDS = [line.split() for line in LINES.splitlines()]
ODD_VALUES = ["", " ", "-", "--", "=", ":", ".", "None", "true", "nan", "-inf", "1e999", "-1", "0"]
ODD_VALUES += ["9" * 20, "9" * 5000, "f32:0", "bool:2", "i64:", "f32:" + "9" * 5000, "[]", "[[]]"]
ODD_VALUES += ["f32:" + "1x" * 70 + "1", "[1,[2]]", "[None]", "[a,1]", "''", "x.npy,x.npy", "²"]
ODD_VALUES += ["[" * 70 + "1" + "]" * 70, "[" * 400 + "]" * 400, "a" * 300, "a" * 300 + ".npy"]
ODD_VALUES += ["loop", "loop.npy", "folder.npy", "x.npy/y.npy", "ops.loom", "\udcff", "f32:٣"]
ODD_VALUES += ["loop.py:f", "a" * 300 + ".py:f", "a" * 300 + ".loom", "class=f32:2", "a.b=f32:2"]
WORDS = [word for command in COMMANDS for word in command]


def stays_inside(word):
    """No path that it could hold, as in `x=path` or `-opath`, may leave the scratch folder."""
    return not re.search(
        r"(?<!\d)\.\.|\.\.(?!\d)|~|(?<!out)(?<!npy)/", word
    ) and not word.startswith("-h")


def is_cheap(word):
    """A tensor of gigabytes is not bad input, only slow."""
    return not re.search(r"(?<!\d)\d{3,18}(?!\d)|(x\d+){8}.*[2-9]", word)


def mutate_word(rng, word):
    name, equals, _ = word.rpartition("=")
    if rng.random() < 0.5:
        return name + equals + rng.choice(ODD_VALUES)
    return mutate_text(rng, word, ODD_VALUES).replace("\0", "")  # a shell cannot pass it


def draw_words(rng):
    while True:
        words = list(rng.choice(COMMANDS))
        for _ in range(rng.choice([1, 1, 2, 3])):
            at = rng.randrange(1, len(words)) if words[1:] else None
            if at and rng.random() < 0.7:
                words[at] = mutate_word(rng, words[at])
            else:
                words[1:] = mutate_items(rng, words[1:], rng.choice([WORDS, ODD_VALUES]))[:20]
        if all(map(stays_inside, words)) and all(map(is_cheap, words)):
            return words


@contextlib.contextmanager
def project_in(folder):
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "folder.npy").mkdir(parents=True)
    with contextlib.chdir(folder), mock.patch.object(sys, "path", list(sys.path)):
        np.save("x.npy", X)
        Path("ops.loom").write_text(OPS)
        Path("model.py").write_text(MODEL)
        for name in ("loop", "loop.npy", "loop.py"):
            os.symlink(name, name)
        yield


def reraise(error, _argv):
    raise error


def run_words(words, folder):
    messages = io.StringIO()
    with (
        project_in(folder / "project"),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(messages),
        mock.patch.object(commands, "report_bug", reraise),
    ):
        try:
            status = main(words)
        except SystemExit as exit:
            status = exit.code
    text = messages.getvalue()
    assert status in (0, 1, 2) and bool(status) == ("error: " in text), text
    assert not re.search(r"Traceback|Warning|\[Errno", text), text
    if status:
        raise gl.Error(text)


def saved(array, version):
    file = io.BytesIO()
    npy.write_array(file, array, version)
    return file.getvalue()


ARRAYS = [X, X.T, X.astype(">f8"), X.astype("u8"), X > 2, X[:0], X[0, 1, ...], X.astype(object)]
ARRAY_FILES = [saved(array, (version, 0)) for array in ARRAYS for version in (1, 2, 3)]
ODD_TYPES = ["|O", "<f2", "<f16", "<c8", "|b1", "|u1", "|V0", "|S0", "<U1", "<M8[s]", "T", "2f4"]
ODD_TYPES += ["f4,O", "a", "", None, [], [("a", "O")], ("<f4", (2,)), ("<f4", -1), [("a",)], ()]
ODD_SIZES = [0, 1, 2, 3, -1, -2, True, 2**31, 2**62, 2**63, 2**64, 10**30, 1.5, None]


def with_header(header, data):
    text = header.encode(errors="surrogateescape")[:60_000]
    return npy.magic(1, 0) + len(text).to_bytes(2, "little") + text + data


def draw_array_file(rng):
    header = {"descr": "<f4", "fortran_order": rng.random() < 0.5, "shape": X.shape}
    match rng.choice(["bytes", "text", "fields"]):
        case "bytes":
            return mutate_bytes(rng, rng.choice(ARRAY_FILES))
        case "text":
            vocabulary = [*map(repr, ODD_TYPES + ODD_SIZES), "L", "(" * 300, "-" * 5000]
            return with_header(mutate_text(rng, repr(header), vocabulary), X.tobytes())
    sizes = rng.choices(ODD_SIZES[: rng.choice([6, 99])], k=rng.choice([0, 1, 1, 2, 2, 3, 70]))
    header |= {"descr": rng.choice(["<f4", rng.choice(ODD_TYPES)]), "shape": tuple(sizes)}
    return with_header(repr(header), X.tobytes())


def read_like_numpy(content, folder):
    (folder / "x.npy").write_bytes(content)
    with warnings.catch_warnings(action="error"):
        array = read_array(folder / "x.npy")
        as_argument("x", array)
    # NumPy is stricter about the spaces in a header of version 3.
    content = content.replace(npy.magic(3, 0), npy.magic(2, 0), 1)
    with warnings.catch_warnings(action="ignore"):
        np.testing.assert_array_equal(array, np.load(io.BytesIO(content)), strict=True)


TARGETS = [
    Target("command-line", draw_words, run_words, quick=250),
    Target("npy", draw_array_file, read_like_numpy, quick=1000),
]
