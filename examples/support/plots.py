"""The pictures that the scripts save. They need no screen."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray


def save_losses(path: Path, training: Sequence[float], held_out: Mapping[int, float]) -> None:
    """`training` has a loss for every step, and `held_out` for some."""
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(range(1, len(training) + 1), training, linewidth=1, label="training batch")
    axes.plot(list(held_out), list(held_out.values()), "o-", markersize=4, label="held out")
    axes.set(xlabel="step", ylabel="cross-entropy, nats per character")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=120)


def save_saliency(
    path: Path, pixels: NDArray[np.uint8], saliency: NDArray[np.float32], title: str
) -> None:
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    left, right = figure.subplots(1, 2, subplot_kw={"xticks": [], "yticks": []})
    left.imshow(pixels)
    left.set_title(title)
    strongest = saliency.max(-1)
    # A few outliers would leave the rest black.
    right.imshow(strongest, cmap="inferno", vmin=0, vmax=np.percentile(strongest, 99.5))
    right.set_title("size of the probability's gradient")
    figure.savefig(path, dpi=120)
