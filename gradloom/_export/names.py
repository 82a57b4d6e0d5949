"""Users' names as C identifiers."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable

from gradloom._system.abi import is_system_function
from gradloom.dsl.diagnostics import Error

# Keywords of C and C++, and the lower-case macros and types that a compiler or header may define.
_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
    char32_t class co_await co_return co_yield compl complex concept const const_cast consteval
    constexpr constinit continue decltype default delete do double dynamic_cast else enum errno
    explicit export extern false float for friend goto i386 if imaginary inline int
    linux long mutable namespace new noexcept noreturn not not_eq nullptr operator or or_eq private
    protected public register reinterpret_cast requires restrict return short signed size_t sizeof
    static static_assert static_cast stderr stdin stdout struct switch template this thread_local
    throw true try typedef typeid typename typeof typeof_unqual union unix unsigned using
    virtual void volatile wchar_t while xor xor_eq
"""
_MATH = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 expm1 fabs
    floor fma fmax fmin fmod gamma hypot j0 j1 lgamma log log10 log1p log2 nan pow remainder rint
    round sin sinh sqrt tan tanh tgamma trunc y0 y1
"""
# Those of the C library that a model might be called, and those that LLVM's code may use.
_LIBRARY = """
    abort abs accept bind bzero calloc clock clone close connect div exit fork free index labs link
    main malloc memcpy memmove memory memset open pipe poll posix_memalign printf rand random read
    realloc remove rename select send signal sleep std sync sysconf system time times two_over_pi
    wait write
"""
_NOT_PARAMETERS = frozenset(_KEYWORDS.split()).union(
    f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)
)
_NOT_SYMBOLS = _NOT_PARAMETERS.union(
    _LIBRARY.split(), (name + width for name in _MATH.split() for width in ("", "f", "l"))
)


def require_symbol(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise Error(
            f"cannot export as {name!r}: the last part of the path names a C function\n"
            "Use a letter, then letters, digits and underscores, with no extension: out/my_model."
        )
    if name in _NOT_SYMBOLS or name.startswith(("pthread_", "sched_")) or is_system_function(name):
        raise Error(
            f"cannot export as {name!r}: that name is taken in C or C++\nTry my_{name} instead."
        )


def identifiers(
    names: Iterable[str], noun: str = "tensor", beside: Iterable[str] = ()
) -> list[str]:
    """Distinct even in capitals, as macros spell them, from `workspace` and those `beside` too."""
    chosen, taken = [], {"WORKSPACE", *map(str.upper, beside)}
    for name in names:
        base = "_".join(re.findall(r"[A-Za-z0-9]+", name))
        if not base[:1].isalpha():
            base = f"{noun}_{base}".rstrip("_")
        if base.isupper():  # such as I or NAN, which are macros
            base = base.lower()
        if base in _NOT_PARAMETERS:
            base += f"_{noun}"
        candidates = itertools.chain([base], (f"{base}_{k}" for k in itertools.count(2)))
        chosen.append(next(free for free in candidates if free.upper() not in taken))
        taken.add(chosen[-1].upper())
    return chosen
