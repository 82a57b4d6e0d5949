"""Ops that read or write at positions given by a tensor, and resizes."""

import numpy as np
from library.samples.record import Sample


def gather_arguments(axis):
    return lambda d: (d.values(), d.indices(d.cube[axis] + 2, d.cube[axis]), axis)


def positions(d):
    """Into the first two axes of the cube, with repeats."""
    count = d.cube[0] * d.cube[1]
    return np.stack([d.indices(count, size) for size in d.cube[:2]], -1)


def wide_cube(d):
    """Threads divide a scatter by columns, so it takes long rows to reach that path."""
    return *d.cube[:2], 3 * d.cube[2]


def scatter_arguments(d):
    indices, shape = positions(d), wide_cube(d)
    return indices, d.values((len(indices), shape[2])), shape


def scatter_nd(indices, updates, shape):
    y = np.zeros(shape, updates.dtype)
    np.add.at(y, tuple(indices.T), updates)
    return y


def segment_sum(x, ids, count):
    return np.stack([x[ids == segment].sum(0) for segment in range(count)])


def resize_arguments(d):
    """One axis grows and the other shrinks."""
    _, height, width, _ = d.image
    return d.values(d.image), [height + 3, width - 1]


def resize_nearest(images, size):
    for axis, count in enumerate(size, 1):
        images = images.take(np.arange(count) * images.shape[axis] // count, axis)
    return images


def resize_bilinear(images, size):
    for axis, count in enumerate(size, 1):
        old = images.shape[axis]
        sources = np.arange(count) * old / count
        weights = np.array([np.interp(sources, np.arange(old), unit) for unit in np.eye(old)])
        images = np.moveaxis(np.tensordot(images, weights, (axis, 0)), -1, axis)
    return images


SAMPLES = [
    Sample("gather", gather_arguments(0), np.take, integers=True, variant="first"),
    Sample("gather", gather_arguments(2), np.take, integers=True, variant="last"),
    Sample(
        "gather_nd",
        lambda d: (d.values(wide_cube(d)), positions(d)),
        lambda x, indices: x[tuple(indices.T)],
        integers=True,
    ),
    Sample("scatter_nd", scatter_arguments, scatter_nd, integers=True),
    Sample(
        "unsorted_segment_sum",
        lambda d: (d.values(), d.indices(d.cube[0], 5, start=-1), 5),
        segment_sum,
        integers=True,
    ),
    Sample(
        "one_hot",
        lambda d: (d.indices(d.cube[:2], d.cube[2] + 1, start=-1), d.cube[2]),
        lambda indices, depth: indices[..., None] == np.arange(depth),
        result=np.int32,
    ),
    Sample("resize_bilinear", resize_arguments, resize_bilinear),
    Sample("resize_nearest_neighbor", resize_arguments, resize_nearest, integers=True),
]
