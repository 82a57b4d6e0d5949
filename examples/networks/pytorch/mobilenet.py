"""MobileNetV2 in PyTorch, channels-last in memory."""

import torch
from torch import Tensor
from torch.nn.functional import batch_norm, conv2d, relu6

from ..common import Arrays, gain_and_bias
from ..mobilenet import Convolution, MobileNetV2
from .training import Trainer


def filter_axes(layer: Convolution) -> tuple[int, ...]:
    """Our filter's axes, in PyTorch's order."""
    return (2, 3, 0, 1) if layer.is_depthwise else (3, 2, 0, 1)


class MobileNetTrainer(Trainer):
    def __init__(self, model: MobileNetV2, parameters: Arrays, rate: float) -> None:
        tensors = {name: torch.tensor(array) for name, array in parameters.items()}
        for layer in model.convolutions():
            filter = tensors[f"{layer.name}.filter"].permute(filter_axes(layer))
            tensors[f"{layer.name}.filter"] = filter.clone(memory_format=torch.channels_last)
        super().__init__(tensors, rate)
        self.blocks = list(model.blocks())
        self.running = {
            layer.name: (torch.zeros(layer.outputs), torch.ones(layer.outputs))
            for layer in model.convolutions()
        }

    def logits(self, inputs: Tensor, training: bool = True) -> Tensor:
        x = inputs.permute(0, 3, 1, 2)
        for block in self.blocks:
            y = x
            for layer in block.convolutions:
                y = self.apply(layer, y, training)
            x = x + y if block.is_residual else y
        return self.linear("classifier", x.mean((2, 3)))

    def apply(self, layer: Convolution, x: Tensor, training: bool) -> Tensor:
        filter = self.parameters[f"{layer.name}.filter"]
        groups = layer.inputs if layer.is_depthwise else 1
        x = conv2d(x, filter, stride=layer.stride, padding=layer.taps // 2, groups=groups)
        gain, bias = gain_and_bias(self.parameters, layer.name)
        x = batch_norm(x, *self.running[layer.name], gain, bias, training)
        return x if layer.is_linear else relu6(x, inplace=True)
