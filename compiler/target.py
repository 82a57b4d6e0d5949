"""What the scheduler and the code generator know about a CPU."""

from __future__ import annotations

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """`features` holds LLVM's names for what the CPU has, such as `avx2`. Caches are per core."""

    triple: str
    cpu: str
    features: frozenset[str]
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    cores: int = 8  # of the machine, however many threads run on it

    @property
    def vector_bytes(self) -> int:
        if "avx512f" in self.features:
            return 64
        return 32 if "avx2" in self.features else 16

    @property
    def registers(self) -> int:
        is_arm = self.triple.startswith(("aarch64", "arm64"))
        return 32 if is_arm or "avx512f" in self.features else 16

    @property
    def has_fma(self) -> bool:
        return "fma" in self.features or self.triple.startswith(("aarch64", "arm64"))

    @property
    def has_cheap_masks(self) -> bool:
        """Elsewhere a masked store is emulated, or takes dozens of cycles."""
        return "avx512f" in self.features

    @property
    def streaming_bytes(self) -> float:
        """An output this large is written around the caches, on CPUs where that is known to pay."""
        return 6 * self.l2_bytes if self.triple.startswith("x86_64") else math.inf
