"""Where Caffe computes, and how much memory it has there."""

from __future__ import annotations

import ctypes
import logging
from dataclasses import dataclass

from densegcrf.errors import InputError, SetupError
from densegcrf.runtime import hardware
from densegcrf.runtime.pycaffe import open_plugin, quiet_caffe
from densegcrf.runtime.team import TEAM

# Values of cudaError_t. The second group means that no code in the plugin suits the GPU.
_OLD_DRIVER, _NO_DEVICE = 35, 100
_NO_CODE = (98, 209, 222)
_CUDA_CAFFE = "name a CUDA build of Caffe with `densegcrf setup --caffe PATH`"
_OR_CPU = "To use the CPU instead, give --gpu -1."

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Device:
    """The CPU, or one GPU.

    Attributes:
        gpu: Its index, or None for the CPU.
        memory: In bytes.
        plain: The nets run on stock layers, without the rewrite that speeds them up on a CPU.
        why_no_gpu: Set if the CPU was taken where the user might expect a GPU.
        fuses: The dense G-CRF never forms its embeddings.
    """

    gpu: int | None
    name: str
    memory: float
    plain: bool
    why_no_gpu: str = ""
    fuses: bool = True

    @classmethod
    def choose(cls, gpu: int | None = None, plain: bool = False) -> Device:
        """The GPU with this index, or the CPU for -1. By default, this rank's GPU if there is one.

        Raises:
            SetupError: This Caffe has CUDA, and a GPU is there, but it can't be used.
        """
        if gpu is not None and gpu < 0:
            return cls(None, "CPU", hardware.memory(), plain, fuses=not plain)
        count, why_none = _count_gpus()
        if count:
            index = TEAM.gpu_index if gpu is None else gpu
            if index >= count:
                remedy = "Start one rank for each GPU" if gpu is None else "Give --gpu a lower one"
                raise InputError(f"there is no GPU {index}: this process sees {count}. {remedy}.")
            return cls(index, *_describe(index), plain=True, fuses=not plain)
        if gpu is not None:
            why_none = why_none or f"This Caffe is CPU-only: for a GPU, {_CUDA_CAFFE}."
            raise InputError(f"there is no GPU {gpu} to use. {why_none} {_OR_CPU}")
        if why_none and not TEAM.gpu_index:
            log.warning("Using the CPU. %s", why_none)
        return cls(None, "CPU", hardware.memory(), plain, why_none, not plain)

    def activate(self) -> None:
        """Caffe keeps its mode for each thread."""
        caffe = quiet_caffe()
        if self.gpu is None:
            caffe.set_mode_cpu()
        else:
            caffe.set_device(self.gpu)
            caffe.set_mode_gpu()


CPU = Device.choose(-1)


def is_cuda_build() -> bool:
    """Whether this process's Caffe was built with CUDA. Asking doesn't start CUDA."""
    return hasattr(open_plugin(), "densegcrf_count_gpus")


def _count_gpus() -> tuple[int, str]:
    """How many Caffe can see, and why it sees none, unless that is as anyone would expect."""
    if not is_cuda_build():
        unused = f"This machine has an NVIDIA GPU, but this Caffe is CPU-only: {_CUDA_CAFFE}."
        return 0, unused if hardware.has_gpu() else ""
    count, driver, toolkit = (ctypes.c_int() for _ in range(3))
    status = open_plugin().densegcrf_count_gpus(*map(ctypes.byref, (count, driver, toolkit)))
    if not status and count.value:
        return count.value, ""
    cause = _cuda_says(status or _NO_DEVICE)
    remedy = "Check the driver with `nvidia-smi`, and check CUDA_VISIBLE_DEVICES."
    if not driver.value:
        cause += " No NVIDIA driver was found."
        remedy = "Install one, or give the container the GPU."
    elif status == _OLD_DRIVER:
        has, needs = (f"{v.value // 1000}.{v.value % 1000 // 10}" for v in (driver, toolkit))
        cause += f" The driver is for CUDA {has}, and this build for {needs}."
        remedy = "Update the driver, or build Caffe with an older toolkit."
    if (driver.value and status not in (0, _NO_DEVICE)) or hardware.has_gpu():
        raise SetupError(f"this machine's GPU can't be used. {cause} {remedy} {_OR_CPU}")
    return 0, f"This Caffe has CUDA, but sees no GPU. {cause}"


def _describe(index: int) -> tuple[str, float]:
    """The GPU's name, and its free bytes."""
    text, free = ctypes.create_string_buffer(320), ctypes.c_double()
    status = open_plugin().densegcrf_describe_gpu(index, text, len(text), ctypes.byref(free))
    name = ", ".join(filter(None, [f"GPU {index}", text.value.decode(errors="replace")]))
    if status:
        remedy = (
            "Run `densegcrf setup` on this machine, which builds the plugin for its GPUs."
            if status in _NO_CODE
            else "Check it with `nvidia-smi`, or choose another with --gpu."
        )
        raise SetupError(f"{name} can't be used. {_cuda_says(status)} {remedy} {_OR_CPU}")
    return name, free.value


def _cuda_says(status: int) -> str:
    describe = open_plugin().densegcrf_cuda_error
    describe.restype = ctypes.c_char_p
    return f'CUDA says "{describe(status).decode()}" (error {status}).'
