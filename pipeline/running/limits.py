"""The cores and memory that this job may use, under a container, SLURM or neither."""

import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def usable_cores() -> int:
    from joblib import cpu_count  # heeds affinity and a container's quota

    return cpu_count()


def _memory_limits() -> Iterator[int]:
    """Of this process's control group and all above it, in version 1 or 2.

    A batch system limits the job, whose steps are groups further down. Importing Dask to ask it
    would cost each run half a second.
    """
    with suppress(OSError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "memory" in controllers.split(","):
                name = "memory.limit_in_bytes" if controllers else "memory.max"
                for group in (own := Path(path.lstrip("/")), *own.parents):
                    with suppress(OSError, ValueError):
                        yield int((CGROUPS / controllers / group / name).read_text())
    if (resident := resource.getrlimit(resource.RLIMIT_RSS)[0]) > 0:
        yield resident
    if megabytes := int(os.environ.get("SLURM_MEM_PER_NODE") or 0):
        yield megabytes << 20


def usable_memory() -> int:
    """In bytes."""
    return min(psutil.virtual_memory().available, *_memory_limits(), 1 << 62)


def header_threads() -> int:
    """For reading many files' headers. More threads than this only wait for each other."""
    return min(4, usable_cores())
