"""Archives, odd names, damaged files, and those that would run code."""

import io
import os
import pickle
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.lib import format as npy

from gradloom import Error
from gradloom._cli.array_files import Member, read_array


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def write(descr, shape, data=bytes(8)):
    with open("x.npy", "wb") as file:
        npy.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": shape})
        file.write(data)


@pytest.mark.parametrize(
    "save",
    [
        lambda: np.save("x.npy", np.array([MakesAFolder()])),
        lambda: np.save("x.npy", np.array([(1, MakesAFolder())], "f4,O")),
        lambda: Path("x.npy").write_bytes(pickle.dumps(MakesAFolder())),
    ],
)
def test_nothing_is_ever_unpickled(refusal, save):
    save()
    for line in ("run neg x.npy", "run softmax f32:2 dim=x.npy", "run neg 1.0 --grad y.grad=x.npy"):
        assert "never loaded" in refusal(line)
    assert not Path("unpickled").exists()
    np.load("x.npy", allow_pickle=True)
    assert Path("unpickled").exists()


@pytest.mark.parametrize(
    ("descr", "shape", "words"),
    [
        ("|V0", (-1,), "damaged header"),  # NumPy would divide by zero, and end the process
        ("<f4", (-1,), "damaged header"),
        ("<f4", (0, 2**62, 2**62), "damaged header"),
        ("<f4", (2**64,), "damaged header"),
        ("<f4", (1,) * 70, "damaged header"),
        ((), (2,), "damaged header"),
        ("<f4", (2**50,), "is truncated"),
        ("<f4", (1,), "has 8 bytes of data, and should have 4"),
        ("2f4", (2,), "Convert it"),
    ],
)
def test_headers_that_do_not_describe_the_data(refusal, descr, shape, words):
    write(descr, shape)
    assert words in refusal("run neg x.npy")


def test_the_first_of_several_arrays_is_read(gradloom):
    with open("x.npy", "wb") as file:
        np.save(file, [1, 2])
        np.save(file, [3])
    assert gradloom("run neg x.npy").out.endswith("[-1 -2]\n")


@pytest.fixture
def archives(gradloom):
    np.savez("one.npz", anything=[5, 7])
    np.savez_compressed("both.npz", b=[1, 2], a=[5, 7])
    np.savez("l,r=1.NPZ.npz", **{"in:0/a=b": [1, 2], "other": [5, 7]})
    with open("plain.npz", "wb") as file:
        np.save(file, [5, 7])


@pytest.mark.parametrize(
    "arguments",
    [
        "one.npz [1,2]",
        "plain.npz [1,2]",
        "both.npz",
        "both.npz:a both.npz:b.npy",
        "b=both.npz:b a=one.npz",
        "one.npz l,r=1.NPZ.npz:in:0/a=b",
    ],
)
def test_arrays_of_archives(gradloom, archives, arguments):
    assert gradloom(f"run sub {arguments}").out.endswith("[4 5]\n")


def test_an_archive_gives_lists_attributes_and_cotangents(gradloom, archives):
    assert gradloom("run concat both.npz:a,both.npz:b").out.endswith("[5 7 1 2]\n")
    assert gradloom("run sub both.npz b=[0,1]").out.endswith("[5 6]\n")
    np.savez("sum.npz", **{"x": np.ones((2, 1)), "axis": 1, "y.grad": [3.0, 4.0]})
    assert gradloom("run sum sum.npz --grad -o out.npz").status == 0
    assert gradloom("run neg out.npz:x.grad").out.endswith("[[-3.]\n [-4.]]\n")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("neg both.npz", "both.npz holds b, a. Choose one as in both.npz:b."),
        ("neg x=both.npz", "more than one array"),
        ("neg both.npz:z", "there is no array both.npz:z\nboth.npz holds b, a."),
        ("neg bot.npz:a", "there is no file bot.npz\nDid you mean `both.npz`?"),
        ("neg plain.npz:a", "is no .npz archive"),
        ("sub both.npz folder/../both.npz", "given twice, as both.npz:b and"),
        ("sub both.npz both.npz", "are given twice\nboth.npz holds b, a. Choose one"),
        ("neg both.npz:a -o both.npz", "it is one of the inputs"),
        ("sub both.npz -o both.npz", "it is one of the inputs"),
    ],
)
def test_mistakes_with_archives(refusal, archives, arguments, words):
    os.mkdir("folder")
    assert words in refusal(f"run {arguments}")


def test_an_archive_is_never_unpickled(gradloom, refusal):
    np.savez("x.npz", bad=np.array([MakesAFolder()]), good=[1])
    assert "x.npz:bad holds pickled Python objects" in refusal("run neg x.npz:bad")
    assert gradloom("run neg x.npz:good").out.endswith("[-1]\n")
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_archive_is_refused_or_still_right(tmp_path, save):
    path, x = tmp_path / "x.npz", np.asfortranarray(np.arange(6.0).reshape(2, 3))
    save(path, x=x)
    whole, refused = path.read_bytes(), 0
    for at, byte in enumerate(whole):
        for rest in [b"", bytes([byte ^ 0xFF]) + whole[at + 1 :]]:
            path.write_bytes(whole[:at] + rest)
            try:
                np.testing.assert_array_equal(read_array(path), x, strict=True)
            except Error:
                refused += 1
    assert refused > len(whole)


@pytest.mark.parametrize(
    ("start", "method", "words"),
    [
        (None, zipfile.ZIP_DEFLATED, "should have 8"),
        (npy.magic(2, 0) + b"\xff" * 4, zipfile.ZIP_DEFLATED, "damaged header"),
        (None, zipfile.ZIP_BZIP2, "compressed as NumPy does not"),
    ],
)
def test_what_would_unpack_to_more_than_its_array(tmp_path, start, method, words):
    np.save(content := io.BytesIO(), [1.0])
    with zipfile.ZipFile(tmp_path / "x.npz", "w", method) as archive:
        archive.writestr("x.npy", (start or content.getvalue()) + bytes(1 << 22))
    tracemalloc.start()
    try:
        with pytest.raises(Error, match=words):
            read_array(Member(tmp_path / "x.npz", "x"))
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("file", "word"),
    [
        ("lr=0.1.npy", "lr=0.1.npy"),
        ("x=1.npy", "x=1.npy"),
        ("-x.npy", "-x.npy"),
        ("lr=1.npz", "lr=1.npz:arr_0"),
    ],
)
def test_a_file_whose_name_reads_as_something_else(gradloom, refusal, file, word):
    (np.save if file.endswith(".npy") else np.savez)(file, [1, 2])
    assert f"write .{os.sep}{file}" in refusal(f"run neg {word}")
    assert gradloom(f"run neg ./{word}").out.endswith("[-1 -2]\n")
