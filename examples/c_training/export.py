"""Exports the training step of ../digits.py, and writes its data for train.c to read."""

import argparse
import sys
from pathlib import Path

import numpy as np

import gradloom as gl

sys.path.insert(0, str(Path(__file__).parents[1]))
import digits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target", default="host")
    options = parser.parse_args()

    # The same split, first parameters and batches as in Python, so the result is the same too.
    data, random = digits.load_digits(), np.random.default_rng(0)
    order = random.permutation(len(data.images))
    images, labels = (data.images[order] / 16).astype("<f4"), data.target[order].astype("<i4")
    parameters = digits.initial_parameters(random)
    training = np.arange(digits.HELD_OUT, len(images), dtype="<i4")
    epochs = [random.permutation(training) for _ in range(digits.EPOCHS)]

    batch = gl.Spec((digits.BATCH, 8, 8, 1)), gl.Spec((digits.BATCH,), "int32")
    step = digits.step.lower(parameters, parameters, *batch, digits.LEARNING_RATE)
    step.export(options.folder / "digits_step", target=options.target)
    predict = digits.probabilities.lower(parameters, gl.Spec((digits.HELD_OUT, 8, 8, 1)))
    predict.export(options.folder / "digits_predict", target=options.target)

    arrays = [images, labels, *epochs, *parameters.values()]
    (options.folder / "digits.bin").write_bytes(b"".join(array.tobytes() for array in arrays))


if __name__ == "__main__":
    main()
