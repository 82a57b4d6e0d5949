"""Trains a model with a Gradloom op on two processes, and checks the result against one."""

import os
import sys
import tempfile
from datetime import timedelta
from pathlib import Path

import torch
from torch import Tensor, distributed, multiprocessing, nn

import gradloom as gl

PROCESSES, STEPS, BATCH, WIDTH = 2, 20, 64, 16

ops = gl.loads("""
op snake(x: T[B, C], frequency: T[C]) -> y:
    y[b, c] = x[b, c] + sin(frequency[c] * x[b, c]) ** 2 / frequency[c]
""")


class Snake(nn.Module):
    """An activation with a learned frequency for each channel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.frequency = nn.Parameter(torch.ones(channels))
        self.op = gl.to_torch(ops.snake)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.op(x, self.frequency)
        return y


def new_model() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(1, WIDTH), Snake(WIDTH), nn.Linear(WIDTH, 1))


def loss_on(model: nn.Module, x: Tensor) -> Tensor:
    return nn.functional.mse_loss(model(x), torch.sin(2 * x))


def train(model: nn.Module, rank: int = 0, processes: int = 1) -> None:
    """Every process draws the same batch, and learns from its own share of it."""
    optimiser = torch.optim.SGD(model.parameters(), 0.02, momentum=0.9)
    generator = torch.Generator().manual_seed(1)
    for _ in range(STEPS):
        batch = torch.randn(BATCH, 1, generator=generator)
        optimiser.zero_grad()
        loss_on(model, batch.chunk(processes)[rank]).backward()
        optimiser.step()


def work(rank: int, folder: Path) -> None:
    distributed.init_process_group(
        "gloo",
        init_method=(folder / "store").as_uri(),
        rank=rank,
        world_size=PROCESSES,
        timeout=timedelta(seconds=120),
    )
    model = new_model()
    train(nn.parallel.DistributedDataParallel(model), rank, PROCESSES)
    if rank == 0:
        torch.save(model.state_dict(), folder / "weights.pt")
    distributed.destroy_process_group()


def main() -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    # Processes on one machine divide its cores.
    threads = str(max(1, torch.get_num_threads() // PROCESSES))
    os.environ["GRADLOOM_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = threads

    together, alone = new_model(), new_model()
    probe = torch.linspace(-2, 2, BATCH)[:, None]
    print(f"loss at the start:     {loss_on(alone, probe).item():.6f}")
    with tempfile.TemporaryDirectory() as folder:
        multiprocessing.spawn(work, (Path(folder),), PROCESSES)
        together.load_state_dict(torch.load(Path(folder, "weights.pt")))
    train(alone)
    print(f"loss with 1 process:   {loss_on(alone, probe).item():.6f}")
    print(f"loss with {PROCESSES} processes: {loss_on(together, probe).item():.6f}")
    torch.testing.assert_close(together.state_dict(), alone.state_dict())
    print("The weights match.")


if __name__ == "__main__":
    main()
