"""Resize and Upsample, one axis at a time.

The position that a pixel comes from is kept as a fraction, so that ties are exact and the compiler
sees which pixels are read.
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gradloom._models.loom_file import LoomFile
from gradloom._models.onnx.table import op
from gradloom._models.shapes import Tensor
from gradloom.dsl.diagnostics import Error

loom = LoomFile("onnx/resize.loom")

_HALF = Fraction(1, 2)


class _Ruler(NamedTuple):
    """Pixel `i` comes from `(i * slope + shift) / unit`."""

    slope: int
    shift: int
    unit: int

    @classmethod
    def of(cls, slope: Fraction, shift: Fraction) -> _Ruler:
        unit = math.lcm(slope.denominator, shift.denominator)
        return cls(int(slope * unit), int(shift * unit), unit)

    def rounding(self, mode: str) -> _Ruler:
        """One whose positions, rounded down, are these rounded by `mode`. It is in lowest terms."""
        nudges = {
            "floor": 0,
            "ceil": self.unit - 1,
            "round_prefer_floor": (self.unit - 1) // 2,
            "round_prefer_ceil": self.unit // 2,
        }
        if mode not in nudges:
            raise Error(f"there is no nearest_mode {mode!r}")
        common = math.gcd(self.slope, self.unit)
        return _Ruler(*(n // common for n in (self.slope, self.shift + nudges[mode], self.unit)))


def _fraction(number: float) -> Fraction:
    """What the file's float32 stands for: 3/5 for 0.60000002."""
    return Fraction(number).limit_denominator(100_000)


def _ruler(mode: str, old: int, new: int, scale: Fraction, start: float, end: float) -> _Ruler:
    slope, zero = 1 / scale, Fraction(0)
    centred = slope / 2 - _HALF
    match mode:
        case "asymmetric":
            return _Ruler.of(slope, zero)
        case "align_corners" | "pytorch_half_pixel" if new == 1:
            return _Ruler.of(zero, zero)
        case "align_corners":
            return _Ruler.of(Fraction(old - 1, new - 1), zero)
        case "half_pixel" | "pytorch_half_pixel":
            return _Ruler.of(slope, centred)
        case "half_pixel_symmetric":
            return _Ruler.of(slope, centred + (old - new * slope) / 2)
        case "tf_half_pixel_for_nn":
            return _Ruler.of(slope, slope / 2)
        case "tf_crop_and_resize":
            first, last = (_fraction(edge) * (old - 1) for edge in (start, end))
            if new == 1:
                return _Ruler.of(zero, (first + last) / 2)
            return _Ruler.of((last - first) / (new - 1), first)
    raise Error(f"there is no coordinate_transformation_mode {mode!r}")


def _sizes_and_scales(
    old: list[int], scales: list[float] | None, sizes: list[int] | None, policy: str
) -> list[tuple[int, Fraction]]:
    given = scales or sizes or []
    if (scales and sizes) or len(given) != len(old) or min(given) <= 0:
        raise Error(f"it needs either scales or sizes: {len(old)} positive numbers")
    if scales:
        return [(int(np.float32(n) * np.float32(s)), _fraction(s)) for n, s in zip(old, scales)]
    ratios = [Fraction(int(new), n) for n, new in zip(old, given)]
    if policy != "stretch":
        ratios = [{"not_larger": min, "not_smaller": max}[policy](ratios)] * len(old)
    return [(int(n * ratio + _HALF), ratio) for n, ratio in zip(old, ratios)]


@op("Resize", since=11, static=["roi", "scales", "sizes"])
def resize(
    x: Tensor,
    roi: list[float] | None = None,
    scales: list[float] | None = None,
    sizes: list[int] | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    axes: list[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
) -> Tensor:
    if mode not in ("nearest", "linear", "cubic") or (mode != "nearest" and x.dtype.kind != "f"):
        raise Error(f"the mode {mode!r} is not supported for {x.dtype}")
    axes = [range(x.ndim)[axis] for axis in axes or range(x.ndim)]
    is_crop = coordinate_transformation_mode == "tf_crop_and_resize"
    roi = roi if roi and is_crop else [0.0] * len(axes) + [1.0] * len(axes)
    targets = _sizes_and_scales([x.shape[k] for k in axes], scales, sizes, keep_aspect_ratio_policy)
    plans = zip(axes, targets, roi[: len(axes)], roi[len(axes) :], strict=True)
    # The last axis is the hardest to vectorise, so it goes first, before the others have grown.
    for axis, (new, scale), start, end in sorted(plans, reverse=True):
        old = x.shape[axis]
        if new == old and scale == 1 and not is_crop:
            continue
        ruler = _ruler(coordinate_transformation_mode, old, new, scale, start, end)
        stretch = min(float(scale), 1.0) if antialias else 1.0
        if mode == "nearest":
            x = loom.copy_nearest(x, axis, new, list(ruler.rounding(nearest_mode)))
        elif mode == "linear" and stretch == 1:
            x = loom.mix_neighbours(x, axis, new, list(ruler))
        else:
            cubic = cubic_coeff_a if mode == "cubic" else None
            x = loom.resample(x, axis, new, list(ruler), stretch, cubic, bool(exclude_outside))
        if is_crop:
            x = loom.extrapolate(x, axis, old, list(ruler), extrapolation_value)
    return x


@op("Upsample", since=7, static=["scales"])
@op("Resize", since=10, until=11, static=["scales"])
def upsample(x: Tensor, scales: list[float], *, mode: str = "nearest") -> Tensor:
    """These name no rounding. As in ONNX Runtime, an axis that shrinks rounds up."""
    if len(scales) != x.ndim:
        raise Error(f"it needs {x.ndim} scales, but has {len(scales)}")
    for axis, scale in reversed(list(enumerate(scales))):
        x = resize(
            x,
            scales=[scale],
            axes=[axis],
            mode=mode,
            coordinate_transformation_mode="asymmetric",
            nearest_mode="ceil" if scale < 1 else "floor",
        )
    return x
