"""RNN, GRU and LSTM. A weight has the directions as its first axis, and a row for each gate."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gradloom._models.onnx.creation import arange
from gradloom._models.onnx.table import op
from gradloom._models.shapes import Tensor, ops
from gradloom._models.sizes import require_equal
from gradloom.dsl.diagnostics import Error

_PLAIN_ACTIVATIONS = ("relu", "tanh", "sigmoid", "softsign", "softplus")
_IS_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _activations(
    names: list[str], alphas: Iterator[float], betas: Iterator[float]
) -> Iterator[Any]:
    """As the library spells them. Only those that take an alpha or a beta use one up."""
    for name in map(str.lower, names):
        if name == "leakyrelu":
            yield ["leaky_relu", next(alphas, 0.01)]
        elif name == "hardsigmoid":
            yield ["hard_sigmoid", next(alphas, 0.2), next(betas, 0.5)]
        elif name in _PLAIN_ACTIVATIONS or (name == "elu" and next(alphas, 1) == 1):
            yield name
        else:
            raise Error(f"the activation {name!r} is not supported")


def _run(
    layer: Callable[..., Sequence[Tensor]],
    x: Tensor,
    weights: Sequence[Tensor | None],
    lengths: Tensor | None,
    states: Sequence[Tensor | None],
    usual_activations: list[str],
    direction: str = "forward",
    layout: int = 0,
    hidden_size: int | None = None,  # the weights tell
    activations: list[str] | None = None,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
) -> list[Tensor]:
    """Calls `layer` for each direction, with its activations, weights and first states."""
    directions, count = _IS_REVERSED[direction], len(usual_activations)
    firsts = [w.shape[0] for w in weights if w is not None]
    problem = f"its weights do not suit the direction {direction!r}"
    require_equal(firsts, [len(directions)] * len(firsts), problem)
    names = activations or usual_activations * len(directions)
    functions = list(_activations(names, iter(activation_alpha), iter(activation_beta)))
    x = x if layout else ops.transpose(x, [1, 0, 2])
    mask = None if lengths is None else lengths[:, None] > arange(x.shape[1])
    runs = [
        layer(
            functions[d * count : (d + 1) * count],
            x,
            *(None if w is None else w[d] for w in weights),
            *(None if s is None else s[:, d] if layout else s[d] for s in states),
            mask=mask,
            reverse=reverse,
            clip=clip,
        )
        for d, reverse in enumerate(directions)
    ]
    sequences, *last_states = zip(*runs)
    y = ops.stack(list(sequences), 2)
    y = y if mask is None else ops.where(mask[:, :, None, None], y, np.zeros((), y.dtype))
    y = y if layout else ops.transpose(y, [1, 2, 0, 3])
    return [y, *(ops.stack(list(last), layout) for last in last_states)]


def _halves(bias: Tensor | None) -> Sequence[Tensor | None]:
    return (None, None) if bias is None else (bias[: bias.size // 2], bias[bias.size // 2 :])


def _sum_of_halves(bias: Tensor | None) -> Tensor | None:
    return None if bias is None else ops.sum(ops.reshape(bias, [2, -1]), 0)


@op("RNN", since=7)
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor = None,
    lengths: Tensor = None,
    h: Tensor = None,
    **attributes: Any,
) -> list[Tensor]:
    def layer(functions: list[Any], x: Tensor, *tensors: Tensor, **options: Any) -> Any:
        w, r, b, h = tensors
        return ops.rnn(x, w.T, r.T, _sum_of_halves(b), h, activation=functions[0], **options)

    return _run(layer, x, [w, r, b], lengths, [h], ["Tanh"], **attributes)


@op("GRU", since=7)
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor = None,
    lengths: Tensor = None,
    h: Tensor = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> list[Tensor]:
    def layer(functions: list[Any], x: Tensor, *tensors: Tensor, **options: Any) -> Any:
        w, r, b, h = tensors
        options |= {"activations": functions, "reset_after": bool(linear_before_reset)}
        return ops.gru(x, w.T, r.T, *_halves(b), h, **options)

    return _run(layer, x, [w, r, b], lengths, [h], ["Sigmoid", "Tanh"], **attributes)


@op("LSTM", since=7)
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor = None,
    lengths: Tensor = None,
    h: Tensor = None,
    c: Tensor = None,
    p: Tensor = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> list[Tensor]:
    def layer(functions: list[Any], x: Tensor, *tensors: Tensor, **options: Any) -> Any:
        w, r, b, p, h, c = tensors
        if p is not None:
            into_i, into_o, into_f = ops.split(p, 3)
            options["peepholes"] = ops.stack([into_i, into_f, into_o])
        options |= {"activations": functions, "gates": "iofg"}
        return ops.lstm(x, w.T, r.T, _sum_of_halves(b), h, c, **options)

    if input_forget:
        raise Error("input_forget is not supported")
    return _run(layer, x, [w, r, b, p], lengths, [h, c], ["Sigmoid", "Tanh", "Tanh"], **attributes)
