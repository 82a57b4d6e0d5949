import os
import re

import huggingface_hub
import numpy as np
import pytest
from networks import resnet
from PIL import Image
from safetensors.numpy import load_file, save_file
from support.images import central_square, sample_photograph, standardize

import gradloom as gl


def test_draws_a_picture_with_local_weights(run_example, tmp_path, resnet_checkpoint):
    save_file(resnet_checkpoint, tmp_path / "weights")
    sample_photograph("flower").save(tmp_path / "flower.png")
    printed = run_example("saliency.py", "flower.png", "--weights", "weights", "--size", 40)

    image = standardize(central_square(sample_photograph("flower"), 40))
    scores, _ = resnet.saliency(resnet.from_checkpoint(resnet_checkpoint), image, None)
    assert int(re.match(r"class +(\d+)", printed.out)[1]) == scores.argmax()
    with Image.open(tmp_path / "saliency.png") as picture:
        assert picture.format == "PNG"


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, ["absent.jpg"], "cannot read absent.jpg: No such file"),
        ({}, ["weights"], "not a picture"),
        ({}, ["--weights", "absent"], "cannot read absent as safetensors"),
        ({}, ["--weights", __file__], "as safetensors"),
        ({}, ["--label", 7], "less than 7"),
        ({"conv1.weight": np.zeros(3)}, [], "not a ResNet-18: conv1.weight has the shape"),
        ({"layer1.2.conv1.weight": np.zeros(3)}, [], "more than two blocks"),
    ],
)
def test_explains_bad_input(run_example, tmp_path, resnet_checkpoint, changes, options, message):
    save_file(resnet_checkpoint | changes, tmp_path / "weights")
    with pytest.raises(SystemExit, match=message):
        run_example("saliency.py", "--weights", "weights", *options)


def test_suggests_a_local_file_when_the_download_fails(run_example, monkeypatch):
    def fail(*_):
        raise ConnectionError("no network")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)
    with pytest.raises(SystemExit, match="give a file with --weights\nno network"):
        run_example("saliency.py")


@pytest.mark.skipif(
    not os.environ.get("GRADLOOM_TEST_DOWNLOADS"),
    reason="set GRADLOOM_TEST_DOWNLOADS=1 to download",
)
def test_pretrained_weights_agree_with_pytorch(torch):
    from networks.pytorch import resnet as twin

    path = huggingface_hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    checkpoint = gl.tree_map(np.float64, load_file(path))
    # In f32, rounding takes a few of two million activations across a kink, in either library.
    image = standardize(central_square(sample_photograph("china"), 224)).astype(np.float64)
    weights = gl.tree_map(np.float64, resnet.from_checkpoint(checkpoint))
    results = resnet.saliency(weights, image)
    for got, wanted in zip(results, twin.saliency(checkpoint, image)):
        assert np.linalg.norm(got - wanted) < 1e-12 * np.linalg.norm(wanted)
