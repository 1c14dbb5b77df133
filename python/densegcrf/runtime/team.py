"""The processes that an MPI launcher started together. Without one, a team is this process."""

from __future__ import annotations

import os
import platform
import re
from typing import Any

from densegcrf.errors import SetupError
from densegcrf.runtime import hardware

# As MPICH's launcher and Open MPI's set them. `srun --mpi=pmi2` sets the first too.
_SIZE = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_LOCAL_SIZE = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")


class Team:
    """Every rank must make the same calls in the same order.

    Attributes:
        gpu_index: This rank's place among those that see the same GPUs. It is 0 in every rank
            if the launcher shows each its own.
    """

    def __init__(self) -> None:
        self._mpi: Any = None
        self.rank, self.size, self.gpu_index = 0, 1, 0

    def join(self) -> None:
        """Starts MPI, if a launcher started this process."""
        expected = _number(_SIZE) or ("PMIX_RANK" in os.environ and _number(("SLURM_NTASKS",)))
        if expected <= 1 or self._mpi:
            return
        mpi = load_mpi()
        if mpi.COMM_WORLD.size != expected:
            raise SetupError(
                f"{expected} processes were started, but mpi4py sees {mpi.COMM_WORLD.size}, so it "
                "is built for another MPI. Use its launcher, as `densegcrf run mpirun` does."
            )
        self._mpi, self.rank, self.size = mpi, mpi.COMM_WORLD.rank, mpi.COMM_WORLD.size
        # A launcher hides GPUs with that variable, or with a control group, which the driver obeys.
        view = platform.node(), os.getenv("CUDA_VISIBLE_DEVICES"), hardware.gpus("uuid")
        self.gpu_index = self.collect(view)[: self.rank].count(view)

    def leave(self, status: int) -> None:
        """A rank that failed ends the whole job."""
        if self._mpi and status:
            self._mpi.COMM_WORLD.Abort(status)
        elif self._mpi:
            self._mpi.Finalize()

    def announce(self, value: Any = None) -> Any:
        """Rank 0's value."""
        return self._mpi.COMM_WORLD.bcast(value) if self._mpi else value

    def collect(self, value: Any) -> list[Any]:
        """Every rank's value."""
        return list(self._mpi.COMM_WORLD.allgather(value)) if self._mpi else [value]

    def add(self, array: Any) -> None:
        """Replaces a NumPy array with its sum over the ranks."""
        if self._mpi:
            self._mpi.COMM_WORLD.Allreduce(self._mpi.IN_PLACE, array)

    def share(self, count: int) -> range:
        """This rank's part of `range(count)`."""
        return range(count * self.rank // self.size, count * (self.rank + 1) // self.size)


TEAM = Team()


def load_mpi(start: bool = True) -> Any:
    """mpi4py's `MPI` module."""
    try:
        import mpi4py

        # Finalizing at exit would wait for the others for ever, after an error.
        mpi4py.rc.initialize, mpi4py.rc.finalize = start, False
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise SetupError(
            f"mpi4py can't load MPI: {' '.join(str(error).split())}. Install an MPI, or load its "
            "module, and install mpi4py for it in Caffe's Python."
        ) from error
    return MPI


def share_cores() -> None:
    """Divides the job's cores on this machine among its ranks. OpenMP and BLAS read this once."""
    ranks = _number(_LOCAL_SIZE) or _tasks_of_srun()
    if ranks > 1:
        os.environ.setdefault("OMP_NUM_THREADS", str(hardware.cores(ranks)))


def _tasks_of_srun() -> int:
    """On this node. Slurm writes the counts of three nodes as "4(x2),3"."""
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.getenv("SLURM_STEP_TASKS_PER_NODE", ""))
    counts = [int(tasks) for tasks, nodes in groups for _ in range(int(nodes or 1))]
    node = _number(("SLURM_NODEID",))
    return counts[node] if node < len(counts) else 0


def _number(names: tuple[str, ...]) -> int:
    return next((int(os.environ[name]) for name in names if os.getenv(name, "").isdigit()), 0)
