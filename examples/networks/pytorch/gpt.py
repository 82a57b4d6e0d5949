"""The GPT in PyTorch."""

import torch
from torch import Tensor
from torch.nn.functional import embedding, gelu, layer_norm, scaled_dot_product_attention

from ..common import Arrays, gain_and_bias
from ..gpt import Gpt
from .training import Trainer


class GptTrainer(Trainer):
    def __init__(self, model: Gpt, parameters: Arrays, rate: float) -> None:
        super().__init__({name: torch.tensor(array) for name, array in parameters.items()}, rate)
        self.model = model

    def logits(self, inputs: Tensor) -> Tensor:
        x = embedding(inputs, self.parameters["tokens"]) + self.parameters["positions"]
        for block in self.model.blocks():
            qkv = self.linear(f"{block}.qkv", self.norm(f"{block}.attention_norm", x))
            q, k, v = qkv.unflatten(-1, (3, self.model.heads, -1)).permute(2, 0, 3, 1, 4)
            heads = scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.linear(f"{block}.merge", heads.transpose(1, 2).flatten(2))
            hidden = gelu(self.linear(f"{block}.up", self.norm(f"{block}.mlp_norm", x)))
            x = x + self.linear(f"{block}.down", hidden)
        return self.linear("output", self.norm("final_norm", x))

    def norm(self, name: str, x: Tensor) -> Tensor:
        return layer_norm(x, x.shape[-1:], *gain_and_bias(self.parameters, name))
