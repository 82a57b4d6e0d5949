"""The layout of IEEE 754 numbers."""

from __future__ import annotations


class Format:
    def __init__(self, width: int, fraction_bits: int) -> None:
        self.width = width
        self.integer = f"i{width}"
        self.fraction_bits = fraction_bits
        self.bias = (1 << (width - fraction_bits - 2)) - 1
        self.sign_mask = -1 << (width - 1)
        self.fraction_mask = (1 << fraction_bits) - 1
        self.exponent_mask = ~(self.sign_mask | self.fraction_mask)
        self.epsilon = 2.0**-fraction_bits
        self.smallest_normal = 2.0 ** (1 - self.bias)
        # Adding this to a number rounds it to an integer, and leaves that in the sum's low bits.
        self.rounder = 1.5 / self.epsilon


FORMATS = {"float": Format(32, 23), "double": Format(64, 52)}
