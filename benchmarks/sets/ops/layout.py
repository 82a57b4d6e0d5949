"""Ops that move elements to positions known at compile time."""

from benchmarks.row import Shape, Tensor
from benchmarks.sets.ops.case import CUBE, MATRIX, Case, F, floats, torch

X = {"x": floats(CUBE)}
PAIR = dict.fromkeys("ab", floats(CUBE))
PADDINGS = [[0, 0], [2, 2], [2, 2]]
NO_MARGINS = [[0, 0], [0, 0]]
SPACE, BATCHES = (8, 56, 56, 64), (32, 28, 28, 64)


def transpose(shape: Shape, *perm: int) -> Case:
    result = tuple(shape[axis] for axis in perm)
    return Case(
        "transpose",
        {"x": floats(shape)},
        lambda x: x.permute(perm),
        {"perm": perm},
        [result],
        variant=f"by {''.join(map(str, perm))}",
    )


def joins_and_cuts(axis: int, variant: str) -> list[Case]:
    before, size, after = CUBE[:axis], CUBE[axis], CUBE[axis + 1 :]
    doubled, half = (*before, 2 * size, *after), (*before, size // 2, *after)
    stacked = (*CUBE, 2) if axis else (2, *CUBE)
    new_axis = len(CUBE) if axis else 0
    return [
        Case(
            "concat",
            PAIR,
            lambda *xs: torch.cat(xs, axis),
            {"axis": axis},
            [doubled],
            variant=variant,
        ),
        Case(
            "stack",
            PAIR,
            lambda *xs: torch.stack(xs, new_axis),
            {"axis": new_axis},
            [stacked],
            variant=variant,
        ),
        Case(
            "split",
            X,
            lambda x: x.chunk(2, axis),
            {"num_or_size_splits": 2, "axis": axis},
            [half] * 2,
            variant=variant,
        ),
        Case(
            "unstack",
            {"x": floats(stacked)},
            lambda x: x.unbind(new_axis),
            {"axis": new_axis},
            [CUBE] * 2,
            variant=variant,
        ),
        Case("reverse", X, lambda x: x.flip(axis), {"axis": axis}, variant=variant),
    ]


def space_to_batch(x: Tensor) -> Tensor:
    return x.view(8, 28, 2, 28, 2, 64).permute(2, 4, 0, 1, 3, 5).reshape(BATCHES)


def batch_to_space(x: Tensor) -> Tensor:
    return x.view(2, 2, 8, 28, 28, 64).permute(2, 3, 0, 4, 1, 5).reshape(SPACE)


CASES = [
    Case("reshape", X, lambda x: x.view(MATRIX), {"shape": MATRIX}, [MATRIX]),
    Case("expand_dims", X, lambda x: x.unsqueeze(0), results=[(1, *CUBE)]),
    Case("squeeze", {"x": floats((1, *CUBE))}, lambda x: x.squeeze(), results=[CUBE]),
    transpose(MATRIX, 1, 0),
    transpose((1001, 999), 1, 0),
    transpose(CUBE, 1, 0, 2),
    transpose(CUBE, 2, 1, 0),
    transpose(SPACE, 0, 3, 1, 2),
    transpose((8, 3, 224, 224), 0, 2, 3, 1),
    *joins_and_cuts(0, "first axis"),
    *joins_and_cuts(2, "last axis"),
    Case(
        "broadcast_to",
        {"x": floats((64, 1, 128))},
        lambda x: x.expand(CUBE),
        {"shape": CUBE},
        [CUBE],
    ),
    Case("tile", {"x": floats((512, 512))}, lambda x: x.repeat(2, 2), {"reps": [2, 2]}, [MATRIX]),
    Case("slice", X, lambda x: x[2:, 4:, 8:], {"begin": [2, 4, 8]}, [(62, 124, 120)]),
    Case("pad", X, lambda x: F.pad(x, [2] * 4), {"paddings": PADDINGS}, [(64, 132, 132)]),
    Case(
        "mirror_pad",
        X,
        lambda x: F.pad(x, [2] * 4, "reflect"),
        {"paddings": PADDINGS, "mode": "reflect"},
        [(64, 132, 132)],
    ),
    Case(
        "space_to_batch_nd",
        {"x": floats(SPACE)},
        space_to_batch,
        {"block_shape": [2, 2], "paddings": NO_MARGINS},
        [BATCHES],
    ),
    Case(
        "batch_to_space_nd",
        {"x": floats(BATCHES)},
        batch_to_space,
        {"block_shape": [2, 2], "crops": NO_MARGINS},
        [SPACE],
    ),
]
