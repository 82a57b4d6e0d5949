import re
from functools import partial

import numpy as np
import pytest
from networks import mobilenet
from PIL import ExifTags, Image
from support.images import open_photograph, read_folder


def save(path, colour, mode="RGB"):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (50, 40), colour).convert(mode).save(path)


def test_the_full_model_has_the_published_size():
    parameters = mobilenet.MobileNetV2().initial_parameters(np.random.default_rng(0))
    assert sum(array.size for array in parameters.values()) == 3_504_872


def test_learns_to_tell_the_samples_apart(run_example, monkeypatch):
    reduced = partial(mobilenet.MobileNetV2, stem=8, stages=(mobilenet.Stage(2, 8, 1, 2),), head=16)
    monkeypatch.setattr(mobilenet, "MobileNetV2", reduced)
    printed = run_example("train_mobilenet.py", "--size", 32, "--rate", 0.01)
    assert float(re.search(r"held-out images: ([\d.]+)%", printed.out)[1]) >= 95
    assert "training: 100%" in printed.err


def test_reads_a_folder_with_all_its_clutter(tmp_path, capsys):
    save(tmp_path / "dark/a.PNG", "black", mode="L")
    save(tmp_path / "dark/more/b.gif", "black", mode="P")
    save(tmp_path / "red/a.png", "red", mode="RGBA")
    save(tmp_path / ".thumbnails/a.png", "blue")
    save(tmp_path / "loose.png", "blue")
    (tmp_path / "empty").mkdir()
    (tmp_path / "red/notes.txt").write_text("red things")
    (tmp_path / "red/damaged.jpg").write_text("not a picture")

    pixels, labels, classes = read_folder(tmp_path, size=32)
    assert (classes, labels.tolist(), pixels.shape) == (["dark", "red"], [0, 0, 1], (3, 32, 32, 3))
    assert pixels[:, 0, 0].tolist() == [[0, 0, 0], [0, 0, 0], [255, 0, 0]]
    assert re.search(r"skipped: .*damaged\.jpg", capsys.readouterr().err)


def test_turns_a_photograph_upright(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (50, 40)).save(tmp_path / "sideways.jpg", exif=exif)
    assert open_photograph(tmp_path / "sideways.jpg").size == (40, 50)


def test_scales_16_bit_grey(tmp_path):
    Image.fromarray(np.full((4, 4), 0x8000, np.uint16)).save(tmp_path / "grey.png")
    assert open_photograph(tmp_path / "grey.png").getpixel((0, 0)) == (128, 128, 128)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "photos is not a folder"),
        (["a.png"], "at least two classes, but has 0"),
        (["cats/a.png"], "at least two classes, but has 1"),
        (["cats/a.png", "dogs/a.png"], "less than a --batch of 8"),
    ],
)
def test_explains_an_unusable_folder(run_example, tmp_path, files, message):
    for name in files:
        save(tmp_path / "photos" / name, "white")
    with pytest.raises(SystemExit, match=message):
        run_example("train_mobilenet.py", "photos")
