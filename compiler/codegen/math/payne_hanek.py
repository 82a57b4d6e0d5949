"""Reduces arguments of any size modulo pi / 2, by Payne and Hanek's method.

In x * 2 / pi, the leading bits of 2 / pi add only whole turns, and the trailing ones vanish.
What matters is the mantissa of x times a window of 192 bits, placed by the exponent of x.
"""

from __future__ import annotations

from functools import cache, reduce
from operator import add

from gradloom.compiler.codegen.builder import I32, PTR, Definition, Type, Value, constant
from gradloom.compiler.codegen.math.constants import HALF_PI, TWO_OVER_PI
from gradloom.compiler.codegen.math.control_flow import DoWhile
from gradloom.compiler.codegen.math.double_word import ordered_sum, product
from gradloom.compiler.codegen.math.formula import Function, Integer, Real, mul_add
from gradloom.compiler.target import Target

_WINDOW = 192
_POINT = _WINDOW - 2  # Two bits count the quadrant, and the rest are the fraction.
_LIMB = 32  # A product of wider limbs would call a run-time library on wasm32.
_TABLE = "two_over_pi"
_TABLE_BYTES = 160  # Leading zeros let the window start before the point.


def reduce_large(x: Real) -> tuple[Integer, Real]:
    """The quadrant and the remainder of x, in the lanes that hold 1 or more. Calls out of line."""
    function, type = x.function, x.value.type
    integers = type.of(x.format.integer)
    pair = function.call_defined(_define(type, x.target), _pair(integers, type), x.value)
    quadrant = function.let(integers, f"extractvalue {pair}, 0")
    return Integer(function, quadrant), x.like(function.let(type, f"extractvalue {pair}, 1"))


def _pair(first: Type, second: Type) -> Type:
    return Type(f"{{{first}, {second}}}")


@cache
def _define(type: Type, target: Target) -> Definition:
    function = Function(f"payne_hanek.{type.suffix}", type, target)
    x = function.operand("x")
    quadrant, remainder = _reduce_scalar(x) if type.lanes == 1 else _reduce_each_lane(x)
    pair = _pair(quadrant.type, type)
    half_full = function.let(pair, f"insertvalue {pair} poison, {quadrant}, 0")
    full = function.let(pair, f"insertvalue {half_full}, {remainder}, 1")
    function.declarations[_TABLE] = _table()
    return function.finish(full, "noinline nounwind memory(none)")


def _table() -> str:
    escapes = int(TWO_OVER_PI, 16).to_bytes(_TABLE_BYTES, "little").hex("\\")
    return f'@{_TABLE} = internal constant [{_TABLE_BYTES} x i8] c"\\{escapes}"'


def _reduce_each_lane(x: Real) -> tuple[Value, Value]:
    function, type = x.function, x.value.type
    loop = DoWhile(function, constant(I32, 0), x.bits().value, x.value)
    lane, quadrants, remainders = loop.state
    element = function.let(Type(type.element), f"extractelement {x.value}, {lane}")
    quadrant, remainder = _reduce_scalar(x.like(element))
    quadrants = function.let(quadrants.type, f"insertelement {quadrants}, {quadrant}, {lane}")
    remainders = function.let(type, f"insertelement {remainders}, {remainder}, {lane}")
    following = Integer(function, lane) + 1
    loop.repeat_if((following < type.lanes).value, following.value, quadrants, remainders)
    return quadrants, remainders


def _reduce_scalar(x: Real) -> tuple[Value, Value]:
    if x.format.width == 32:
        convert = x.function.convert
        quadrant, remainder = _reduce_double(x.like(convert("fpext", x.value, "double")))
        return convert("trunc", quadrant, "i32"), convert("fptrunc", remainder, "float")
    return _reduce_double(x)


def _reduce_double(x: Real) -> tuple[Value, Value]:
    turns = _quarter_turns(x.at_least(1))
    quadrant = ((turns + (1 << (_POINT - 1))) >> _POINT).convert("trunc", "i64")
    high, low = _signed_fraction(turns << 2)
    half_pi, half_pi_low, _ = x.pick(HALF_PI)
    remainder, error = product(high, x.like(half_pi))
    remainder += mul_add(high, half_pi_low, mul_add(low, half_pi, error))
    return quadrant.value, (remainder + (x - x)).value  # Infinity has no remainder: NaN.


def _quarter_turns(x: Real) -> Integer:
    """x * 2 / pi modulo 4, in fixed point."""
    format, bits = x.format, x.bits()
    exponent = ((bits & format.exponent_mask) >> format.fraction_bits) - format.bias
    # The window starts at a whole byte, and shifting the mantissa makes up the difference.
    first_bit = bits.like(4 * len(TWO_OVER_PI) + format.fraction_bits - _POINT) - exponent
    first_byte = (first_bit + 7) >> 3
    mantissa = (bits & format.fraction_mask) | (1 << format.fraction_bits)
    mantissa <<= (first_byte << 3) - first_bit

    count = _WINDOW // _LIMB
    window = [_load_limb(first_byte + i * _LIMB // 8) for i in range(count)]
    partial_products = (
        (limb * window[j]).convert("zext", f"i{_WINDOW}") << (_LIMB * (i + j))
        for i, limb in enumerate([mantissa & ((1 << _LIMB) - 1), mantissa >> _LIMB])
        for j in range(count - i)
    )
    return reduce(add, partial_products)


def _load_limb(offset: Integer) -> Integer:
    function = offset.function
    address = function.let(PTR, f"getelementptr i8, ptr @{_TABLE}, {offset.value}")
    limb = function.let(I32, f"load i32, {address}, align 1")
    return Integer(function, limb).convert("zext", "i64")


def _signed_fraction(fixed: Integer) -> tuple[Real, Real]:
    """A fraction from -1/2 to 1/2 as a double word. As many as 61 of its leading bits cancel."""
    function, digits = fixed.function, 53

    def piece(number: int) -> Real:
        whole = (fixed >> (_WINDOW - digits * number)).convert("trunc", f"i{digits}")
        extended = whole.convert("sext" if number == 1 else "zext", "i64")
        real = Real(function, function.convert("sitofp", extended.value, "double"))
        return real * 2.0 ** (-digits * number)

    high, low = ordered_sum(piece(1), piece(2))
    return high, low + piece(3)
