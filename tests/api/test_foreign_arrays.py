import array

import numpy as np
import pytest

import gradloom as gl
from gradloom._values.arrays import as_argument

X = np.float32([[-1, 2], [3, -4]])


class DLPack:
    def __init__(self, values, device=(1, 0)):
        self.values, self.device = values, device

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device


class Interface:
    def __init__(self, values):
        self.values, self.__array_interface__ = values, values.__array_interface__


class Method:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


class CudaInterface:
    __cuda_array_interface__ = None


@pytest.mark.parametrize("wrap", [DLPack, Interface, Method, memoryview])
def test_each_protocol_is_read_in_place(wrap):
    assert np.shares_memory(as_argument("x", wrap(X)), X)
    assert gl.ops.abs(wrap(X)).tolist() == [[1, 2], [3, 4]]
    assert gl.jit(lambda x: -x)(wrap(X.T)).tolist() == [[1, -3], [-2, 4]]


def test_the_standard_array():
    assert gl.ops.abs(array.array("d", [-1.5])).tolist() == [1.5]


@pytest.mark.parametrize("value", [DLPack(X, device=(2, 0)), CudaInterface()])
def test_an_array_on_a_gpu_is_refused(value):
    with pytest.raises(gl.Error, match=r"abs: `x` is on a GPU.*\nMove it first"):
        gl.ops.abs(value)


def test_an_unsupported_type_is_named():
    with pytest.raises(gl.Error, match=r"`x` has the type complex64. Convert it"):
        gl.ops.abs(DLPack(X.astype(np.complex64)))
