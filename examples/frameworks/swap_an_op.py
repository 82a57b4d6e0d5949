"""Trains a small Mamba in PyTorch twice: with its own selective scan, and with Gradloom's."""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

import gradloom as gl

VOCABULARY, STATES = 64, 16

Scan = Callable[..., Tensor]

ops = gl.load(Path(__file__).parents[1] / "own_ops" / "selective_scan.loom")
gradloom_scan: Scan = gl.to_torch(ops.selective_scan)


def pytorch_scan(
    x: Tensor, delta: Tensor, rate: Tensor, write: Tensor, read: Tensor, skip: Tensor
) -> Tensor:
    """The same op, as it is written without a custom kernel."""
    keep = torch.exp(delta[..., None] * rate)
    gain = (delta * x)[..., None] * write[:, :, None]
    state, states = torch.zeros_like(gain[:, 0]), []
    for keep_now, gain_now in zip(keep.unbind(1), gain.unbind(1)):
        state = torch.addcmul(gain_now, keep_now, state)
        states.append(state)
    return torch.einsum("btdn,btn->btd", torch.stack(states, 1), read) + skip * x


class Block(nn.Module):
    def __init__(self, width: int, scan: Scan) -> None:
        super().__init__()
        inner = 2 * width
        self.scan, self.norm = scan, nn.RMSNorm(width)
        self.expand, self.shrink = nn.Linear(width, 2 * inner), nn.Linear(inner, width)
        self.mix = nn.Conv1d(inner, inner, 4, padding=3, groups=inner)
        self.delta = nn.Linear(inner, inner)
        self.write, self.read = nn.Linear(inner, STATES), nn.Linear(inner, STATES)
        self.log_rate = nn.Parameter(torch.arange(1.0, STATES + 1).log().repeat(inner, 1))
        self.skip = nn.Parameter(torch.ones(inner))

    def forward(self, stream: Tensor) -> Tensor:
        x, gate = self.expand(self.norm(stream)).chunk(2, -1)
        x = functional.silu(self.mix(x.mT)[..., : x.shape[1]].mT).contiguous()
        delta = functional.softplus(self.delta(x) - 3)
        y = self.scan(x, delta, -self.log_rate.exp(), self.write(x), self.read(x), self.skip)
        result: Tensor = stream + self.shrink(y * functional.silu(gate))
        return result


def train(scan: Scan, options: argparse.Namespace) -> tuple[list[float], float]:
    """Learns to name the token before the last. Returns the losses, and seconds for a step."""
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Embedding(VOCABULARY, options.width),
        *(Block(options.width, scan) for _ in range(2)),
        nn.Linear(options.width, VOCABULARY),
    )
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    losses, seconds = [], []
    for _ in range(options.steps):
        tokens = torch.randint(VOCABULARY, (options.batch, options.length + 1))
        start = time.perf_counter()
        optimiser.zero_grad()
        loss = functional.cross_entropy(
            model(tokens[:, 1:]).flatten(0, 1), tokens[:, :-1].flatten()
        )
        loss.backward()
        optimiser.step()
        seconds.append(time.perf_counter() - start)
        losses.append(loss.item())
    return losses, statistics.median(seconds)  # which leaves out the step that compiles


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"steps": 20, "batch": 8, "length": 256, "width": 64}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help="(default: %(default)s)")
    options = parser.parse_args()
    if min(vars(options).values()) < 1:
        parser.error("every option must be at least 1")

    theirs, their_seconds = train(pytorch_scan, options)
    ours, our_seconds = train(gradloom_scan, options)
    print("step   PyTorch  Gradloom")
    for step, pair in enumerate(zip(theirs, ours), start=1):
        print(f"{step:4} {pair[0]:9.5f} {pair[1]:9.5f}")
    torch.testing.assert_close(torch.tensor(ours), torch.tensor(theirs))
    print(
        f"The losses match. A whole step takes {our_seconds * 1e3:.1f} ms instead of "
        f"{their_seconds * 1e3:.1f} ms: {their_seconds / our_seconds:.1f} times as fast."
    )


if __name__ == "__main__":
    main()
