"""Makes samples ahead of time, in worker processes.

pycaffe never releases the GIL, so this uses no threads, not even the ones that
`multiprocessing.Pool` feeds its workers with. Of W workers, the k-th makes samples k, k + W, ...
and waits on its pipe. The workers are started afresh, since forking is unsafe under CUDA and MPI.
"""

from __future__ import annotations

import itertools
import os
import pickle
import subprocess
import sys
import weakref
from typing import TYPE_CHECKING

from densegcrf.errors import InputError, TrainingError

if TYPE_CHECKING:
    from densegcrf.data.samples import Sample, Samples, Share


class Loader:
    """Iterates over `samples` from index `start`. The workers end when it or its process does."""

    def __init__(self, samples: Samples | Share, start: int = 0, workers: int = 2) -> None:
        self._workers: list[subprocess.Popen[bytes]] = []
        self.close = weakref.finalize(self, _stop, self._workers)
        environment = dict(os.environ, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
        environment.pop("LD_PRELOAD", None)  # The caffe binary's, which would load all of Caffe.
        # Inside the caffe binary, sys.executable is only a guess.
        python = os.environ.get("DENSEGCRF_PYTHON", sys.executable)
        for _ in range(workers):
            worker = subprocess.Popen(
                [python, "-c", _MAIN],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=environment,
                start_new_session=True,  # Ctrl-C is the trainer's to handle.
            )
            self._workers.append(worker)
        for offset, worker in enumerate(self._workers):
            assert worker.stdin
            with worker.stdin:
                pickle.dump((samples, start + offset, workers), worker.stdin)
        self._turns = itertools.cycle(self._workers)

    def __iter__(self) -> Loader:
        return self

    def __next__(self) -> Sample:
        worker = next(self._turns)
        assert worker.stdout
        try:
            sample: Sample | InputError = pickle.load(worker.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise TrainingError(
                f"a data worker died with status {worker.wait()}; a negative one is a signal, "
                "such as the kill for lack of memory. Run the same command to resume."
            ) from None
        if isinstance(sample, InputError):
            raise sample
        return sample


_MAIN = f"import sys; del sys.path[0]; from {__name__} import work; work()"


def _stop(workers: list[subprocess.Popen[bytes]]) -> None:
    for worker in workers:
        with worker:
            worker.kill()


def work() -> None:
    """A worker's main function."""
    import signal

    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Ends this process quietly after its parent.
    samples, first, step = pickle.load(sys.stdin.buffer)
    for index in itertools.count(first, step):
        try:
            sample = samples[index]
        except InputError as error:
            sample = error
        pipe = sys.stdout.fileno()
        with open(pipe, "wb", closefd=False) as stream:
            pickle.dump(sample, stream, pickle.HIGHEST_PROTOCOL)
