"""Makes samples ahead of time, in worker processes."""

from __future__ import annotations

import itertools
import os
import sys
from contextlib import ExitStack, closing
from typing import Generator, Iterator

from densegcrf import worker
from densegcrf.data.samples import Sample, Samples

_WITHOUT_WORKERS = 8  # Making so many samples takes less time than starting a worker.


def load(samples: Samples, indices: Iterator[int], count: int = 2) -> Generator[Sample, None, None]:
    """Yields the samples at these endless indices. Its workers end when it is closed."""
    yield from (samples[index] for index in itertools.islice(indices, _WITHOUT_WORKERS))
    environment = dict(os.environ, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    environment.pop("LD_PRELOAD", None)  # The caffe binary's, which would load all of Caffe.
    # Inside the caffe binary, sys.executable is only a guess.
    python = os.environ.get("DENSEGCRF_PYTHON", sys.executable)
    command = [python, "-c", f"import sys; del sys.path[0]; {worker.MAIN}"]
    with ExitStack() as stack:
        arguments = command, environment, getattr, samples, "__getitem__"
        workers = [stack.enter_context(closing(worker.Worker(*arguments))) for _ in range(count)]
        for each in workers:
            each.send(next(indices))
        for each in workers:
            each.receive()
        for each in itertools.cycle(workers):
            each.send(next(indices))
            yield each.receive()
