"""`& | ^ ~ << >>` and `math.bit_cast`, held to NumPy on every kind of operand."""

import numpy as np
import pytest
from language.support import assert_same, f32, gradient, i32, normal, op, refusal, underlined

import gradloom as gl

FORMS = ["a & b", "a | b", "a ^ b", "a << b", "a >> b", "~a + b"]
ALL_FORMS = f"p, q, r, s, t, u = {', '.join(FORMS)}"
OUTPUTS = "p, q, r, s, t, u"


def numpys(a, b):
    return [np.asarray(eval(form, {"a": a, "b": b})) for form in FORMS]


def assert_all_same(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        assert_same(result, wanted)


def edges(dtype):
    limits = np.iinfo(dtype)
    return np.array([0, 1, 2, 5, 31, 32, 33, 63, 64, -1, -6, -64, limits.min, limits.max], dtype)


@pytest.mark.parametrize("types", [("i4", "i4"), ("i8", "i8"), ("i4", "i8"), ("?", "i4")])
def test_tensors(types):
    f = op(f"op f(a: A[...], b: B[...]) -> {OUTPUTS}:\n  {ALL_FORMS}")
    a, b = (np.array([False, True]) if dtype == "?" else edges(dtype) for dtype in types)
    assert_all_same(f(a[:, None], b), numpys(a[:, None], b))


def test_two_bools_give_a_bool_but_shift_as_integers():
    f = op(f"op f(a: T[...], b: T[...]) -> {OUTPUTS}:\n  {ALL_FORMS.replace('~a + b', '~a')}")
    a, b = np.array([[False], [True]]), np.array([False, True])
    assert_all_same(f(a, b), [a & b, a | b, a ^ b, a << b.astype("i4"), a >> b.astype("i4"), ~a])


def test_compile_time_numbers_have_64_bits_and_stay_numbers():
    f = op(f"""
        op f(x: T[], a, b, expected) -> y:
            require [{", ".join(FORMS)}] == expected, "{{a}} and {{b}}"
            require is_int(a & b) and is_int(True | 2) and True << 2 == 4, "integers"
            require (True & False) is False and (True ^ False) is True and ~True is False, "bools"
            y = x
    """)
    for a in edges("i8")[[0, 3, 10, 12, 13]]:
        for b in edges("i8")[[1, 7, 8, 9]]:
            with np.errstate(over="ignore"):
                f.lower(f32(0)[0], int(a), int(b), [y.item() for y in numpys(a, b)]).text("graph")


def test_a_weak_operand_takes_the_width_of_the_tensor_but_a_count_does_not_wrap():
    f = op("op f(x: T[N]) -> a, b, c:\n  a, b, c = x & 0xFFFF0000, x << 2 ** 32, x >> 2 ** 32 + 1")
    x = i32(-1, 0x12345678)
    assert_all_same(f(x), [i32(-65536, 0x12340000), i32(0, 0), i32(-1, 0)])


@pytest.mark.parametrize("b", ["0", "1", "7", "12", "5", "-8", "-1", "-3", "62", "j - 2"])
def test_indices(b):
    lines = [f"  {y}[i in 40, j in 5] = forms(i - 19, {b})[{k}]" for k, y in enumerate("pqrstu")]
    f = op("\n".join([
        f"def forms(a, b):\n  return [cast(y, i64) for y in [{', '.join(FORMS)}]]",
        f"op f() -> {OUTPUTS}:", *lines,
    ]))  # fmt: skip
    i, j = np.indices((40, 5))
    assert_all_same(f(), numpys(i - 19, eval(b, {"j": j})))


@pytest.mark.parametrize(
    ("subscript", "size"),
    [
        ("i >> 1", 12),
        ("i & 7", 8),
        ("i << 1", 47),
        ("i ^ 1", 24),
        ("i ^ 4", 24),
        ("i | 3", 24),
        ("i & ~7", 17),
        ("24 + ~i", 24),
        ("i ^ (i >> 1)", 32),
        ("w[i] & 15", 16),
        ("(w[i] & 0xF0) // 16", 16),
        ("(w[i] >> 28) + 8", 16),
        ("(w[i] & 3) << 2 | (w[i] >> 8) & 3", 16),
    ],
)
def test_reads_are_proven_in_range(subscript, size):
    f = op(f"op f(x: T[N], w: i32[24]) -> y:\n  y[i in 24] = x[{subscript}]")
    x, i = normal(size), np.arange(24)
    w = np.random.default_rng(0).integers(-1 << 31, 1 << 31, 24, np.int32)
    places = eval(subscript, {"i": i, "w": w})
    assert_same(f(x, w), x[places])
    assert "check" not in f.lower(x, w).text("graph")
    assert_same(gradient(f, x, w), np.bincount(places, minlength=size).astype(float))


def test_a_read_that_may_be_outside_is_still_caught():
    assert "may be outside" in refusal("op f(x: T[N]) -> y:\n  y[i in N] = x[i ^ 1]", normal(5))
    source = "op f(x: T[N], w: i32[M]) -> y:\n  y[i] = x[w[i] & 15]"
    assert "index 15 is out of range" in refusal(source, normal(15), i32(3, -1))


def test_a_guard_on_a_subscript_that_is_not_linear_is_checked_at_run_time():
    source = "op f(x: T[N]) -> y:\n  y[i in N, j in N] = x[i ^ j] if i ^ j {} N else 0"
    x, (i, j) = normal(5), np.indices((5, 5))
    assert_same(op(source.format("<"))(x), np.pad(x, (0, 3))[i ^ j])
    assert "index 5 is out of range" in refusal(source.format("<="), x)


def test_packs():
    f = op("op f(x: T[*S]) -> y:\n  y[*i in [n << 1 for n in S]] = x[*(i >> 1)] + x[*(~i & 1)]")
    x, (i, j) = normal(2, 3), np.indices((4, 6))
    assert_same(f(x), x[i >> 1, j >> 1] + x[~i & 1, ~j & 1])


def test_a_size_that_varies_stays_a_size():
    f = op("op f(x: T[N]) -> y:\n  y[i in (N & ~1) >> 1] = x[i << 1 | 1] + (N ^ 5)")
    compiled = f.lower(gl.Spec((gl.Dim("n", max=40),), "float64")).compile()
    for n in (1, 6, 37):
        assert_same(compiled(normal(n)), normal(n)[1::2] + (n ^ 5))


def test_a_recurrence_finds_its_type():
    f = op("op f(x: i32[N]) -> h:\n  h[t] = ~(h[t - 1] ?? 0) << 3 ^ x[t]")
    x, expected = np.arange(20, dtype=np.int32) * 77, [np.int32(0)]
    for value in x:
        expected.append(~expected[-1] << 3 ^ value)
    assert_same(f(x), i32(*expected[1:]))


def test_the_graph_prints_as_it_was_written():
    text = "(a[i] | b[i]) & ~a[i] ^ a[i] << (b[i] & 3) + 1 >> 2"
    f = op(f"op f(a: i32[N], b: i32[N]) -> y:\n  y[i] = math.bit_cast({text}, f32)")
    assert f"y[i] = bit_cast({text}, f32)" in f.lower(i32(1, 2), i32(3, 4)).text("graph")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("x & 1", "`&` takes integers, got a tensor f32[1] and 1"),
        ("1 << 0.5", "`<<` takes integers, got 1 and 0.5"),
        ("~x", "`~` takes integers, got a tensor f32[1]"),
        ("x ^ 2", "For a power, write `**`."),
        ("[1] | [2]", "`|` does not apply to [1] and [2]"),
        ("~None", "`~` does not apply to None"),
        ("math.bit_cast(x, i64)", "cannot read a tensor f32[1] as i64"),
        ("math.bit_cast(x > 0, i32)", "cannot read a tensor bool[1] as i32"),
        ("math.bit_cast(1, bool)", "cannot read 1 as bool"),
    ],
)
def test_refusals(text, problem):
    message = refusal(f"op f(x: T[N]) -> y:\n  y = {text}", f32(1))
    assert problem in message
    assert underlined(message) == text


