"""Ops that move elements to positions known at compile time."""

from functools import partial

import numpy as np
from library.samples.record import Sample

PADDINGS = [[0, 1], [2, 0], [1, 2]]

moving = partial(Sample, integers=True)


def crop(x, begin, size):
    return x[tuple(slice(start, start + count) for start, count in zip(begin, size))]


def space_to_batch(x, block, paddings):
    x = np.pad(x, [[0, 0], *paddings, [0, 0]])
    return np.concatenate([x[:, i :: block[0], j :: block[1]] for i, j in np.ndindex(*block)])


def batch_to_space(x, block, crops):
    phases = np.split(x, np.prod(block))
    batch, height, width, channels = phases[0].shape
    y = np.empty((batch, height * block[0], width * block[1], channels), x.dtype)
    for (i, j), phase in zip(np.ndindex(*block), phases):
        y[:, i :: block[0], j :: block[1]] = phase
    (top, bottom), (left, right) = crops
    return y[:, top : y.shape[1] - bottom, left : y.shape[2] - right]


def space_to_batch_arguments(d):
    _, height, width, _ = d.image
    return d.values(d.image), [2, 3], [[height % 2, 0], [0, -width % 3]]


def batch_to_space_arguments(d):
    return d.values((6, *d.image[1:])), [2, 3], [[1, 0], [1, 2]]


def two(d):
    return [d.values(), d.values()]


SAMPLES = [
    moving("reshape", lambda d: (d.values(), [-1, d.cube[0]]), np.reshape),
    moving("expand_dims", lambda d: (d.values(), 1), np.expand_dims),
    moving("squeeze", lambda d: (d.values((1, *d.cube, 1)),), np.squeeze),
    moving("transpose", lambda d: (d.values(),), np.transpose, variant="reversed"),
    moving("transpose", lambda d: (d.values(), [1, 0, 2]), np.transpose, variant="rows"),
    moving("reverse", lambda d: (d.values(), (0, 2)), np.flip),
    moving("broadcast_to", lambda d: (d.values((d.cube[1], 1)), d.cube), np.broadcast_to),
    moving("tile", lambda d: (d.values(), [2, 1, 2]), np.tile),
    moving("slice", lambda d: (d.values(), [1, 0, 2], [n - 2 for n in d.cube]), crop),
    moving(
        "pad",
        lambda d: (d.values(), PADDINGS, 7),
        lambda x, paddings, value: np.pad(x, paddings, constant_values=value),
    ),
    moving("mirror_pad", lambda d: (d.values(), PADDINGS, "reflect"), np.pad),
    moving("concat", lambda d: (two(d), 0), np.concatenate, variant="first"),
    moving("concat", lambda d: (two(d), -1), np.concatenate, variant="last"),
    moving("stack", lambda d: (two(d), 1), np.stack, variant="middle"),
    moving("stack", lambda d: (two(d), -1), np.stack, variant="last"),
    moving(
        "split",
        lambda d: (d.values(), [d.cube[2] // 2, -1], 2),
        lambda x, sizes, axis: tuple(np.split(x, sizes[:1], axis)),
    ),
    moving("unstack", lambda d: (d.values((2, *d.cube)),), tuple),
    moving("space_to_batch_nd", space_to_batch_arguments, space_to_batch),
    moving("batch_to_space_nd", batch_to_space_arguments, batch_to_space),
]
