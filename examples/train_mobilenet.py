"""Trains MobileNetV2 from scratch to sort photographs into classes."""

import argparse
from pathlib import Path

import numpy as np
from networks import adam, mobilenet
from networks.common import Array, Arrays
from support.script import BadInput, integer_from, needing_extras, non_negative, run

with needing_extras():
    from support.images import Dataset, read_folder, sample_crops, standardize
    from tqdm import trange

HELD_OUT_SHARE = 0.2


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", nargs="?", type=Path, help="has a subfolder for each class (default: samples)")
    add("--steps", type=integer_from(1), default=100, help="default: %(default)s")
    add("--batch", type=integer_from(2), default=8, help="default: %(default)s")
    add("--size", type=integer_from(32), default=224, help="in pixels (default: %(default)s)")
    add("--rate", type=non_negative, default=1e-3, help="at the start (default: %(default)s)")
    add("--seed", type=integer_from(0), default=0)
    return parser.parse_args()


def train(
    model: mobilenet.MobileNetV2,
    data: Dataset,
    training: Array,
    options: argparse.Namespace,
    random: np.random.Generator,
) -> tuple[Arrays, mobilenet.Statistics, list[float]]:
    state, running = adam.start(model.initial_parameters(random)), model.initial_statistics()
    losses = []
    progress = trange(options.steps, desc="training", unit="step")
    for index in progress:
        batch = random.choice(training, options.batch, replace=False)
        # Slowing down to the end also lets the running averages catch up with the weights.
        rate = options.rate * (1 - index / options.steps)
        state, running, loss = mobilenet.step(
            model, state, running, standardize(data.pixels[batch]), data.labels[batch], rate
        )
        losses.append(float(loss))
        progress.set_postfix(loss=f"{loss:.3f}", refresh=False)
    return state.parameters, running, losses


def main() -> None:
    options = parse_options()
    random = np.random.default_rng(options.seed)
    if options.folder:
        data = read_folder(options.folder, options.size)
    else:
        data = sample_crops(options.size, random)
    count = len(data.labels)
    held_out, training = np.split(random.permutation(count), [max(1, int(HELD_OUT_SHARE * count))])
    if len(training) < options.batch:
        raise BadInput(
            f"{len(training)} of the {count} images are for training, "
            f"which is less than a --batch of {options.batch}"
        )

    model = mobilenet.MobileNetV2(classes=len(data.classes))
    print(f"{count} images in {model.classes} classes. The first step compiles the model.")
    parameters, running, losses = train(model, data, training, options, random)
    print(f"Loss: {losses[0]:.3f} at first, {np.mean(losses[-10:]):.3f} at the end")

    guesses = [
        mobilenet.predict(model, parameters, running, standardize(pixels[None])).argmax()
        for pixels in data.pixels[held_out]
    ]
    accuracy = np.mean(guesses == data.labels[held_out])
    print(f"Accuracy on {len(held_out)} held-out images: {accuracy:.1%}")


if __name__ == "__main__":
    run(main)
