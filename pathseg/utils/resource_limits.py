"""The cores and memory available to this process: a container's or Slurm job's, not the host's.

`root` is the root of the file system in which /proc and the control groups are read.
"""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from pathseg.utils.cgroups import find_cgroup_directories

# Peak memory of a run on a slide at the default block size: a fixed part, and a part per worker.
_BASE_BYTES = 450_000_000
_BYTES_PER_WORKER = 400_000_000
_ROOT = Path("/")
# The files that hold a CPU quota and its period, in cgroup versions 2 and 1.
_CPU_QUOTA_FILES = (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
_MEMORY_LIMIT_FILES = ("memory.max", "memory.high", "memory.limit_in_bytes")


def get_default_worker_count(root: Path = _ROOT) -> int:
    """Return one worker for each core, or as many as fit in memory, but at least one."""
    workers_in_memory = (get_memory_limit(root) - _BASE_BYTES) / _BYTES_PER_WORKER
    return max(1, int(min(get_core_limit(root), workers_in_memory)))


@cache
def get_core_limit(root: Path = _ROOT) -> int:
    """Return the number of cores that the CPU affinity and every cgroup quota allow."""
    limits = [os.process_cpu_count() or 1]
    for directory in find_cgroup_directories(root, "cpu"):
        for file_names in _CPU_QUOTA_FILES:
            with suppress(OSError, ValueError):  # another version's files, or a quota of "max"
                text = " ".join((directory / name).read_text() for name in file_names)
                quota, period = map(int, text.split())
                if quota > 0:
                    limits.append(math.ceil(quota / period))
    return min(limits)


@cache
def get_memory_limit(root: Path = _ROOT) -> float:
    """Return the bytes that the physical memory and every cgroup allow; infinity if unknown."""
    limits = [math.inf]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for directory in find_cgroup_directories(root, "memory"):
        for name in _MEMORY_LIMIT_FILES:
            with suppress(OSError, ValueError):
                limits.append(int((directory / name).read_text()))
        with suppress(OSError, ValueError, KeyError):
            # Version 1 states here the limits of ancestors that a container does not mount.
            statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
            limits.append(int(statistics["hierarchical_memory_limit"]))
    return min(limits)
