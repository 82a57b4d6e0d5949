"""Recurrent layers, and what is left of a wrapper once the reader has taken its layers out.

A recurrent layer takes a sequence, its mask or None, and perhaps a first state. It gives its
output and then its last state.
"""

from __future__ import annotations

from collections.abc import Callable

from gradloom._models.shapes import Tensor, ops
from gradloom._models.tfjs import layer_core
from gradloom._models.tfjs.keras_activations import for_recurrence
from gradloom._models.tfjs.layer_table import layer, require_rank, require_shapes

STATES = {"SimpleRNN": 1, "GRU": 1, "LSTM": 2}
_GATES = {"SimpleRNN": 1, "GRU": 3, "LSTM": 4}


def _recurrent(cell: str) -> Callable[..., Tensor]:
    def recurrent(
        x: Tensor,
        mask: Tensor,
        *first_state: Tensor,
        kernel: Tensor,
        recurrent_kernel: Tensor,
        bias: Tensor = None,
        units: int,
        activation: str = "tanh",
        recurrent_activation: str = "hard_sigmoid",
        reset_after: bool = False,
        go_backwards: bool = False,
        return_sequences: bool = False,
        return_state: bool = False,
    ) -> Tensor:
        require_rank(x, 3)
        width = _GATES[cell] * units
        require_shapes(
            kernel=(kernel, [x.shape[-1], width]),
            recurrent_kernel=(recurrent_kernel, [units, width]),
            bias=(bias, [2, width] if reset_after else [width]),
        )
        weights, state = (kernel, recurrent_kernel), first_state or [None] * STATES[cell]
        on_gate, on_value = for_recurrence(recurrent_activation), for_recurrence(activation)
        if cell == "LSTM":
            h, c = state
            uses = [on_gate, on_value, on_value]
            y, *last = ops.lstm(x, *weights, bias, h, c, mask, None, go_backwards, uses)
        elif cell == "GRU":
            (h,) = state
            biases = (bias[0], bias[1]) if reset_after and bias is not None else (bias, None)
            uses = [on_gate, on_value]
            y, *last = ops.gru(
                x, *weights, *biases, h, mask, go_backwards, uses, reset_after=reset_after
            )
        else:
            (h,) = state
            y, *last = ops.rnn(x, *weights, bias, h, mask, go_backwards, on_value)
        if not return_sequences:
            return last[0], *last
        return y[:, ::-1] if go_backwards else y, *last  # Keras keeps the order of the steps taken

    return recurrent


for _cell in STATES:
    layer(_cell, weights=["kernel", "recurrent_kernel", "bias"])(_recurrent(_cell))


@layer("Bidirectional")
def join_directions(forward: Tensor, backward: Tensor, *, merge_mode: str | None = None) -> Tensor:
    both = forward, backward[:, ::-1] if backward.ndim == 3 else backward
    if merge_mode is None:
        return both
    merges = {
        "concat": layer_core.concatenate,
        "sum": layer_core.add,
        "mul": layer_core.multiply,
        "ave": layer_core.average,
    }
    return merges[merge_mode](*both)


@layer("TimeDistributed")
def fold_steps(x: Tensor, like: Tensor = None) -> Tensor:
    """Folds the steps into the batch, or given a sequence, takes them out again."""
    if like is None:
        return ops.reshape(x, [x.shape[0] * x.shape[1], *x.shape[2:]])
    return ops.reshape(x, [*like.shape[:2], *x.shape[1:]])
