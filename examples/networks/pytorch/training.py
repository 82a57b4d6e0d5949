"""What the two trainable twins share."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor


class Trainer(ABC):
    """Owns the parameters, and updates them in place with PyTorch's fused Adam."""

    def __init__(self, parameters: dict[str, Tensor], rate: float) -> None:
        self.parameters = {name: tensor.requires_grad_() for name, tensor in parameters.items()}
        self.optimizer = torch.optim.Adam(self.parameters.values(), lr=rate, fused=True)
        # Made now and not in the first step, so that a step's memory leaves them out, as ours does.
        for tensor in self.parameters.values():
            self.optimizer.state[tensor] = {
                "step": torch.zeros(()),
                "exp_avg": torch.zeros_like(tensor),
                "exp_avg_sq": torch.zeros_like(tensor),
            }

    @abstractmethod
    def logits(self, inputs: Tensor) -> Tensor: ...

    def loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        logits = self.logits(inputs).flatten(end_dim=-2)
        return torch.nn.functional.cross_entropy(logits, labels.flatten().long())

    def step(self, inputs: Tensor, labels: Tensor) -> Tensor:
        self.optimizer.zero_grad()
        loss = self.loss(inputs, labels)
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def linear(self, name: str, x: Tensor) -> Tensor:
        weight, bias = self.parameters[f"{name}.weight"], self.parameters[f"{name}.bias"]
        return torch.nn.functional.linear(x, weight.T, bias)
