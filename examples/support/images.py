"""Photographs as arrays: a single one, or a labelled set.

The samples are the two that scikit-learn ships, both from Flickr under CC BY 2.0
(https://creativecommons.org/licenses/by/2.0/), and are cropped and resized here:
china.jpg, https://www.flickr.com/photos/danielbuechele/6061409035/, and
flower.jpg, https://www.flickr.com/photos/vultilion/6056698931/.
scikit-learn attributes both to danielbuechele.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_image
from tqdm import tqdm

from .script import BadInput

Pixels = NDArray[np.uint8]  # [..., height, width, 3]

SAMPLES = ("china", "flower")
CROPS_PER_SAMPLE = 80

# Of ImageNet's red, green and blue. Pretrained weights expect them taken out.
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


class Dataset(NamedTuple):
    pixels: Pixels
    labels: NDArray[np.int32]
    classes: list[str]


def standardize(pixels: Pixels) -> NDArray[np.float32]:
    return (pixels.astype(np.float32) / 255 - MEAN) / DEVIATION


def sample_photograph(name: str) -> Image.Image:
    return Image.fromarray(load_sample_image(f"{name}.jpg"))


def open_photograph(path: Path) -> Image.Image:
    """Upright, and in 8-bit RGB."""
    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or "it is damaged, too large, or not a picture"
        raise BadInput(f"cannot read {path}: {reason}") from None
    if image.mode.startswith("I;16"):  # `convert` would clip these, not scale them.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert("RGB")


def central_square(image: Image.Image, size: int) -> Pixels:
    return np.asarray(ImageOps.fit(image, (size, size), Image.Resampling.BICUBIC))


def random_square(image: Image.Image, size: int, random: np.random.Generator) -> Pixels:
    side = random.uniform(0.3, 0.8) * min(image.size)
    left, top = (random.uniform(0, extent - side) for extent in image.size)
    return np.asarray(image.resize((size, size), box=(left, top, left + side, top + side)))


def sample_crops(size: int, random: np.random.Generator) -> Dataset:
    """Pieces of the sample photographs, each labelled with the one that it came from."""
    photographs = [sample_photograph(name) for name in SAMPLES]
    labels = np.arange(len(SAMPLES), dtype=np.int32).repeat(CROPS_PER_SAMPLE)
    crops = [random_square(photographs[label], size, random) for label in labels]
    return Dataset(np.stack(crops), labels, list(SAMPLES))


def read_folder(folder: Path, size: int) -> Dataset:
    """Each subfolder that holds pictures is a class. Damaged ones are skipped with a warning."""
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder")
    squares, names = [], []
    for path in tqdm(pictures_under(folder), desc="reading", unit="image", leave=False):
        try:
            squares.append(central_square(open_photograph(path), size))
        except BadInput as error:
            tqdm.write(f"skipped: {error}", file=sys.stderr)
        else:
            names.append(path.relative_to(folder).parts[0])
    classes, labels = np.unique(names, return_inverse=True)
    if len(classes) < 2:
        raise BadInput(
            f"{folder} needs a subfolder of pictures for each of at least two classes, "
            f"but has {len(classes)}"
        )
    return Dataset(np.stack(squares), labels.astype(np.int32), classes.tolist())


def pictures_under(folder: Path) -> list[Path]:
    suffixes = Image.registered_extensions()
    return sorted(
        path
        for path in folder.glob("*/**/*")
        if path.suffix.lower() in suffixes
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
