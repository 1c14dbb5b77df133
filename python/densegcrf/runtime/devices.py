"""Where Caffe computes, and how much memory it has there."""

from __future__ import annotations

import ctypes
import os
import resource
from dataclasses import dataclass
from pathlib import Path

from densegcrf.errors import InputError
from densegcrf.runtime.pycaffe import open_plugin, quiet_caffe
from densegcrf.runtime.team import TEAM

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Device:
    """Attributes:
    gpu: Its index, or None for the CPU.
    memory: In bytes.
    plain: The nets run on stock layers, without the rewrite that speeds them up on a CPU.
    """

    gpu: int | None
    name: str
    memory: float
    plain: bool

    @classmethod
    def choose(cls, gpu: int | None = None, plain: bool = False) -> Device:
        """The GPU with this index, or the CPU for -1. By default, the GPU of this
        rank's number on its machine, if there are any."""
        index = TEAM.local_rank if gpu is None else gpu
        name = ctypes.create_string_buffer(256)
        describe = open_plugin().densegcrf_describe_gpu
        describe.restype = ctypes.c_double
        memory = describe(index, name, len(name)) if index >= 0 else -1
        if memory >= 0:
            return cls(index, f"GPU {index}, {name.value.decode()}", memory, plain=True)
        if gpu is None and index > 0 and describe(0, name, len(name)) >= 0:
            raise InputError(f"this machine has no GPU {index}. Start one rank for each GPU.")
        if gpu is not None and gpu >= 0:
            raise InputError(
                f"this Caffe has no GPU {gpu}. Leave out --gpu, or use a CUDA build of Caffe."
            )
        return cls(None, "CPU", _host_memory(), plain)

    def activate(self) -> None:
        """Caffe keeps its mode for each thread."""
        caffe = quiet_caffe()
        if self.gpu is None:
            caffe.set_mode_cpu()
        else:
            caffe.set_device(self.gpu)
            caffe.set_mode_gpu()


def _host_memory() -> float:
    """The least of the machine's memory, the container's limit and this process's."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    for path in map(Path, _CGROUP_LIMITS):
        if path.exists() and path.read_text().strip().isdigit():
            limits.append(int(path.read_text()))
    return min(limit for limit in limits if limit > 0)
