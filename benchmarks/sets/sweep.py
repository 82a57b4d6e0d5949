"""Fresh rows from a seed, so that cliffs show.

Each fixed row is drawn again with other sizes, filters, axes and layouts. One size, drawn last,
brings its bulk to between half and twice the fixed row's, which keeps the two comparable.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import exp, log, prod
from random import Random
from typing import Any

from benchmarks.row import Row
from benchmarks.sets import core, dense, graphs, own
from benchmarks.sets.convolution import Convolution


class Dice(Random):
    def size(self, low: float, high: float) -> int:
        """Log-uniform. Half of the larger sizes are round, as in models, and the rest are not."""
        size = round(exp(self.uniform(log(low), log(high))))
        return 16 * round(size / 16) if size > 24 and self.random() < 0.5 else size

    def about(self, amount: float) -> int:
        return self.size(max(amount / 2, 1), max(amount * 2, 1))

    def side(self, area: float) -> int:
        return max(4, round(self.about(area) ** 0.5))


def softmax(row: core.Softmax, dice: Dice) -> Row:
    length, rank = dice.size(3, 40_000), dice.randint(2, 4)
    shape = [dice.size(2, (prod(row.shape) / length) ** 0.5) for _ in range(rank - 2)]
    shape.append(dice.about(prod(row.shape) / length / prod(shape)))
    axis = dice.choice([rank - 1, dice.randrange(rank)])
    shape.insert(axis, length)
    return core.Softmax(tuple(shape), -1 if axis == rank - 1 else axis)


def convolution(row: Convolution, dice: Dice, taps: int, channels: int, pixels: float) -> Any:
    """`pixels` is the number of output positions that would give the fixed row's work."""
    stride, dilation = dice.choice([(1, 1), (1, 1), (2, 1), (1, 2)])
    batch = dice.size(1, min(32, max(pixels / 49, 1)))
    return replace(
        row,
        batch=batch,
        size=(dice.side(pixels / batch) - 1) * stride + 1,
        channels=channels,
        taps=taps,
        stride=stride,
        dilation=dilation if taps > 1 else 1,
        data_format=dice.choice(["NHWC", "NHWC", "NCHW"]),
    )


def depthwise(row: core.DepthwiseRow, dice: Dice) -> Row:
    channels = dice.size(3, 1024)
    pixels = prod(row.image(row.out_size)) / channels
    return convolution(row, dice, dice.choice([3, 3, 5, 7]), channels, pixels)


def conv2d(row: dense.Conv2d, dice: Dice) -> Row:
    taps, channels, outputs = dice.choice([1, 3, 3, 5]), dice.size(16, 512), dice.size(16, 512)
    pixels = row.multiply_adds() / (3 * taps**2 * channels * outputs)
    return replace(convolution(row, dice, taps, channels, min(pixels, 1e5)), outputs=outputs)


def matmul(row: dense.Matmul, dice: Dice) -> Row:
    rows, columns = (dice.size(max(size / 4, 1), 4 * size) for size in (row.rows, row.columns))
    depth = dice.about(row.multiply_adds() / rows / columns)
    return dense.Matmul(rows, depth, columns, dice.random() < 0.25, dice.random() < 0.5)


def rows_of(row: graphs.LayerNorm | graphs.BiasGelu, dice: Dice) -> Row:
    width = dice.size(10, 8192)
    return replace(row, shape=(dice.about(prod(row.shape) / width), width))


def attention(row: graphs.Attention, dice: Dice) -> Row:
    heads, tokens, depth = dice.size(1, 12), dice.size(32, 1024), dice.size(16, 128)
    batch = dice.about(row.multiply_adds() / (6 * heads * tokens**2 * depth))
    return graphs.Attention((batch, heads, tokens, depth))


def mlp(row: graphs.Mlp, dice: Dice) -> Row:
    pixels, hidden = dice.size(100, 2000), dice.size(64, 1024)
    batch = dice.about(row.batch * row.pixels * row.hidden / (pixels * hidden))
    return graphs.Mlp(batch, pixels, hidden, classes=dice.size(2, 100))


def mobilenet_block(row: graphs.MobileNetBlock, dice: Dice) -> Row:
    batch, narrow = dice.size(2, 16), dice.size(16, 96)
    wide = narrow * dice.choice([3, 4, 6])
    size = dice.side(row.batch * row.size**2 * row.wide / (batch * wide))
    return graphs.MobileNetBlock(batch, size, narrow, wide, taps=dice.choice([3, 3, 5]))


def transformer_block(row: graphs.TransformerBlock, dice: Dice) -> Row:
    heads, tokens = dice.randint(2, 8), dice.size(32, 384)
    width = heads * dice.size(24, 96)
    batch = dice.about(row.batch * row.tokens * row.width**2 / (tokens * width**2))
    return graphs.TransformerBlock(batch, tokens, width, heads)


def selective_scan(row: own.SelectiveScan, dice: Dice) -> Row:
    length, channels, states = dice.size(64, 512), dice.size(48, 768), dice.size(4, 32)
    batch = dice.about(prod(row.shape) * row.states / (length * channels * states))
    return own.SelectiveScan(batch, length, channels, states)


def grid_sample(row: own.GridSample, dice: Dice) -> Row:
    batch, channels = dice.size(1, 32), dice.size(3, 128)
    return own.GridSample(batch, dice.side(prod(row.shape) / (batch * channels)), channels)


def soft_dtw(row: own.SoftDtw, dice: Dice) -> Row:
    length = dice.size(32, 256)
    return own.SoftDtw(dice.about(row.batch * (row.length / length) ** 2), length, dice.size(2, 32))


def l1_distance(row: own.L1Distance, dice: Dice) -> Row:
    features = dice.size(3, 512)
    return own.L1Distance(min(dice.side(row.points**2 * row.features / features), 2048), features)


def diffusion(row: own.Diffusion, dice: Dice) -> Row:
    batch, channels = dice.size(1, 16), dice.size(1, 64)
    return own.Diffusion(batch, channels, dice.side(prod(row.shape) / (batch * channels)))


FAMILIES: dict[type[Row], Callable[[Any, Dice], Row]] = {
    core.Softmax: softmax,
    core.Abs: lambda row, dice: core.Abs(dice.about(row.size)),
    core.DepthwiseInputGradient: depthwise,
    core.Depthwise: depthwise,
    dense.Matmul: matmul,
    dense.Conv2d: conv2d,
    graphs.LayerNorm: rows_of,
    graphs.BiasGelu: rows_of,
    graphs.Attention: attention,
    graphs.Mlp: mlp,
    graphs.MobileNetBlock: mobilenet_block,
    graphs.TransformerBlock: transformer_block,
    own.SelectiveScan: selective_scan,
    own.GridSample: grid_sample,
    own.SoftDtw: soft_dtw,
    own.L1Distance: l1_distance,
    own.Diffusion: diffusion,
}


def redrawn(rows: Sequence[Row], seeds: Sequence[int]) -> list[Row]:
    """A row's draw depends on it and the seed alone, so any part of a sweep can be run again."""
    if fixed := next((row for row in rows if type(row) not in FAMILIES), None):
        raise LookupError(f"{fixed.name!r} has no family to draw from")
    return [FAMILIES[type(r)](r, Dice(f"{seed} {r.name}")) for seed in seeds for r in rows]
