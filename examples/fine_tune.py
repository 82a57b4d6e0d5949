"""Fine-tunes an ONNX image classifier on new classes, and exports the result to C."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from networks import adam
from networks.common import Array, Arrays, cross_entropy, linear, linear_parameters
from support.script import integer_from, make_folder, needing_extras, non_negative, run

import gradloom as gl

with needing_extras():
    from support.images import DEVIATION, MEAN, read_folder, sample_crops
    from tqdm import trange

HELD_OUT_SHARE = 0.2


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", type=Path, help="takes [batch, 3, size, size], standardised as for ImageNet")
    add("folder", nargs="?", type=Path, help="has a subfolder for each class (default: samples)")
    add("--steps", type=integer_from(1), default=30, help="default: %(default)s")
    add("--batch", type=integer_from(1), default=8, help="default: %(default)s")
    add("--size", type=integer_from(1), default=224, help="in pixels (default: %(default)s)")
    add("--rate", type=non_negative, default=1e-4, help="at the start (default: %(default)s)")
    add("--seed", type=integer_from(0), default=0)
    add("--output", type=Path, default="out", help="a folder (default: %(default)s)")
    return parser.parse_args()


def features(model: Any, weights: Arrays, pixels: Array) -> Array:
    """The model's scores for its old classes, standardised, of one image of [size, size, 3]."""
    image = ((pixels / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)
    scores = model.apply(weights, image[None])[model.outputs[0]].ravel()
    return (scores - scores.mean()) / np.sqrt(scores.var() + 1e-5)


def logits(model: Any, parameters: dict[str, Arrays], pixels: Array) -> Array:
    return linear(parameters["new"], "head", features(model, parameters["imported"], pixels))


def initial_parameters(model: Any, pixels: Array, classes: int) -> dict[str, Arrays]:
    """Filters and matrices are trained. Vectors stay, as batch norm's statistics must."""
    imported = {name: array for name, array in model.params.items() if array.ndim > 1}
    head = np.zeros((len(features(model, {}, pixels)), classes), np.float32)
    return {"imported": imported, "new": linear_parameters("head", head)}


@partial(gl.jit, static_argnums=0, donate_argnums=1)
def step(
    model: Any, state: adam.State, pixels: Array, labels: Array, rate: float
) -> tuple[adam.State, Array]:
    def loss(parameters: dict[str, Arrays]) -> Array:
        # With `vmap`, even a file that fixes its batch at 1 trains on several images at once.
        return cross_entropy(gl.vmap(partial(logits, model, parameters))(pixels), labels)

    value, gradients = gl.value_and_grad(loss)(state.parameters)
    return adam.update(state, gradients, rate), value


def main() -> None:
    options = parse_options()
    make_folder(options.output)
    model, random = gl.load_model(options.model), np.random.default_rng(options.seed)
    if options.folder:
        data = read_folder(options.folder, options.size)
    else:
        data = sample_crops(options.size, random)
    count = len(data.labels)
    held_out, training = np.split(random.permutation(count), [max(1, int(HELD_OUT_SHARE * count))])

    def pixels(chosen: Array) -> Array:
        return data.pixels[chosen].astype(np.float32)

    print(f"{count} images in the classes {', '.join(data.classes)}. The first step compiles.")
    state = adam.start(initial_parameters(model, pixels(0), len(data.classes)))
    progress = trange(options.steps, desc="training", unit="step")
    for index in progress:
        batch = random.choice(training, options.batch)
        rate = options.rate * (1 - index / options.steps)
        state, loss = step(model, state, pixels(batch), data.labels[batch], rate)
        progress.set_postfix(loss=f"{loss:.3f}", refresh=False)

    @gl.jit  # It closes over the weights, so they go into the object file.
    def classify(pixels: Array) -> Array:
        return gl.ops.softmax(logits(model, state.parameters, pixels))

    results = np.stack([classify(pixels(k)) for k in held_out])
    accuracy = np.mean(results.argmax(1) == data.labels[held_out])
    print(f"Accuracy on {len(held_out)} held-out images: {accuracy:.1%}")

    written = classify.lower(pixels(0)).export(options.output / "classifier")
    sample = options.output / "sample.rgb"
    sample.write_bytes(data.pixels[held_out[0]].tobytes())
    print(f"Wrote {', '.join(map(str, written))}")
    print(f"For {sample}, classify.c should print", *(f"{p:.3f}" for p in results[0]))


if __name__ == "__main__":
    run(main)
