"""What this machine has for this process. Nothing here needs Caffe, or starts CUDA."""

from __future__ import annotations

import contextlib
import math
import os
import resource
import subprocess
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
_PCI = Path("/sys/bus/pci/devices")
_NVIDIA, _DISPLAY_CONTROLLER = "0x10de", "0x03"


def memory() -> float:
    """The least of the machine's memory, the job's or container's limit, and this process's."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    texts = _cgroup_values("memory.max") + _cgroup_values("memory.limit_in_bytes", "memory")
    limits += map(int, filter(str.isdigit, texts))
    return min(limit for limit in limits if limit > 0)


def cores(sharers: int = 1) -> int:
    """This process's share of the cores that it and its launcher's other processes were given."""
    if not hasattr(os, "sched_getaffinity"):
        return max(1, (os.cpu_count() or 1) // sharers)
    own = together = os.sched_getaffinity(0)
    # A launcher may have bound this process to its share already. Then it has the whole itself.
    with contextlib.suppress(OSError):
        together = own | os.sched_getaffinity(os.getppid())
    limits = [len(together)]
    if os.getenv("SLURM_CPUS_ON_NODE", "").isdigit():
        limits.append(int(os.environ["SLURM_CPUS_ON_NODE"]))
    for quota, period in map(str.split, _cgroup_values("cpu.max")):
        if quota.isdigit():
            limits.append(math.ceil(int(quota) / int(period)))
    return max(1, min(len(own), min(limits) // sharers))


def has_gpu() -> bool:
    """Whether there is an NVIDIA GPU, with a driver or without, that the user hasn't hidden."""
    if os.getenv("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    return any(
        _read(card / "vendor") == _NVIDIA and _read(card / "class").startswith(_DISPLAY_CONTROLLER)
        for card in _PCI.glob("*")
    ) or bool(gpus("name"))


def gpus(field: str) -> list[str]:
    """What the driver says of each GPU that this process may open. Without a driver, nothing."""
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, check=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return []
    return answer.stdout.strip().splitlines()


def _cgroup_values(name: str, controller: str = "") -> list[str]:
    """A limit's file, in this process's control group and in each one above it."""
    groups = [Path()]
    for line in _read(_OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers == controller:
            groups += [Path(path.lstrip("/")), *Path(path.lstrip("/")).parents]
    return list(filter(None, (_read(_CGROUP / controller / group / name) for group in groups)))


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
