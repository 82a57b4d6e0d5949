"""Forms of ONNX's layers that its node tests leave out, against ONNX Runtime."""

import os

import numpy as np
import pytest

import gradloom as gl

if os.environ.get("CI") != "true":
    pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")

import onnx
import onnxruntime
from models.onnx_nodes import interpreted, load

random = np.random.default_rng(0)


class Layer:
    """A model of one node. A shape stands for a random input, and an array for a weight."""

    def __init__(self, op, *inputs, opset=22, outputs=1, **attributes):
        self.op, self.inputs, self.attributes = op, inputs, attributes
        self.opset, self.outputs = opset, outputs
        self.arrays = {
            f"x{k}": random.uniform(-1, 1, x).astype(np.float32)
            for k, x in enumerate(inputs)
            if isinstance(x, tuple)
        }

    def file(self):
        helper = onnx.helper
        names = ["" if x is None else f"x{k}" for k, x in enumerate(self.inputs)]
        results = [f"y{k}" for k in range(self.outputs)]
        graph = helper.make_graph(
            [helper.make_node(self.op, names, results, **self.attributes)],
            "layer",
            [helper.make_tensor_value_info(name, 1, x.shape) for name, x in self.arrays.items()],
            list(map(helper.make_empty_tensor_value_info, results)),
            [
                onnx.numpy_helper.from_array(x, name)
                for name, x in zip(names, self.inputs)
                if isinstance(x, np.ndarray)
            ],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()

    def __str__(self):
        return "-".join(map(str, [self.op, self.opset, *self.attributes.values()]))


def floats(*values):
    return np.array(values, np.float32)


def ints(*values, dtype=np.int64):
    return np.array(values, dtype)


def variances(*shape):
    return random.uniform(0.5, 2, shape).astype(np.float32)


IMAGE, SAME = (2, 4, 7, 6), ["SAME_UPPER", "SAME_LOWER"]
UNEVEN = {"strides": [2, 3], "pads": [1, 0, 2, 1]}
CONVOLUTIONS = [
    Layer("Conv", IMAGE, (6, 2, 3, 2), (6,), group=2, dilations=[2, 1], **UNEVEN),
    Layer("Conv", IMAGE, (4, 1, 3, 3), group=4, **UNEVEN),
    Layer("Conv", IMAGE, (8, 1, 3, 3), group=4, opset=7),
    Layer("Conv", IMAGE, (2, 2, 3, 3), group=2, auto_pad="VALID"),
    Layer("Conv", (1, 1, 20), (3, 1, 8), strides=[4]),
    Layer("Conv", (1, 2, 4, 5, 3), (3, 2, 2, 3, 1), pads=[1, 0, 0, 0, 2, 1]),
    *(Layer("Conv", IMAGE, (3, 4, 2, 3), strides=[2, 2], auto_pad=side) for side in SAME),
    Layer("ConvTranspose", IMAGE, (4, 3, 3, 2), (6,), group=2, dilations=[2, 1], **UNEVEN),
    Layer("ConvTranspose", IMAGE, (4, 1, 3, 3), group=4, output_padding=[1, 2], **UNEVEN),
    Layer("ConvTranspose", IMAGE, (4, 2, 3, 3), strides=[2, 2], output_shape=[14, 10]),
    *(Layer("ConvTranspose", IMAGE, (4, 2, 3, 4), strides=[2, 2], auto_pad=side) for side in SAME),
    Layer("ConvTranspose", IMAGE, (4, 2, 2, 3), output_padding=[1, 0], **UNEVEN),
    Layer("ConvTranspose", IMAGE, (4, 1, 1, 2), group=4, strides=[2, 3]),
    Layer("ConvTranspose", IMAGE, (4, 1, 2, 2), group=4, strides=[2, 2]),
    Layer("DeformConv", IMAGE, (6, 2, 3, 3), (2, 36, 4, 2), group=2, offset_group=2, **UNEVEN),
    Layer("Col2Im", (2, 18, 8), ints(7, 6), ints(3, 3), **UNEVEN),
]
POOLS = [
    *(
        Layer(op, IMAGE, kernel_shape=[3, 3], ceil_mode=ceil_mode, **UNEVEN, **more)
        for ceil_mode in (0, 1)
        for op, more in [
            ("MaxPool", {"outputs": 2}),
            ("MaxPool", {"outputs": 2, "storage_order": 1, "dilations": [2, 1]}),
            ("AveragePool", {}),
            ("AveragePool", {"count_include_pad": 1}),
            ("LpPool", {"p": 3}),
        ]
    ),
    *(Layer("AveragePool", IMAGE, kernel_shape=[2, 3], auto_pad=side, opset=7) for side in SAME),
    Layer("GlobalMaxPool", (2, 3, 5)),
    Layer("GlobalLpPool", IMAGE, p=3, opset=13),
]
NORMS = [
    Layer("BatchNormalization", (3, 4), (4,), (4,), (4,), variances(4), opset=9),
    Layer("BatchNormalization", (2, 4, 3), *[(4, 3)] * 3, variances(4, 3), spatial=0, opset=7),
    Layer("LayerNormalization", IMAGE, (6,), (7, 6), axis=2),
    Layer("InstanceNormalization", (2, 3, 5), (3,), (3,), opset=7),
    Layer("LpNormalization", IMAGE, axis=1, p=1),
    Layer("LRN", IMAGE, size=3, alpha=0.5),
]
RULERS = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric"
SCALES = floats(1, 1, 2, 0.75)
RESIZES = [
    *(
        Layer("Resize", IMAGE, None, SCALES, coordinate_transformation_mode=ruler, **mode)
        for ruler in RULERS.split()
        for mode in [
            *({"nearest_mode": m} for m in ("floor", "ceil", "round_prefer_ceil")),
            *({"mode": m} for m in ("nearest", "linear")),
        ]
    ),
    Layer("Resize", (1, 1, 10, 10), None, floats(1, 1, 0.7, 0.6), mode="linear"),
    Layer("Resize", IMAGE, None, None, ints(2, 4, 3, 11), mode="linear", antialias=1),
    Layer(
        "Resize",
        *(IMAGE, floats(), floats(), ints(2, 4, 9, 4)),
        coordinate_transformation_mode="tf_half_pixel_for_nn",
        opset=11,
    ),
    *(
        layer
        for mode in ("nearest", "linear")
        for layer in [
            Layer("Resize", IMAGE, floats(1, 1, 0.6, 1.5), mode=mode, opset=10),
            Layer("Upsample", IMAGE, floats(1, 1, 2, 2.5), mode=mode, opset=9),
            Layer("Upsample", IMAGE, scales=[1.0, 1.0, 3.0, 2.0], mode=mode, opset=7),
        ]
    ),
]


def recurrent(op, gates, states, *more, **attributes):
    """Both directions over 4 steps, of which the items of the batch have 4, 1 and 3."""
    weights = (2, gates * 2, 5), (2, gates * 2, 2), (2, gates * 4)
    inputs = (4, 3, 5), *weights, ints(4, 1, 3, dtype=np.int32), *[(2, 3, 2)] * states, *more
    attributes |= {"direction": "bidirectional", "hidden_size": 2}
    return Layer(op, *inputs, outputs=1 + states, **attributes)


RECURRENT = [
    recurrent("RNN", 1, 1, activations=["Relu", "Softsign"]),
    recurrent("GRU", 3, 1),
    recurrent("GRU", 3, 1, linear_before_reset=1, clip=0.5),
    recurrent("LSTM", 4, 2, (2, 6), clip=0.5),
    recurrent(
        *("LSTM", 4, 2),
        activations=["HardSigmoid", "Tanh", "LeakyRelu", "Sigmoid", "Softplus", "Relu"],
        activation_alpha=[0.3, 0.1],
        activation_beta=[0.4],
    ),
]
GRID = random.uniform(-3, 3, (2, 3, 5, 2)).astype(np.float32)
REGIONS = floats([-3, 1, 5, 9], [2, 2, 2.5, 4]), ints(1, 0)
SAMPLING = [
    *(
        Layer("GridSample", IMAGE, GRID, mode=mode, padding_mode=padding, align_corners=align)
        for mode in ("nearest", "linear", "cubic")
        for padding in ("zeros", "border", "reflection")
        for align in (0, 1)
    ),
    Layer("GridSample", IMAGE, (2, 3, 5, 2), mode="bilinear", opset=16),
    Layer("RoiAlign", IMAGE, *REGIONS, output_height=3, sampling_ratio=2, opset=10),
    Layer("RoiAlign", IMAGE, *REGIONS, sampling_ratio=3, spatial_scale=0.5, opset=16),
    Layer("DepthToSpace", IMAGE, blocksize=2, opset=7),
    Layer("SpaceToDepth", (1, 2, 6, 9), blocksize=3, opset=7),
]


@pytest.mark.parametrize(
    "layer", CONVOLUTIONS + POOLS + NORMS + RESIZES + RECURRENT + SAMPLING, ids=str
)
def test_agrees_with_onnx_runtime(layer):
    expected = onnxruntime.InferenceSession(layer.file()).run(None, layer.arrays)
    results = interpreted(load(layer.file()), list(layer.arrays.values()))
    for ours, theirs in zip(results, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("length", [37, 74, 400, 2048])
def test_long_transforms_agree_with_numpy(length):
    layer = Layer("DFT", (2, length, 2))
    (x,) = layer.arrays.values()
    spectrum = load(layer.file())(x)["y0"]
    np.testing.assert_allclose(spectrum @ [1, 1j], np.fft.fft(x @ [1, 1j]), rtol=1e-6)


@pytest.mark.parametrize(
    "layer",
    [
        Layer("ConvTranspose", (1, 2, 4), (2, 2, 3), group=2, strides=[2], dilations=[2]),
        Layer("LpPool", (1, 2, 5), kernel_shape=[2], strides=[2], ceil_mode=1),
        Layer("Resize", (2, 5), None, floats(2, 1.5), mode="linear"),
        Layer("Resize", (2, 5), None, floats(1, 0.7), mode="cubic", antialias=1),
        Layer("DeformConv", (1, 1, 3, 3), (2, 1, 2, 2), (1, 8, 2, 2)),
        Layer("GRU", (3, 2, 2), (1, 3, 2), (1, 3, 1), None, ints(3, 1, dtype=np.int32)),
    ],
    ids=str,
)
def test_the_gradient_predicts_a_small_step(layer):
    model, inputs = load(layer.file()), list(layer.arrays.values())

    def loss(inputs):
        return sum(gl.ops.sum(y * y) for y in model(*inputs).values())

    steps = [np.random.default_rng(1).uniform(-1e-3, 1e-3, x.shape).astype(x.dtype) for x in inputs]
    above, below = (loss([x + sign * dx for x, dx in zip(inputs, steps)]) for sign in (1, -1))
    predicted = sum(map(np.vdot, gl.grad(loss)(inputs), steps))
    assert predicted == pytest.approx((above - below) / 2, rel=0.02)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (Layer("Conv", IMAGE, (2, 3, 1, 1)), "`x` has 4 channels, but `filter` takes 3"),
        (Layer("Conv", IMAGE, (2, 4, 1, 1), kernel_shape=[3, 3]), "kernel_shape is"),
        (Layer("MaxPool", IMAGE, kernel_shape=[2]), "must be for 2 spatial axes"),
        (Layer("MaxPool", IMAGE, kernel_shape=[2, 2], auto_pad="SAME"), "no auto_pad 'SAME'"),
        (Layer("Resize", IMAGE, None, floats(2, 2)), "either scales or sizes: 4 positive"),
        (Layer("RoiAlign", IMAGE, *REGIONS), "sampling_ratio of 0"),
        (recurrent("LSTM", 4, 2, input_forget=1), "input_forget is not supported"),
        (recurrent("RNN", 1, 1, activations=["Affine"] * 2), "'affine' is not supported"),
    ],
    ids=str,
)
def test_a_refusal_names_its_cause(layer, message):
    with pytest.raises(gl.Error, match=message):
        load(layer.file())(*layer.arrays.values())
