"""Labels NumPy images from any Python. One without Caffe keeps a worker in Caffe's."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import threading
import weakref
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Callable

import numpy as np

from densegcrf.data import depth
from densegcrf.errors import DenseGCRFError, InputError, SetupError
from densegcrf.runs.run import Run
from densegcrf.runtime import launch

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    Model = Callable[[str, NDArray[Any]], NDArray[Any]]


class Predictor:
    """Loads an export, or a run, once. Images are H x W x 3 of uint8, in RGB.

    A run whose photos used only part of 16 bits takes uint16 too.

    Args:
        unary: Leave the CRF out.
        dense_crf: Post-process with the dense CRF.
        gpu: The GPU's index, or -1 for the CPU. By default, the first GPU if Caffe has one.
        trust: Allow layers that can write files or run code.

    Attributes:
        classes: The names of labels 0, 1, ...
    """

    def __init__(
        self,
        folder: Path | str,
        *,
        unary: bool = False,
        dense_crf: bool = False,
        gpu: int | None = None,
        trust: bool = False,
    ) -> None:
        run = Run(folder)
        task = run.settings().task
        self.classes, self._levels = task.classes, task.levels
        self._options = (str(run.folder), bool(unary), bool(dense_crf), gpu, bool(trust))
        self._lock = threading.Lock()
        self._model: Model | None = self._load()

    def __call__(self, image: ArrayLike) -> NDArray[np.uint8]:
        """Each pixel's label, H x W."""
        return self._predict("labels", image)

    def probabilities(self, image: ArrayLike) -> NDArray[np.float32]:
        """L x H x W."""
        return self._predict("probabilities", image)

    def close(self) -> None:
        """Frees the net. A later call would load it again."""
        self._model = None

    def __enter__(self) -> Predictor:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _load(self) -> Model:
        return _local_model(*self._options) if launch.in_caffe() else _Worker(self._options)

    def _predict(self, kind: str, image: ArrayLike) -> NDArray[Any]:
        array = np.asarray(image)
        if array.dtype == np.uint16 and self._levels not in ((), depth.FULL):
            array = depth.to_8_bits(array, self._levels)
        if array.dtype != np.uint8:
            raise InputError(f"an image must hold uint8 from 0 to 255, not {array.dtype}.")
        with self._lock:
            if self._model is None or (isinstance(self._model, _Worker) and not self._model.ready):
                self._model = self._load()
            return self._model(kind, array)


def _local_model(folder: str, unary: bool, dense_crf: bool, gpu: int | None, trust: bool) -> Model:
    from densegcrf.runtime.devices import Device
    from densegcrf.workflows.segmenter import Segmenter

    segmenter = Segmenter(folder, Device.choose(gpu), unary, trust=trust)
    method = segmenter.method(unary, dense_crf)
    return lambda kind, image: getattr(method, kind)(image, segmenter(image))


class _Worker:
    """A model in Caffe's Python, which ends when this object or its process does."""

    def __init__(self, options: tuple[Any, ...]) -> None:
        command, environment = launch.python_call(f"from {__name__} import serve; serve()")
        self._process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is the caller's to handle.
        )
        self._owner, self._idle = os.getpid(), True
        weakref.finalize(self, _stop, self._process, self._owner)
        self._ask(options)

    @property
    def ready(self) -> bool:
        """Not after a call was cut short, nor in a forked child: answers could get mixed up."""
        return self._idle and self._owner == os.getpid()

    def __call__(self, kind: str, image: NDArray[Any]) -> NDArray[Any]:
        return _unpacked(*self._ask((kind, _packed(image))))

    def _ask(self, request: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        self._idle = False
        try:
            _send(self._process.stdin, request)
            answer = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise SetupError(
                f"Caffe's process died with status {self._process.wait()}; a negative one is a "
                "signal, such as the kill for lack of memory. The next call starts another."
            ) from None
        self._idle = True
        if isinstance(answer, Exception):
            raise answer
        return answer


def serve() -> None:
    """The worker's main function."""
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Nothing that is printed may get in between.
    model = None
    while True:
        try:
            request = pickle.load(sys.stdin.buffer)
            if model is None:
                model, answer = _local_model(*request), None
            else:
                answer = _packed(model(request[0], _unpacked(*request[1])))
            _send(answers, answer)
        except (EOFError, BrokenPipeError):
            os._exit(0)  # The caller has gone.
        except (DenseGCRFError, OSError) as error:
            _send(answers, error)


def _send(pipe: IO[bytes], value: Any) -> None:
    pickle.dump(value, pipe, protocol=5)
    pipe.flush()


def _packed(array: NDArray[Any]) -> tuple[Any, ...]:
    """The two Pythons' versions of NumPy can't read each other's pickles."""
    return bytearray(np.ascontiguousarray(array).data), array.dtype.str, array.shape


def _unpacked(data: bytearray, dtype: str, shape: tuple[int, ...]) -> NDArray[Any]:
    return np.frombuffer(data, dtype).reshape(shape)


def _stop(process: subprocess.Popen[bytes], owner: int) -> None:
    if os.getpid() == owner:
        process.kill()
        process.communicate()
