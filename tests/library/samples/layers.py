"""Products, normalisations, losses and random numbers."""

import numpy as np
from library.samples.record import Sample
from library.samples.reductions import log_softmax

SEED = np.array(7, np.int64)


def matrices(d):
    rows, inner, columns = d.product
    return d.values((3, rows, inner)), d.values((inner, columns))


def transposed_matrices(d):
    return *(matrix.mT.copy() for matrix in matrices(d)), True, True


def per_channel(d, count):
    return [d.positive(d.cube[-1:]) for _ in range(count)]


def batch_norm(x, mean, variance, offset, scale):
    return (x - mean) / np.sqrt(variance + 1e-3) * scale + offset


def rms_norm(x, scale, epsilon):
    return x / np.sqrt(np.mean(x**2, -1, keepdims=True) + epsilon) * scale


def layer_norm(x, scale, offset, epsilon):
    return rms_norm(x - x.mean(-1, keepdims=True), scale, epsilon) + offset


def local_response_normalization(x, radius, bias, alpha, beta):
    channels = np.arange(x.shape[-1])
    is_near = np.abs(channels[:, None] - channels) <= radius
    return x / (bias + alpha * x**2 @ is_near) ** beta


def cross_entropy(logits, labels):
    return -np.take_along_axis(log_softmax(logits, -1), labels[..., None], -1)[..., 0]


SAMPLES = [
    Sample("matmul", matrices, np.matmul, integers=True),
    Sample("matmul", transposed_matrices, lambda a, b, *_: a.mT @ b.mT, variant="transposed"),
    Sample("batch_norm", lambda d: (d.values(), *per_channel(d, 4)), batch_norm),
    Sample("layer_norm", lambda d: (d.values(), *per_channel(d, 2), 1e-3), layer_norm),
    Sample("rms_norm", lambda d: (d.values(), *per_channel(d, 1), 1e-3), rms_norm),
    Sample(
        "local_response_normalization",
        lambda d: (d.values(d.image), 1, 2, 0.5, 0.75),
        local_response_normalization,
    ),
    Sample(
        "softmax_cross_entropy",
        lambda d: (d.values(), d.indices(d.cube[:2], d.cube[2])),
        cross_entropy,
    ),
    Sample(
        "einsum",
        lambda d: ("bij,jk->ibk", list(matrices(d))),
        lambda equation, tensors: np.einsum(equation, *tensors),
        integers=True,
    ),
    Sample("dropout", lambda d: (d.values(), 0.25, SEED), reference=None),
    Sample("random_uniform", lambda d: (d.cube, SEED, -1, 2, d.dtype.name), reference=None),
    Sample("random_normal", lambda d: (d.cube, SEED, 1, 2, d.dtype.name), reference=None),
]
