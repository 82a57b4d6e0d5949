"""Grouped convolutions, recurrent layers, group norm and sampling."""

import numpy as np
from library.samples import windows
from library.samples.record import Sample

GROUPS = 2


def as_dense(filter):
    """The filter of the full convolution that does the same as a grouped one."""
    *window, inputs, filters = filter.shape
    runs = filter.reshape(*window, inputs, GROUPS, -1)
    return np.einsum("...igm,gh->...gihm", runs, np.eye(GROUPS)).reshape(*window, -1, filters)


def conv_arguments(d):
    *image, channels = d.thumbnail
    x, filter = d.values((*image, GROUPS * channels)), d.values((3, 2, channels, GROUPS * channels))
    return x, filter, 1, "same", 1, GROUPS


def conv(x, filter, stride, pad, *_):
    return windows.conv(x, as_dense(filter), stride, pad)


def conv1d_arguments(d):
    batch, height, width, channels = d.thumbnail
    return windows.conv_arguments(d, (batch, height * width, channels), (3,))


def transpose_arguments(d):
    *image, channels = d.thumbnail
    x = d.values(windows.halved(d.thumbnail, GROUPS * channels))
    filter = d.values((3, 3, channels, GROUPS * channels))
    return x, filter, 2, "same", 1, GROUPS, False, image[1:]


def conv_transpose(x, filter, stride, pad, *rest):
    shape = (len(x), *rest[-1], GROUPS * filter.shape[-2])
    return windows.conv_transpose(x, as_dense(filter), shape, stride, pad)


def recurrent_arguments(gates, biases, states):
    def arguments(d):
        batch, inputs, size = d.product
        weights = [d.values((rows, gates * size), -1 / rows, 1 / rows) for rows in (inputs, size)]
        return (
            d.values((batch, 3, inputs)),
            *weights,
            *(d.values((gates * size,), -1, 1) for _ in range(biases)),
            *(d.values((batch, size), -1, 1) for _ in range(states)),
        )

    return arguments


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def rnn(x, weights, recurrent, bias, h):
    states = [h := np.tanh(step @ weights + h @ recurrent + bias) for step in x.swapaxes(0, 1)]
    return np.stack(states, 1), h


def lstm(x, weights, recurrent, bias, h, c):
    states = []
    for step in x.swapaxes(0, 1):
        i, f, g, o = np.split(step @ weights + h @ recurrent + bias, 4, -1)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        states.append(h := sigmoid(o) * np.tanh(c))
    return np.stack(states, 1), h, c


def gru(x, weights, recurrent, bias, recurrent_bias, h):
    states = []
    for step in x.swapaxes(0, 1):
        xz, xr, xg = np.split(step @ weights + bias, 3, -1)
        hz, hr, hg = np.split(h @ recurrent + recurrent_bias, 3, -1)
        z = sigmoid(xz + hz)
        states.append(h := z * h + (1 - z) * np.tanh(xg + sigmoid(xr + hr) * hg))
    return np.stack(states, 1), h


def group_norm_arguments(d):
    *image, channels = d.image
    gain, bias = d.positive((2, GROUPS * channels))
    return d.values((*image, GROUPS * channels)), GROUPS, gain, bias, 1e-3


def group_norm(x, groups, gain, bias, epsilon):
    runs = x.reshape(len(x), -1, groups, x.shape[-1] // groups)
    mean, variance = runs.mean((1, 3), keepdims=True), runs.var((1, 3), keepdims=True)
    return ((runs - mean) / np.sqrt(variance + epsilon)).reshape(x.shape) * gain + bias


def grid_sample(x, grid):
    """Every pixel has a tent of weight around it."""

    def tents(coordinate, size):
        position = ((coordinate + 1) * size - 1) / 2
        return np.maximum(0, 1 - np.abs(position[..., None] - np.arange(size)))

    rows, columns = tents(grid[..., 1], x.shape[1]), tents(grid[..., 0], x.shape[2])
    return np.einsum("npqh,nhwc,npqw->npqc", rows, x, columns, optimize=True)


SAMPLES = [
    Sample("conv", conv_arguments, conv),
    Sample("conv1d", conv1d_arguments, windows.conv),
    Sample("conv_transpose", transpose_arguments, conv_transpose),
    Sample("rnn", recurrent_arguments(gates=1, biases=1, states=1), rnn),
    Sample("lstm", recurrent_arguments(gates=4, biases=1, states=2), lstm),
    Sample("gru", recurrent_arguments(gates=3, biases=2, states=1), gru),
    Sample("group_norm", group_norm_arguments, group_norm),
    Sample(
        "grid_sample",
        lambda d: (d.values(d.image), d.values((*d.image[:3], 2), -1.2, 1.2)),
        grid_sample,
    ),
]
