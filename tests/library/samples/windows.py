"""Convolutions and pools, with "same" padding. The references loop over the window's taps."""

import numpy as np
from library.samples.record import Sample


def padded_taps(x, window, stride, fill=0):
    """Pads a channels-last `x`. Also gives the slice that each tap reads, and that of `x`."""
    sizes = x.shape[1:-1]
    counts = [-(-n // stride) for n in sizes]
    extra = [max(0, (count - 1) * stride + k - n) for count, k, n in zip(counts, window, sizes)]
    paddings = [(0, 0), *((e // 2, e - e // 2) for e in extra), (0, 0)]
    taps = {
        tap: (slice(None), *(slice(t, t + count * stride, stride) for t, count in zip(tap, counts)))
        for tap in np.ndindex(*window)
    }
    inside = tuple(slice(before, before + n) for (before, _), n in zip(paddings, x.shape))
    return np.pad(x, paddings, constant_values=fill), taps, inside


def shifted(x, window, stride, fill=0):
    padded, taps, _ = padded_taps(x, window, stride, fill)
    return {tap: padded[part] for tap, part in taps.items()}


def conv(x, filter, stride, _):
    return sum(part @ filter[tap] for tap, part in shifted(x, filter.shape[:-2], stride).items())


def conv_channels_first(x, filter, stride, pad, _):
    return np.moveaxis(conv(np.moveaxis(x, 1, -1), filter, stride, pad), -1, 1)


def conv_transpose(x, filter, shape, stride, _):
    y, taps, inside = padded_taps(np.zeros(shape), filter.shape[:-2], stride)
    for tap, part in taps.items():
        y[part] += x @ filter[tap].T
    return y[inside]


def as_dense(filter):
    """The filter of the full convolution that does the same as a depthwise one."""
    *window, channels, _ = filter.shape
    return np.einsum("ijcm,cd->ijcdm", filter, np.eye(channels)).reshape(*window, channels, -1)


def depthwise(x, filter, stride, pad):
    return conv(x, as_dense(filter), stride, pad)


def depthwise_input_gradient(shape, dy, filter, stride, pad):
    return conv_transpose(dy, as_dense(filter), shape, stride, pad)


def depthwise_filter_gradient(x, dy, shape, stride, _):
    dy = dy.reshape(*dy.shape[:-1], *shape[2:])
    parts = shifted(x, shape[:2], stride).values()
    return np.reshape([np.einsum("bhwc,bhwcm->cm", part, dy) for part in parts], shape)


def separable(x, filter, pointwise, stride, pad):
    return depthwise(x, filter, stride, pad) @ pointwise[0, 0]


def dilation(x, filter, stride, _):
    parts = shifted(x, filter.shape[:2], stride, -np.inf)
    return np.max([part + filter[tap] for tap, part in parts.items()], axis=0)


def pool(reduce):
    """`reduce` skips NaN, which stands for the padding."""

    def reference(x, window, stride, _):
        return reduce(list(shifted(x.astype(float), window, stride, np.nan).values()), axis=0)

    return reference


def halved(shape, channels):
    return (shape[0], *(-(-n // 2) for n in shape[1:-1]), channels)


def thin_volume(d):
    batch, *plane = d.thumbnail
    return (batch - 1, 3, *plane)


def conv_arguments(d, shape, window):
    channels = shape[-1]
    return d.values(shape), d.values((*window, channels, channels + 2)), 1, "same"


def channels_first_arguments(d):
    x, *rest = conv_arguments(d, d.thumbnail, (3, 2))
    return np.moveaxis(x, -1, 1).copy(), *rest, "NCHW"


def transpose_arguments(d, shape, window):
    channels = shape[-1]
    filter = d.values((*window, channels, channels + 2))
    return d.values(halved(shape, channels + 2)), filter, shape, 2, "same"


def depthwise_shape(d):
    return (3, 2, d.image[-1], 1)


def separable_arguments(d):
    channels = d.thumbnail[-1]
    filters = d.values((3, 2, channels, 2)), d.values((1, 1, 2 * channels, channels))
    return d.values(d.thumbnail), *filters, 1, "same"


def strided_cotangent(d):
    return d.values(halved(d.image, d.image[-1]))


SAMPLES = [
    Sample("conv2d", lambda d: conv_arguments(d, d.thumbnail, (3, 2)), conv, integers=True),
    Sample("conv2d", channels_first_arguments, conv_channels_first, variant="NCHW"),
    Sample("conv3d", lambda d: conv_arguments(d, thin_volume(d), (2, 1, 3)), conv),
    Sample(
        "conv2d_transpose", lambda d: transpose_arguments(d, d.thumbnail, (3, 3)), conv_transpose
    ),
    Sample(
        "conv3d_transpose",
        lambda d: transpose_arguments(d, thin_volume(d), (2, 1, 3)),
        conv_transpose,
    ),
    Sample(
        "depthwise_conv2d",
        lambda d: (d.values(d.image), d.values(depthwise_shape(d)), 1, "same"),
        depthwise,
        integers=True,
    ),
    Sample(
        "depthwise_conv2d_native_backprop_input",
        lambda d: (d.image, strided_cotangent(d), d.values(depthwise_shape(d)), 2, "same"),
        depthwise_input_gradient,
    ),
    Sample(
        "depthwise_conv2d_native_backprop_filter",
        lambda d: (d.values(d.image), strided_cotangent(d), depthwise_shape(d), 2, "same"),
        depthwise_filter_gradient,
    ),
    Sample("separable_conv2d", separable_arguments, separable),
    Sample(
        "dilation2d",
        lambda d: (d.values(d.image), d.values((2, 3, d.image[-1])), 2, "same"),
        dilation,
    ),
    Sample("avg_pool", lambda d: (d.values(d.image), (3, 2), 2, "same"), pool(np.nanmean)),
    Sample(
        "max_pool", lambda d: (d.values(d.image), (3, 2), 2, "same"), pool(np.nanmax), integers=True
    ),
    Sample("avg_pool3d", lambda d: (d.values(d.volume), (2, 3, 2), 2, "same"), pool(np.nanmean)),
    Sample("max_pool3d", lambda d: (d.values(d.volume), (2, 3, 2), 2, "same"), pool(np.nanmax)),
]
