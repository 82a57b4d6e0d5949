"""The activations that a layer's config can name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gradloom._models.shapes import Tensor, ops

# The reader gives this name to the `hard_sigmoid` of Keras 3, which has another slope.
HARD_SIGMOID_3 = "hard_sigmoid_3"


def _ramp(x: Tensor, slope: float) -> Tensor:
    return ops.clip_by_value(slope * x + 0.5, 0, 1)


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda x: x,
    "elu": ops.elu,
    "exponential": ops.exp,
    "gelu": ops.gelu,
    "gelu_new": lambda x: ops.gelu(x, True),
    "hard_sigmoid": lambda x: _ramp(x, 0.2),
    HARD_SIGMOID_3: lambda x: _ramp(x, 1 / 6),
    "hard_silu": lambda x: x * _ramp(x, 1 / 6),
    "hard_swish": lambda x: x * _ramp(x, 1 / 6),
    "leaky_relu": lambda x: ops.leaky_relu(x, 0.2),
    "log_softmax": ops.log_softmax,
    "mish": lambda x: x * ops.tanh(ops.softplus(x)),
    "relu": ops.relu,
    "relu6": ops.relu6,
    "selu": ops.selu,
    "sigmoid": ops.sigmoid,
    "silu": ops.silu,
    "softmax": ops.softmax,
    "softplus": ops.softplus,
    "softsign": ops.softsign,
    "swish": ops.silu,
    "tanh": ops.tanh,
}

_IN_RECURRENCES = {
    "hard_sigmoid": ["hard_sigmoid", 0.2, 0.5],
    HARD_SIGMOID_3: ["hard_sigmoid", 1 / 6, 0.5],
    "leaky_relu": ["leaky_relu", 0.2],
    "swish": "silu",
}


def for_recurrence(name: str) -> Any:
    """As the library's recurrent layers spell it."""
    return _IN_RECURRENCES.get(name, name)
