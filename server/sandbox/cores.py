"""How many processes can compute at once."""

import math
import os
from contextlib import suppress
from pathlib import Path


def _quotas(cgroups: Path, own: str) -> list[float]:
    """In cores, of the process's own cgroup and those above it, in both of Linux's formats."""
    quotas = []
    for line in own.splitlines():
        _, controllers, path = line.split(":", 2)
        for place in (Path(path), *Path(path).parents):
            folder = cgroups / controllers / place.relative_to("/")
            names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            with suppress(OSError, ValueError):
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                quotas.append(int(quota) / int(period))
    return [quota for quota in quotas if quota > 0]


def count_cores(
    cgroups: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")
) -> int:
    """A container sees all of its host's cores, and may use only its CPU quota."""
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    quotas = _quotas(cgroups, own.read_text()) if own.exists() else []
    return math.ceil(min([len(os.sched_getaffinity(0)), *quotas]))


CORES = count_cores()
