import gc
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import BuiltinFunctionType

import numpy as np
import pytest
from runtime_programs import F32, I64, CheckFailed, argument, build, copy, entry, nothing

from gradloom.dsl.diagnostics import Error
from gradloom.runtime.executable import Slot

MATRIX = np.arange(6, dtype=F32).reshape(2, 3)
FLOAT, INT, BOOL = (Slot((), np.dtype(kind), is_number=True) for kind in ("f8", "i8", "?"))


class Subclass(np.ndarray):
    pass


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (1,), (2, 3), (300,), (70, 1000)])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "i8", "?"])
def test_arrays_go_in_and_come_out(shape, dtype):
    x = np.array(np.random.default_rng(0).integers(0, 100, shape), dtype)
    call = copy(Slot(shape, x.dtype))
    assert type(call) is BuiltinFunctionType
    assert type(call(x)) is np.ndarray
    np.testing.assert_array_equal(call(x), x, strict=True)


MISMATCHES = {
    "too few": [],
    "too many": [MATRIX, MATRIX],
    "shape": [MATRIX.reshape(3, 2)],
    "last size": [np.zeros((2, 4), F32)],
    "rank": [MATRIX.reshape(2, 3, 1)],
    "dtype": [MATRIX.astype("f8")],
    "dtype of equal size": [MATRIX.astype("i4")],
    "objects": [MATRIX.astype(object)],
    "records": [MATRIX.view([("field", F32)])],
    "byte order": [MATRIX.astype(F32.newbyteorder())],
    "column-major": [np.asfortranarray(MATRIX)],
    "reversed": [MATRIX[::-1]],
    "broadcast": [np.broadcast_to(MATRIX[0], (2, 3))],
    "unaligned": [np.zeros(25, np.uint8)[1:].view(F32).reshape(2, 3)],
    "subclass": [MATRIX.view(Subclass)],
    "list": [MATRIX.tolist()],
    "number": [1.0],
    "none": [None],
}


@pytest.mark.parametrize("arguments", MISMATCHES.values(), ids=MISMATCHES)
def test_a_mismatch_returns_none(arguments):
    assert copy(Slot((2, 3), F32))(*arguments) is None


def test_read_only_arrays_and_equivalent_dtypes_match():
    call = copy(Slot((3,), I64))
    x = np.arange(3)
    for same in (np.frombuffer(x.tobytes(), I64), x.astype("q"), pickle.loads(pickle.dumps(x))):
        np.testing.assert_array_equal(call(same), x)


@pytest.mark.parametrize(
    ("slot", "matches", "mismatches"),
    [
        (FLOAT, [0.1, -1.0, float("inf")], [1, True, np.float64(1), np.array(1.0)]),
        (INT, [-1, 2**31 - 1, -(2**31)], [2**31, -(2**31) - 1, 2**64, -(2**64), True, 1.0]),
        (BOOL, [True, False], [1, np.True_]),
    ],
)
def test_python_numbers(slot, matches, mismatches):
    call = copy(slot)
    assert [call(value).item() for value in matches] == matches
    assert all(call(value) is None for value in mismatches)


def test_thousands_of_inputs_constants_and_outputs():
    count = 1500
    ir = entry(f"""
        entry:
          br label %each
        each:
          %i = phi i64 [0, %entry], [%next, %each]
          %j = add i64 %i, {count}
          %k = add i64 %j, {count}
          {argument("x", "%i")} {argument("c", "%j")} {argument("y", "%k")}
          %a = load i64, ptr %x
          %b = load i64, ptr %c
          %sum = add i64 %a, %b
          store i64 %sum, ptr %y
          %next = add i64 %i, 1
          %more = icmp ult i64 %next, {count}
          br i1 %more, label %each, label %done
        done:
          ret i32 0""")
    scalar = Slot((), I64)
    constants = [np.array(1000 * i) for i in range(count)]
    call = build(ir, [scalar, INT] * (count // 2), [scalar] * count, constants=constants)
    del constants
    results = call(*(i if i % 2 else np.array(i) for i in range(count)))
    assert results == tuple(1001 * i for i in range(count))


def test_a_strided_constant_is_copied():
    ir = entry(f"""
        {argument("c", 0)} {argument("y", 1)}
        call void @llvm.memcpy.p0.p0.i64(ptr %y, ptr %c, i64 24, i1 false)
        ret i32 0""")
    np.testing.assert_array_equal(
        build(ir, [], [Slot((3, 2), F32)], constants=[MATRIX.T])(), MATRIX.T
    )


def test_tuples_of_one_and_of_none():
    assert nothing()() == ()
    (result,) = nothing([], [Slot((2,), F32)], returns_tuple=True)()
    assert result.shape == (2,)


@pytest.mark.parametrize("arena_bytes", [0, 64, 1984, 2048, 4096, 1 << 20])
def test_the_workspace_is_aligned(arena_bytes):
    ir = entry(f"{argument('y', 0)}\n store ptr %workspace, ptr %y\n ret i32 0")
    assert build(ir, [], [Slot((), I64)], arena_bytes=arena_bytes)() % 64 == 0


FAILING = entry(f"store i64 {-(2**40)}, ptr %workspace\n ret i32 3")


@pytest.mark.parametrize("arena_bytes", [0, 1 << 16])
def test_a_failed_check_raises(arena_bytes):
    with pytest.raises(CheckFailed) as raised:
        build(FAILING, [], [Slot((5000,), F32)], arena_bytes=arena_bytes)()
    assert raised.value.args == (3, -(2**40))


def test_an_error_in_the_failure_handler_propagates():
    with pytest.raises(KeyError):
        build(FAILING, on_failure=lambda check, value: {}[check])()


@pytest.mark.parametrize("size", [1 << 56, 1 << 64, 1 << 90])
def test_too_much_memory_raises(size):
    huge = Slot((1 << 30, size >> 30), F32)
    for call in (nothing([], [Slot((9,), F32), huge]), nothing(arena_bytes=size)):
        with pytest.raises(MemoryError):
            call()


def test_calls_leave_reference_counts_alone():
    dtype = np.dtype("f4", metadata={"private": True})
    x = np.zeros(3, F32)
    call = nothing([Slot((3,), dtype)], [Slot((3,), dtype), Slot((3000,), dtype)])
    before = sys.getrefcount(x), sys.getrefcount(dtype)
    for _ in range(100):
        call(x), call(x, x)
    assert (sys.getrefcount(x), sys.getrefcount(dtype)) == before


def test_the_builtin_owns_its_code_and_constants():
    constant = np.zeros(3)
    call, watched = nothing(constants=[constant]), weakref.ref(constant)
    del constant
    gc.collect()
    assert call() == () and watched() is not None
    del call
    assert watched() is None


def test_concurrent_calls_have_their_own_workspaces():
    call = copy(Slot((50_000,), I64))

    def holds(value):
        x = np.full(50_000, value)
        return all((call(x) == value).all() for _ in range(200))

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(holds, range(4)))


def test_missing_symbols_raise():
    with pytest.raises(Error, match="nothing defines nowhere"):
        build("declare i32 @nowhere()" + entry("%r = call i32 @nowhere()\n ret i32 %r"))
    with pytest.raises(Error, match="does not define gradloom_entry"):
        build("define void @other() { ret void }")