@pytest.mark.parametrize(("floats", "integers"), [("float32", "int32"), ("float64", "int64")])
def test_bit_cast_keeps_every_bit(floats, integers):
    f = op("op f(x: T[...], to) -> y:\n  y = math.bit_cast(x, to)")
    infinity = np.array([np.inf, -np.inf], floats).view(integers)
    nans = infinity + 5  # signalling ones
    bits = np.concatenate(
        [edges(integers), infinity, nans, normal(19).astype(floats).view(integers)]
    )
    assert_same(f(bits, floats).view(integers), bits)
    assert_same(f(bits.view(floats), integers), bits)
    assert_same(f(bits.view(floats), floats).view(integers), bits)


def test_bit_cast_of_numbers():
    f = op("""
        op f() -> one, wide, least, payload:
            one, wide = math.bit_cast(1.0, i32), math.bit_cast(-0.0, i64)
            least, payload = math.bit_cast(1, f32), math.bit_cast(0xFF800005, f32)
    """)
    one, wide, least, payload = f()
    assert (one, wide) == (0x3F800000, -1 << 63)
    assert (least.view("u4"), payload.view("u4")) == (1, 0xFF800005)


def test_no_gradient_flows_through_bit_cast():
    f = op("""
        op f(x: f32[N]) -> y:
            sign = math.bit_cast(math.bit_cast(x, i32) & 0x80000000 | 0x3F800000, f32)
            y = x * sign
    """)
    x = f32(-2, 0.5, 3)
    assert_same(gradient(f, x), np.sign(x))
    assert_same(gl.jvp(f, [x], [x])[1], np.abs(x))
    gl.check_grads(f, [x], order=2)
    same = op("op f(x: T[N]) -> y:\n  y = math.bit_cast(x, T)")
    assert_same(gradient(same, x), np.zeros_like(x))


def test_bit_cast_in_a_recurrence():
    f = op("""
        op f(x: f32[]) -> y:
            y[t in 9] = x if t == 0 else math.bit_cast(math.bit_cast(y[t - 1], i32) + 1, f32)
    """)
    assert_same(f(np.float32(1)), 1 + np.arange(9, dtype="f4") * np.finfo("f4").eps)


def test_a_guard_counts_even_if_the_ranges_fold_its_subscript():
    at = "((i ^ 5) & 1) // 4"
    source = f"op f(x: T[N]) -> y:\n  y[i in 3] = x[{at}] if 0 <= {at} < N else 2"
    assert_same(op(source)(np.zeros(0, np.float32)), np.float32([2, 2, 2]))
