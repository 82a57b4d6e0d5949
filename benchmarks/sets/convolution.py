"""The geometry that the rows of depthwise and of dense convolution share."""

from dataclasses import dataclass
from typing import Any

from benchmarks.row import Shape, Tensor, by


@dataclass(frozen=True)
class Convolution:
    """A square `same` convolution, at a size where its padding is equal on both sides."""

    batch: int
    size: int
    channels: int
    taps: int = 3
    stride: int = 1
    dilation: int = 1
    data_format: str = "NHWC"

    def __post_init__(self) -> None:
        assert self.taps % 2 == 1 and (self.size - 1) % self.stride == 0, "uneven padding"

    @property
    def description(self) -> str:
        words = [f"{self.taps}x{self.taps}", by(self.image(self.size))]
        words += [f"stride {self.stride}"] * (self.stride > 1)
        words += [f"dilation {self.dilation}"] * (self.dilation > 1)
        words += [self.data_format] * self.channels_first
        return " ".join(words)

    @property
    def channels_first(self) -> bool:
        return self.data_format == "NCHW"

    @property
    def out_size(self) -> int:
        return (self.size - 1) // self.stride + 1

    @property
    def margin(self) -> int:
        return self.taps // 2 * self.dilation

    def order(self, batch: Any, height: Any, width: Any, channels: Any) -> tuple[Any, ...]:
        """One value for each axis, in this row's layout."""
        if self.channels_first:
            return batch, channels, height, width
        return batch, height, width, channels

    def image(self, size: int) -> Shape:
        return self.order(self.batch, size, size, self.channels)

    def jax_convolution(self, x: Tensor, filter: Tensor, groups: int = 1) -> Tensor:
        from jax import lax

        return lax.conv_general_dilated(
            x,
            filter,
            window_strides=[self.stride] * 2,
            padding="SAME",
            rhs_dilation=[self.dilation] * 2,
            dimension_numbers=(self.data_format, "HWIO", self.data_format),
            feature_group_count=groups,
        )
