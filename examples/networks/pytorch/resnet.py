"""ResNet-18 in PyTorch, straight from a checkpoint's arrays."""

import torch
from torch import Tensor
from torch.nn.functional import batch_norm, conv2d, linear, max_pool2d

from ..common import Array, Arrays


def logits(weights: dict[str, Tensor], images: Tensor) -> Tensor:
    def convolve(name: str, x: Tensor, stride: int, padding: int) -> Tensor:
        return conv2d(x, weights[f"{name}.weight"], stride=stride, padding=padding)

    def norm(name: str, x: Tensor) -> Tensor:
        mean, variance = weights[f"{name}.running_mean"], weights[f"{name}.running_var"]
        return batch_norm(x, mean, variance, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def block(name: str, x: Tensor, stride: int) -> Tensor:
        y = norm(f"{name}.bn1", convolve(f"{name}.conv1", x, stride, padding=1)).relu()
        y = norm(f"{name}.bn2", convolve(f"{name}.conv2", y, stride=1, padding=1))
        if f"{name}.downsample.0.weight" in weights:
            x = norm(f"{name}.downsample.1", convolve(f"{name}.downsample.0", x, stride, padding=0))
        return (x + y).relu()

    x = norm("bn1", convolve("conv1", images, stride=2, padding=3)).relu()
    x = max_pool2d(x, kernel_size=3, stride=2, padding=1)
    for stage, stride in [("layer1", 1), ("layer2", 2), ("layer3", 2), ("layer4", 2)]:
        x = block(f"{stage}.1", block(f"{stage}.0", x, stride), stride=1)
    return linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


class ResNet18(torch.nn.Module):
    """For `torch.onnx.export`. A weight is named as in the checkpoint, with `_` for each dot."""

    def __init__(self, checkpoint: Arrays) -> None:
        super().__init__()
        self.names = {name: name.replace(".", "_") for name in checkpoint}
        for name, array in checkpoint.items():
            self.register_buffer(self.names[name], torch.tensor(array))

    def forward(self, images: Tensor) -> Tensor:
        return logits({name: getattr(self, own) for name, own in self.names.items()}, images)


def saliency(checkpoint: Arrays, image: Array, label: int | None = None) -> tuple[Array, Array]:
    weights = {name: torch.tensor(array) for name, array in checkpoint.items()}
    pixels = torch.tensor(image, requires_grad=True)
    [scores] = logits(weights, pixels.permute(2, 0, 1)[None])
    chosen = scores.argmax() if label is None else label
    [gradient] = torch.autograd.grad(scores.softmax(0)[chosen], pixels)
    return scores.detach().numpy(), gradient.abs().numpy()
