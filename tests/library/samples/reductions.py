"""Reductions and scans. The axis decides how they are vectorised, so it varies."""

import math

import numpy as np
from library.samples.record import Sample

AXES = {"first": 0, "middle": 1, "last": -1}


def log_sum_exp(x, axis, keep_dims=False):
    return np.log(np.sum(np.exp(x), axis, keepdims=keep_dims))


def log_softmax(x, axis):
    return x - log_sum_exp(x, axis, keep_dims=True)


def exclusive_reverse_cumsum(x, axis, *_):
    return np.sum(x, axis, keepdims=True) - np.cumsum(x, axis)


def values(d):
    return d.values()


def factors(d):
    """Near 1, so that a long product stays in range."""
    return d.nonzero() if d.dtype.kind == "i" else d.values(low=0.8, high=1.2)


def along(op, reference, axes, draw=values, **options):
    return [
        Sample(op, lambda d, axis=AXES[name]: (draw(d), axis), reference, variant=name, **options)
        for name in axes.split()
    ]


def rarely(d):
    """True in about half of the rows."""
    return d.flags(share=math.log(2) / d.cube[-1])


SAMPLES = [
    *along("sum", np.sum, "first middle last", integers=True),
    Sample("sum", lambda d: (d.positive(),), np.sum, variant="all"),
    Sample("mean", lambda d: (d.values(), (0, 2)), np.mean),
    Sample("moments", lambda d: (d.values(), (0, 1)), lambda x, a: (x.mean(a), x.var(a))),
    *along("max", np.max, "first last", integers=True),
    *along("min", np.min, "middle", integers=True),
    *along("prod", np.prod, "first last", factors, integers=True),
    *along("log_sum_exp", log_sum_exp, "middle"),
    *along("any", np.any, "last", rarely, result=bool),
    *along("all", np.all, "first", lambda d: ~rarely(d), result=bool),
    *along("arg_max", np.argmax, "first last", lambda d: d.whole(), integers=True, result=np.int32),
    *along("arg_min", np.argmin, "middle", integers=True, result=np.int32),
    *along("softmax", lambda x, axis: np.exp(log_softmax(x, axis)), "first last"),
    *along("log_softmax", log_softmax, "middle"),
    *along("cumsum", np.cumsum, "first last", integers=True),
    Sample(
        "cumsum",
        lambda d: (d.values(), 1, True, True),
        exclusive_reverse_cumsum,
        variant="exclusive-reverse",
    ),
    *along("cumprod", np.cumprod, "middle", factors, integers=True),
]
