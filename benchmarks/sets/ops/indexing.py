"""Ops that read or write at positions given by a tensor, and resizes."""

from benchmarks.row import CHANNELS_LAST, Shape, Tensor
from benchmarks.sets.ops.case import CUBE, MATRIX, Case, F, floats, integers, torch

ROWS = (8192, 128)
PAIRS = integers((8192, 2), 64)


def flat(pairs: Tensor) -> Tensor:
    """PyTorch is faster with one index than with two."""
    return pairs[:, 0] * CUBE[1] + pairs[:, 1]


def scatter_nd(pairs: Tensor, updates: Tensor) -> Tensor:
    return torch.zeros(ROWS).index_add_(0, flat(pairs), updates).view(CUBE)


def one_hot(indices: Tensor) -> Tensor:
    return torch.zeros(MATRIX, dtype=torch.int32).scatter_(1, indices[:, None], 1)


def resizes(shape: Shape, size: int) -> list[Case]:
    images = {"images": floats(shape, layout=CHANNELS_LAST)}
    result = [(shape[0], size, size, shape[3])]
    centred = {"size": [size, size], "half_pixel_centers": True}
    return [
        Case(
            "resize_bilinear",
            images,
            lambda x: F.interpolate(x, size, mode="bilinear"),
            centred,
            result,
            CHANNELS_LAST,
        ),
        Case(
            "resize_nearest_neighbor",
            images,
            lambda x: F.interpolate(x, size),
            {"size": [size, size]},
            result,
            CHANNELS_LAST,
        ),
    ]


CASES = [
    Case(
        "gather",
        {"indices": integers((8192,), 4096), "x": floats((4096, 128))},
        lambda indices, x: x.index_select(0, indices),
        results=[ROWS],
        variant="rows",
    ),
    Case(
        "gather",
        {"indices": integers((1024,), 1024), "x": floats()},
        lambda indices, x: x.gather(1, indices.expand(MATRIX)),
        {"axis": 1},
        variant="last axis",
    ),
    Case(
        "gather",
        {"indices": integers(MATRIX, 1024), "x": floats()},
        lambda indices, x: x.gather(1, indices),
        {"axis": 1, "batch_dims": 1},
        variant="within each row",
    ),
    Case(
        "gather_nd",
        {"indices": PAIRS, "x": floats(CUBE)},
        lambda pairs, x: x.view(ROWS).index_select(0, flat(pairs)),
        results=[ROWS],
    ),
    Case(
        "scatter_nd",
        {"indices": PAIRS, "updates": floats(ROWS)},
        scatter_nd,
        {"shape": CUBE},
        [CUBE],
    ),
    Case(
        "unsorted_segment_sum",
        {"segment_ids": integers((8192,), 512), "x": floats(ROWS)},
        lambda ids, x: torch.zeros(512, 128).index_add_(0, ids, x),
        {"num_segments": 512},
        [(512, 128)],
    ),
    Case("one_hot", {"indices": integers((1024,), 1024)}, one_hot, {"depth": 1024}, [MATRIX]),
    *resizes((8, 32, 32, 64), 64),
    *resizes((8, 256, 256, 3), 160),
]
