"""Products, normalisations, losses and random numbers."""

from benchmarks.row import Tensor
from benchmarks.sets.ops.case import MATRIX, Case, F, floats, integers, torch

WIDTH = 768
TOKENS, PER_FEATURE = floats((2048, WIDTH)), floats((WIDTH,), 0.5, 2)
SQUARE, HEADS = floats((512, 512)), floats((32, 128, 64))
SCORES = "bqd,bkd->bqk"
SEED = {"seed": 7}


def batch_norm(x: Tensor, mean: Tensor, variance: Tensor, offset: Tensor, scale: Tensor) -> Tensor:
    """The built-in gives the statistics no gradient."""
    factor = scale * torch.rsqrt(variance + 1e-3)
    return torch.addcmul(offset - mean * factor, x, factor)


def local_response_normalization(x: Tensor) -> Tensor:
    """Faster than the built-in, which pools in three dimensions."""
    squares = F.pad(x * x, [2, 2])
    total = sum(squares[..., start : start + x.shape[-1]] for start in range(5))
    return x * total.add_(1).rsqrt()


CASES = [
    Case("matmul", {"a": SQUARE, "b": SQUARE}, lambda a, b: a @ b),
    Case(
        "matmul",
        {"a": SQUARE, "b": SQUARE},
        lambda a, b: a.T @ b.T,
        {"transpose_a": True, "transpose_b": True},
        variant="transposed",
    ),
    Case(
        "einsum",
        {"q": HEADS, "k": HEADS},
        lambda q, k: torch.bmm(q, k.mT),
        {"equation": SCORES},
        [(32, 128, 128)],
    ),
    Case(
        "batch_norm",
        {"x": TOKENS, **dict.fromkeys(["mean", "variance", "offset", "scale"], PER_FEATURE)},
        batch_norm,
    ),
    Case(
        "layer_norm",
        {"x": TOKENS, "gain": PER_FEATURE, "bias": PER_FEATURE},
        lambda x, gain, bias: F.layer_norm(x, [WIDTH], gain, bias),
    ),
    Case(
        "rms_norm",
        {"x": TOKENS, "gain": PER_FEATURE},
        lambda x, gain: F.rms_norm(x, [WIDTH], gain, 1e-6),
    ),
    Case(
        "local_response_normalization",
        {"x": floats((8, 28, 28, 96))},
        local_response_normalization,
        {"depth_radius": 2},
    ),
    Case(
        "softmax_cross_entropy",
        {"labels": integers((1024,), 1024), "logits": floats()},
        lambda labels, logits: F.cross_entropy(logits, labels, reduction="none"),
        results=[(1024,)],
    ),
    Case(
        "dropout",
        {"x": floats()},
        lambda x: F.dropout(x, 0.1),
        SEED | {"rate": 0.1},
        is_random=True,
    ),
    Case(
        "random_uniform",
        {},
        lambda: torch.rand(MATRIX),
        SEED | {"shape": MATRIX},
        [MATRIX],
        is_random=True,
    ),
    Case(
        "random_normal",
        {},
        lambda: torch.randn(MATRIX),
        SEED | {"shape": MATRIX},
        [MATRIX],
        is_random=True,
    ),
]
