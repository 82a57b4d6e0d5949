"""The machine that we run on: its CPU, its caches, and how many threads we may use."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gradloom.dsl.diagnostics import Error
from gradloom.runtime.binding import locked_llvm, once

MAX_THREADS = 1024


@dataclass(frozen=True)
class Host:
    """`features` holds LLVM's names for what the CPU has, such as `avx2`. Caches are per core."""

    triple: str
    cpu: str
    features: frozenset[str]
    l1_bytes: int
    l2_bytes: int
    cores: int  # all that it has, whatever this process may use


@once
def host() -> Host:
    caches = data_cache_bytes(Path("/sys/devices/system/cpu/cpu0"))
    with locked_llvm() as llvm:
        return Host(
            triple=llvm.get_process_triple(),
            cpu=llvm.get_host_cpu_name(),
            features=frozenset(name for name, on in llvm.get_host_cpu_features().items() if on),
            l1_bytes=caches.get(1, 32 << 10),
            l2_bytes=caches.get(2, 512 << 10),
            cores=os.cpu_count() or 1,
        )


def data_cache_bytes(cpu: Path) -> dict[int, int]:
    """One core's part of each level of cache that the sysfs folder `cpu` describes."""
    threads_per_core = _cpus_in_mask(cpu / "topology/thread_siblings")
    sizes = {}
    for cache in cpu.glob("cache/index*"):
        level, kilobytes = _read(cache / "level"), _read(cache / "size").removesuffix("K")
        if _read(cache / "type") != "Instruction" and level.isdecimal() and kilobytes.isdecimal():
            cores = max(1, _cpus_in_mask(cache / "shared_cpu_map") // threads_per_core)
            sizes[int(level)] = (int(kilobytes) << 10) // cores
    return {level: size for level, size in sizes.items() if size > 0}


@functools.cache
def thread_count() -> int:
    """How many threads run a kernel, the caller included. Fixed at first use."""
    setting = os.environ.get("GRADLOOM_NUM_THREADS", "").strip()
    if not setting:
        quotas = cpu_quotas(Path("/sys/fs/cgroup"), _read(Path("/proc/self/cgroup")))
        return min(_allowed_cpus(), MAX_THREADS, *quotas)
    if not (setting.isdecimal() and len(setting) < 10 and 1 <= int(setting) <= MAX_THREADS):
        raise Error(
            f"GRADLOOM_NUM_THREADS is {setting!r}, but must be a whole number from 1 to "
            f"{MAX_THREADS}. Unset it to use every available core."
        )
    return int(setting)


def cpu_quotas(mount: Path, memberships: str) -> Iterator[int]:
    """The limits, in cores, of the control groups in `memberships` and of their ancestors."""
    for line in memberships.splitlines():
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for ancestor in (group, *group.parents):
            if not controllers:  # cgroup v2
                quota, _, period = _read(mount / ancestor / "cpu.max").partition(" ")
            elif "cpu" in controllers.split(","):
                quota = _read(mount / "cpu" / ancestor / "cpu.cfs_quota_us")
                period = _read(mount / "cpu" / ancestor / "cpu.cfs_period_us")
            else:
                break
            if quota.isdecimal() and period.isdecimal():  # no limit reads "max" or "-1"
                yield math.ceil(int(quota) / int(period))


def _allowed_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _cpus_in_mask(path: Path) -> int:
    return int(_read(path).replace(",", "") or "1", 16).bit_count() or 1


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""
