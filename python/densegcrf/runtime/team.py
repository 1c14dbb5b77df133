"""The processes that an MPI launcher started together. Without one, a team is this process."""

from __future__ import annotations

import os
from typing import Any

from densegcrf.errors import SetupError

# As MPICH's launcher, Open MPI's and Slurm's set them.
_SIZE = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_LOCAL_SIZE = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")
_LOCAL_RANK = ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")


class Team:
    """Every rank must make the same calls in the same order."""

    def __init__(self) -> None:
        self._mpi: Any = None
        self.rank, self.size, self.local_rank = 0, 1, 0

    def join(self) -> None:
        """Starts MPI, if a launcher started this process."""
        expected = _number(_SIZE) or ("PMIX_RANK" in os.environ and _number(("SLURM_NTASKS",)))
        if expected <= 1 or self._mpi:
            return
        import mpi4py

        mpi4py.rc.finalize = False  # After an error, that would wait for the others for ever.
        from mpi4py import MPI

        if MPI.COMM_WORLD.size != expected:
            raise SetupError(
                f"{expected} processes were started, but mpi4py sees {MPI.COMM_WORLD.size}, so it "
                "is built for another MPI. Use its launcher, as `densegcrf run mpirun` does."
            )
        self._mpi, self.local_rank = MPI, _number(_LOCAL_RANK)
        self.rank, self.size = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size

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


def share_cores() -> None:
    """Divides a machine's cores among its ranks. OpenMP and BLAS read this as they load."""
    ranks = _number(_LOCAL_SIZE)
    if ranks > 1:
        threads = min(len(os.sched_getaffinity(0)), max(1, (os.cpu_count() or 1) // ranks))
        os.environ.setdefault("OMP_NUM_THREADS", str(threads))


def _number(names: tuple[str, ...]) -> int:
    return next((int(os.environ[name]) for name in names if os.getenv(name, "").isdigit()), 0)
