"""The core rows' ops at awkward shapes, where a schedule fitted to the samples would show."""

from benchmarks.sets.core import Abs, Depthwise, DepthwiseInputGradient, Softmax

ROWS = [
    Softmax((65536, 10)),
    Softmax((1001, 517)),
    Softmax((1024, 512), axis=0),
    Softmax((8, 21, 65, 65), axis=1),
    Abs(1_000_003),
    DepthwiseInputGradient(8, 28, 240, taps=5),
    DepthwiseInputGradient(8, 57, 72, taps=5, stride=2),
    DepthwiseInputGradient(7, 53, 37),
    DepthwiseInputGradient(8, 224, 3),
    Depthwise(8, 28, 96, taps=7),
    Depthwise(5, 75, 20),
    Depthwise(8, 57, 100, stride=2),
    Depthwise(8, 56, 64, data_format="NCHW"),
]
