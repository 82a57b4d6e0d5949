"""Code is reused for values that are the same, and never for those that are only equal."""

import datetime
import enum
import functools
import math
import threading
from collections import OrderedDict, defaultdict, namedtuple
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePosixPath

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gradloom as gl
from gradloom._values.keys import key_of

X = np.arange(3, dtype=np.int32)
Point, Size = namedtuple("Point", "a b"), namedtuple("Size", "a b")
Level, Rank = enum.IntEnum("Level", "LOW"), enum.IntEnum("Rank", "LOW")
TABLE, LOCK = np.zeros(1 << 16), threading.Lock()


@dataclass(frozen=True)
class Config:
    k: object
    note: object = field(default=None, compare=False)

    @functools.cached_property
    def doubled(self):
        return 2 * self.k

    def scale(self, x):
        return x * self.k


@dataclass(frozen=True, slots=True)
class Slotted:
    k: object


class Lenient:
    def __init__(self, k):
        self.k = k

    def __eq__(self, other):
        return isinstance(other, Lenient)

    def __hash__(self):
        return 0


class Uncopyable(Lenient):
    def __reduce_ex__(self, protocol):
        raise NotImplementedError


class Caseless(str):
    def __eq__(self, other):
        return self.lower() == other.lower()

    def __hash__(self):
        return hash(self.lower())


def cycle(k):
    parent = Config(1, [k])
    parent.note.append(Config(2, parent))
    return parent


def noon(hours):
    zone = datetime.timezone(datetime.timedelta(hours=hours))
    return datetime.datetime(2000, 1, 1, 12 + hours, tzinfo=zone)


# Each makes new objects, no two of which are the same.
ALIKE = {
    "numbers": lambda: [1, 1.0, True, 1 + 0j, Fraction(1), Decimal(1), Decimal("1.0")],
    "zeros": lambda: [0.0, -0.0, 0j, complex(0, -0.0), Decimal(0), Decimal("-0")],
    "nan": lambda: [float("nan"), -float("nan"), np.float32("nan")],
    "numpy": lambda: [np.int32(0), np.int64(0), np.float32(0), np.float32(-0.0), np.False_, 0],
    "units": lambda: [np.timedelta64(1, "m"), np.timedelta64(60, "s"), noon(0), noon(1)],
    "types": lambda: [np.dtype("float32"), "float32", np.float32, np.dtype("f4", metadata={1: 2})],
    "enums": lambda: [Level.LOW, Rank.LOW, 1],
    "tuples": lambda: [Point(1, 2), Size(1, 2), (1, 2), [1, 2], Point(1.0, 2)],
    "ranges": lambda: [range(0), range(2, 2), range(0, 3, 2), range(0, 4, 2)],
    "sets": lambda: [frozenset({2}), frozenset({2.0}), frozenset({(2,)}), frozenset({(2.0,)})],
    "dicts": lambda: [{1: 2}, {1.0: 2}, OrderedDict({1: 2}), defaultdict(int), defaultdict(float)],
    "text": lambda: [Caseless("a"), Caseless("A"), "a", PurePosixPath("a")],
    "dataclasses": lambda: [Config(4), Config(4.0), Slotted(4), Slotted(4.0), Config(math.nan)],
    "uncompared": lambda: [Config(4, note) for note in [None, 1, [1], [1.0], {1}, {"a": 1}, LOCK]],
    "arrays": lambda: [Config(4, a) for a in [np.zeros(2), np.ones(2), np.zeros((1, 2)), TABLE]],
    "objects": lambda: [Config(4, np.array([k], object)) for k in [1000, 1000.0]],
    "own equality": lambda: [Lenient(1), Lenient(2), Lenient(Lenient(2))],
    "nested": lambda: [[{"a": Config((frozenset({Slotted(k)}),))}] for k in [0, 0.0, -0.0]],
    "cycles": lambda: [cycle(1), cycle(1.0)],
}


@pytest.mark.parametrize("make", ALIKE.values(), ids=ALIKE)
def test_only_the_same_values_share_a_key(make):
    places = {key_of(value): place for place, value in enumerate(make())}
    assert [places[key_of(value)] for value in make()] == list(range(len(make())))


def test_what_cannot_be_read_counts_by_identity():
    for make in [lambda: Uncopyable(1), lambda: Config(1, TABLE.copy())]:
        one, other = make(), make()
        assert key_of(one) == key_of(one) != key_of(other)


@pytest.mark.parametrize(
    "wrap, unwrap",
    [
        (Config, lambda c: c.doubled // 2),
        (lambda k: Config(0, k), lambda c: c.note),
        (lambda k: frozenset({k}), min),
        (Lenient, lambda c: c.k),
    ],
)
def test_a_static_argument_gets_its_own_code(wrap, unwrap, compilations):
    f = gl.jit(lambda x, c: x * unwrap(c), static_argnums=1)
    values = [wrap(4), wrap(4.0)]
    for integer, real in [values, values, (wrap(4), wrap(4.0))]:
        assert_array_equal(f(X, integer), 4 * X, strict=True)
        assert_array_equal(f(X, real), np.float32([0, 4, 8]), strict=True)
    assert len(compilations) == 2


def test_the_keys_of_a_traced_dict(compilations):
    f = gl.jit(lambda d: {key: x * key for key, x in d[0].items()})
    for key, dtype in [(1, np.int32), (1.0, np.float32), (True, np.int32)] * 2:
        ((returned, y),) = f([{key: X}]).items()
        assert type(returned) is type(key)
        assert_array_equal(y, X.astype(dtype), strict=True)
    assert len(compilations) == 3


def test_functions_as_static_arguments(compilations):
    f, config = gl.jit(lambda x, g: g(x), static_argnums=1), Config(4)
    partials = [functools.partial(Config.scale, Config(k)) for k in [4, 4.0]]
    for _ in range(2):
        assert [f(X, g).dtype for g in [config.scale, *partials]] == ["int32", "int32", "float32"]
    assert len(compilations) == 3


def test_a_change_to_a_value_with_its_own_equality_is_seen():
    f, value = gl.jit(lambda x, c: x * c.k, static_argnums=1), Lenient(2)
    for value.k in [2, 3, 2]:
        assert_array_equal(f(X, value), X * value.k)


def test_a_value_that_hashes_by_identity_is_read_once():
    f, value = gl.jit(lambda x, c: x * c.k, static_argnums=1), type("Plain", (), {})()
    for value.k in [2, 3]:
        assert_array_equal(f(X, value), X * 2)


def test_attributes_of_an_op():
    op = gl.loads("op scale(x: T[...], by) -> y:\n    y = x * by[0]").scale
    x = np.float32([1])
    for zero in [0.0, -0.0, np.float32(0), np.float32(-0.0)] * 2:
        assert np.signbit(op(x, [zero])) == np.signbit(op(x=x, by=(zero,))) == np.signbit(zero)


def test_keywords_that_first_had_the_same_array():
    op = gl.loads("op minus(a: T[N], b: T[N]) -> y:\n    y = a - b").minus
    assert_array_equal(op(b=X, a=X), 0 * X)
    assert_array_equal(op(b=X, a=3 * X), 2 * X)
