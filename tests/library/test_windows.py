"""Convolutions, pools and resizes, against values worked out on paper or by NumPy."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import gradloom as gl
from gradloom import ops

PLANE_AXES = [(2, 0), (2, 1)]
VOLUME_AXES = [(3, 0), (3, 1), (3, 2)]
CONVOLUTIONS = [
    *((name, *axes) for name in ("conv2d", "depthwise_conv2d") for axes in PLANE_AXES),
    *(("conv3d", *axes) for axes in VOLUME_AXES),
]
along_each_axis = pytest.mark.parametrize(("count", "axis"), PLANE_AXES + VOLUME_AXES)


def only_along(value, count, axis):
    return [value if k == axis else 1 for k in range(count)]


def line(values, count, axis, channel_axes=1, dtype="float32"):
    """The values along one of `count` spatial axes, with one channel."""
    shape = only_along(len(values), count, axis) + [1] * channel_axes
    return np.array(values, dtype).reshape(shape)


def pool(kind, count):
    return getattr(ops, f"{kind}_pool" if count == 2 else f"{kind}_pool3d")


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def assert_value_and_gradients(function, args, expected):
    """With a `dy` of ones. The expected values are flat."""

    def both(*args):
        y, pull_back = gl.vjp(function, *args)
        return y, *pull_back(ops.ones_like(y))

    for got, want in zip(gl.jit(both)(*args), expected, strict=True):
        np.testing.assert_allclose(got.ravel(), np.float32(want), 1e-6, strict=True)


@pytest.mark.parametrize(("name", "count", "axis"), CONVOLUTIONS)
def test_dilation(name, count, axis):
    gaps = only_along(2, count, axis)
    assert_value_and_gradients(
        lambda x, w: getattr(ops, name)(x, w, 1, "valid", dilations=gaps),
        [line([1, 2, 3, 4, 5], count, axis), line([1, 10], count, axis, 2)],
        [[31, 42, 53], [1, 1, 11, 10, 10], [6, 12]],
    )


@pytest.mark.parametrize(("name", "count", "axis"), CONVOLUTIONS)
def test_uneven_padding(name, count, axis):
    assert_value_and_gradients(
        lambda x, w: getattr(ops, name)(x, w, only_along(2, count, axis), "same"),
        [line([1, 2, 3, 4], count, axis), line([1, 10, 100], count, axis, 2)],
        [[321, 43], [1, 10, 101, 10], [4, 6, 3]],
    )


@along_each_axis
def test_uneven_padding_of_a_transpose(count, axis):
    transpose = getattr(ops, f"conv{count}d_transpose")
    shape = [*only_along(4, count, axis), 1]
    assert_value_and_gradients(
        lambda x, w: transpose(x, w, shape, only_along(2, count, axis), "same"),
        [line([1, 2], count, axis), line([1, 10, 100], count, axis, 2)],
        [[1, 10, 102, 20], [111, 11], [3, 3, 1]],
    )


@along_each_axis
def test_an_average_leaves_out_the_padding(count, axis):
    assert_value_and_gradients(
        lambda x: pool("avg", count)(x, only_along(3, count, axis), 1, "same"),
        [line([3, 6, 9], count, axis)],
        [[4.5, 6, 7.5], [5 / 6, 4 / 3, 5 / 6]],
    )


@along_each_axis
@pytest.mark.parametrize("value", [-1, -np.inf])
def test_ties_of_a_maximum_never_go_to_the_padding(count, axis, value):
    assert_value_and_gradients(
        lambda x: pool("max", count)(x, only_along(3, count, axis), 1, "same"),
        [line([value] * 3, count, axis)],
        [[value] * 3, [2, 1, 0] if count == 2 else [0, 1, 2]],
    )


@along_each_axis
def test_nan_reaches_just_its_own_windows(count, axis):
    x = line([1, 1, np.nan, 1, 1], count, axis)
    for kind in ("max", "avg"):
        y = pool(kind, count)(x, only_along(3, count, axis), 1, "same")
        np.testing.assert_array_equal(y.ravel(), [1, np.nan, np.nan, np.nan, 1])


@pytest.mark.parametrize(("count", "axis"), PLANE_AXES)
def test_greyscale_dilation_skips_the_padding(count, axis):
    assert_value_and_gradients(
        lambda x, w: ops.dilation2d(x, w, 1, "same", only_along(2, count, axis)),
        [line([-5, -1, -9], count, axis), line([3, 0], count, axis)],
        [[-1, -2, 2], [1, 2, 0], [2, 1]],
    )


@pytest.mark.parametrize("axis", range(4))
def test_empty_axes(axis):
    x = np.ones([0 if k == axis else 2 for k in range(4)], "f4")
    w = np.ones((3, 3, x.shape[3], 1), "f4")
    assert_value_and_gradients(
        lambda x, w: ops.conv2d(x, w, 1, "same"),
        [x, w],
        [np.zeros(x.shape[:3]).ravel(), [], np.zeros(w.size)],
    )
    assert_value_and_gradients(
        lambda x, w: ops.depthwise_conv2d(x, w, 1, "same"), [x, w], [[], [], np.zeros(w.size)]
    )
    for kind in ("max", "avg"):
        assert pool(kind, 2)(x, 3, 1, "same").shape == x.shape


@pytest.mark.parametrize("dtype", ["float64", "int64", "int32", "bool"])
def test_other_element_types(dtype):
    x = (normal(5, 6, 3) * 2).astype(int).astype(dtype)
    w = (normal(2, 2, 3, 2) * 2).astype(int).astype(dtype)
    patches = sliding_window_view(x, (2, 2), (0, 1))
    counted = np.promote_types(dtype, "int32")
    products = np.einsum("hwcij,ijco->hwco", patches.astype(counted), w.astype(counted))
    mean = patches.mean((3, 4)).astype(dtype if dtype == "float64" else "float32")
    for got, want in [
        (ops.conv2d(x, w, 1, "valid"), products.sum(2, counted)),
        (ops.depthwise_conv2d(x, w, 1, "valid"), products.reshape(4, 5, 6)),
        (ops.max_pool(x, 2, 1, "valid"), patches.max((3, 4))),
        (ops.avg_pool(x, 2, 1, "valid"), mean),
        (ops.resize_bilinear(x, [5, 6]), x.astype(mean.dtype)),
    ]:
        np.testing.assert_array_equal(got, want, strict=True)


def test_channels_may_come_first_in_three_dimensions():
    x, w = normal(2, 3, 4, 5, 6), normal(1, 2, 2, 3, 2)
    pad = [[0, 0], [0, 0], [0, 0], [1, 0], [0, 0]]
    patches = sliding_window_view(np.pad(x, pad), (1, 2, 2), (2, 3, 4))
    want = np.einsum("ncdhwijk,ijkco->nodhw", patches, w)
    np.testing.assert_allclose(ops.conv3d(x, w, 1, pad, "NCDHW"), want, atol=1e-12)
    unpadded = patches[:, :, :, 1:]
    for kind, reduce in (("max", np.max), ("avg", np.mean)):
        got = pool(kind, 3)(x, [1, 2, 2], 1, "valid", data_format="NCDHW")
        np.testing.assert_allclose(got, reduce(unpadded, (5, 6, 7)), atol=1e-12)


def source_positions(old, new, option):
    i = np.arange(new)
    if option == "align_corners":
        return i * (old - 1) / max(new - 1, 1)
    return (i + 0.5) * old / new - 0.5 if option else i * old / new


@pytest.mark.parametrize("option", [None, "align_corners", "half_pixel_centers"])
@pytest.mark.parametrize(("old", "new"), [((3, 11), (8, 4)), ((1, 6), (5, 1)), ((8, 5), (4, 5))])
def test_resizes_and_their_gradients(option, old, new):
    """A resize multiplies by one matrix along each axis."""
    options = {option: True} if option else {}
    x, dy = normal(*old, 2), normal(*new, 2)
    positions = [source_positions(n, m, option) for n, m in zip(old, new)]
    nearest = [np.floor(p + 0.5 * bool(option)) for p in positions]

    def both(x, dy, resize):
        y, pull_back = gl.vjp(lambda x: resize(x, list(new), **options), x)
        return y, *pull_back(dy)

    for resize, at in ((ops.resize_bilinear, positions), (ops.resize_nearest_neighbor, nearest)):
        rows, columns = (
            np.array([np.interp(p, range(n), pixel) for pixel in np.eye(n)])
            for p, n in zip(at, old)
        )
        y, dx = gl.jit(lambda x, dy, resize=resize: both(x, dy, resize))(x, dy)
        np.testing.assert_allclose(y, np.einsum("hwc,hi,wj->ijc", x, rows, columns), atol=1e-12)
        np.testing.assert_allclose(dx, np.einsum("ijc,hi,wj->hwc", dy, rows, columns), atol=1e-12)


@pytest.mark.parametrize(("count", "axis"), PLANE_AXES)
def test_a_pixel_of_no_weight_does_not_spoil_its_neighbour(count, axis):
    y = ops.resize_bilinear(line([5, np.inf], count, axis), only_along(4, count, axis))
    np.testing.assert_array_equal(y.ravel(), [5, np.inf, np.inf, np.inf])


def test_resizing_to_the_same_size_keeps_every_bit():
    x = np.float32([-0.0, np.inf, np.nan, 1]).reshape(2, 2, 1)
    assert ops.resize_bilinear(x, [2, 2], half_pixel_centers=True).tobytes() == x.tobytes()


@pytest.mark.parametrize(("old", "new"), [((3, 2), (0, 4)), ((0, 2), (0, 4))])
def test_a_resize_to_nothing_has_no_gradient(old, new):
    x = np.ones((*old, 1), "f4")
    assert_value_and_gradients(lambda x: ops.resize_bilinear(x, new), [x], [[], np.zeros(x.size)])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: ops.conv2d_transpose(x, w, [6, 7, 2], 2, "same"),
        lambda x, w: ops.resize_bilinear(x * w[0, 0, 0], [7, 3], half_pixel_centers=True) ** 2,
        lambda x, w: ops.conv3d_transpose(x[None], w[None], [2, 6, 7, 2], 2, "same"),
        lambda x, w: ops.depthwise_conv2d(x, w, 2, "same", dilations=[1, 2]),
    ],
)
def test_second_order_gradients(function):
    gl.check_grads(function, (normal(3, 4, 2), normal(3, 2, 2, 2)), order=2)


X, W = np.zeros((4, 4, 2), "f4"), np.zeros((3, 3, 2, 5), "f4")


@pytest.mark.parametrize(
    ("name", "args", "cause"),
    [
        ("conv2d", (X[None, None], W, 1, 0), "`x` must have rank 3 or 4"),
        ("conv2d", (X, W[:0], 1, 0), "the window of `filter` cannot be empty"),
        ("conv2d", (X, W, 0, 0), "`strides` must be positive ints"),
        ("conv2d", (X, W, [1, 1, 1], 0), "`strides` must be an int or 2 ints"),
        ("conv2d", (X, W, 1, "full"), "`pad` must be 'same', 'valid'"),
        ("conv2d", (X, W, 1, [[1, 1]] * 4), "`pad` cannot pad the batch or the channels"),
        ("conv2d", (X, W, 1, 0, "NHWC", 3), "a filter that spans 7 does not fit an axis of 4"),
        ("conv3d", (X[None], W[None], 1, 0, "NHWC"), "`data_format` must be 'NDHWC' or 'NCDHW'"),
        ("conv2d_transpose", (W[:, :, 0], W, [5, 5], 1, 0), "`output_shape` must be 3 sizes"),
        ("conv2d_transpose", (W[:, :, 0], W, [5, 5, 3], 1, 0), "but `filter` gives 2"),
        ("conv2d_transpose", (W[:, :, 0], W, [6, 5, 2], 1, 0), "`x` must be [4, 3, 5]"),
        ("separable_conv2d", (X, W, np.ones((1, 1, 10, 1)), 1, 0, 0), "`dilation` must be"),
        ("max_pool", (X, 0, 1, 0), "`filter_size` must be positive ints"),
        ("avg_pool", (X, 2, 1, 0, "up"), "`dim_rounding_mode` must be 'floor'"),
        ("resize_bilinear", (X, 3), "`size` must be [height, width]"),
        ("resize_bilinear", (X, [2, 2], "yes"), "`align_corners` must be True or False"),
        ("resize_nearest_neighbor", (X[:0], [2, 2]), "has no pixels to fill `size`"),
    ],
)
def test_refusals(name, args, cause):
    with pytest.raises(gl.Error, match=f"^{name}: .*{re.escape(cause)}"):
        getattr(ops, name)(*args)
