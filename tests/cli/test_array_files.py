"""Damaged `.npy` files, and those that would run code."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.lib import format as npy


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
