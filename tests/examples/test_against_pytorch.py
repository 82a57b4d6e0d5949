import numpy as np
import pytest
from networks import adam, gpt, mobilenet, resnet
from networks.mobilenet import MobileNetV2, Stage

import gradloom as gl

# With and without expansion, stride and shortcut.
SMALL_MOBILENET = MobileNetV2(5, stem=8, stages=(Stage(1, 6, 1, 1), Stage(3, 10, 2, 2)), head=24)
TINY_GPT = gpt.Gpt(vocabulary=11, context=9, width=12, heads=2, depth=2)
RATE = 1e-3


def assert_close(got, wanted, name=""):
    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5, err_msg=name)


def perturbed(parameters, random):
    """Gains of 1 and biases of 0 would hide a mix-up between them."""
    return {
        name: array + 0.1 * random.standard_normal(array.shape, np.float32)
        for name, array in parameters.items()
    }


def assert_same_gradients(first_state, trainer, axes):
    assert first_state.means.keys() == trainer.parameters.keys()
    for name, mean in first_state.means.items():
        gradient = mean.transpose(axes.get(name, range(mean.ndim))) / (1 - adam.MEAN_DECAY)
        assert_close(gradient, trainer.parameters[name].grad, name)


def test_adam(torch):
    random = np.random.default_rng(0)
    state = adam.start({"w": random.standard_normal(50, np.float32)})
    twin = torch.tensor(state.parameters["w"])
    optimizer = torch.optim.Adam([twin], lr=0.1)
    update = gl.jit(adam.update)
    for _ in range(20):
        # Some are small enough for epsilon to count.
        gradient = (random.standard_normal(50) * np.logspace(-10, 2, 50)).astype(np.float32)
        state = update(state, {"w": gradient}, 0.1)
        twin.grad = torch.tensor(gradient)
        optimizer.step()
    assert_close(state.parameters["w"], twin)


@pytest.mark.slow
def test_mobilenet_trains_and_predicts(torch):
    from networks.pytorch.mobilenet import MobileNetTrainer, filter_axes

    model, random = SMALL_MOBILENET, np.random.default_rng(0)
    parameters = perturbed(model.initial_parameters(random), random)
    state, running = adam.start(parameters), model.initial_statistics()
    trainer = MobileNetTrainer(model, parameters, RATE)
    axes = {f"{layer.name}.filter": filter_axes(layer) for layer in model.convolutions()}
    images = random.standard_normal((4, 18, 18, 3), np.float32)
    labels = random.integers(model.classes, size=4)

    for index in range(3):
        state, running, loss = mobilenet.step(model, state, running, images, labels, RATE)
        assert_close(loss, trainer.step(torch.tensor(images), torch.tensor(labels)))
        # Only now: where the true gradient is 0, Adam turns rounding errors into whole steps.
        # Batch statistics cancel those steps in the loss, but the running means record them.
        if index == 0:
            assert_same_gradients(state, trainer, axes)
            for name, statistics in running.items():
                assert_close(statistics, np.stack(trainer.running[name]), name)

    untrained = MobileNetTrainer(model, parameters, RATE)
    untrained.running = gl.tree_map(torch.tensor, running)
    wanted = untrained.logits(torch.tensor(images), training=False).detach()
    assert_close(mobilenet.predict(model, parameters, running, images), wanted)


def test_gpt_trains(torch):
    from networks.pytorch.gpt import GptTrainer

    model, random = TINY_GPT, np.random.default_rng(0)
    parameters = perturbed(model.initial_parameters(random), random)
    state, trainer = adam.start(parameters), GptTrainer(model, parameters, RATE)
    for index in range(5):
        tokens, targets = random.integers(model.vocabulary, size=(2, 3, model.context))
        state, loss = gpt.step(model, state, tokens, targets, RATE)
        assert_close(loss, trainer.step(torch.tensor(tokens), torch.tensor(targets)))
        if index == 0:
            assert_same_gradients(state, trainer, axes={})


@pytest.mark.slow
@pytest.mark.parametrize("label", [None, 3])
def test_resnet_saliency(torch, resnet_checkpoint, label):
    from networks.pytorch import resnet as twin

    image = np.random.default_rng(0).standard_normal((40, 40, 3), np.float32)
    scores, saliency = resnet.saliency(resnet.from_checkpoint(resnet_checkpoint), image, label)
    wanted_scores, wanted_saliency = twin.saliency(resnet_checkpoint, image, label)
    assert_close(scores, wanted_scores)
    assert_close(saliency / wanted_saliency.max(), wanted_saliency / wanted_saliency.max())
