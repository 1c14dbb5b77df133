"""Labels NumPy images from any Python. One without Caffe keeps a worker in Caffe's."""

from __future__ import annotations

import threading
from pathlib import Path
from typing import Any, Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from densegcrf import worker
from densegcrf.data import depth
from densegcrf.errors import InputError
from densegcrf.runs.run import Run
from densegcrf.runtime import launch
from densegcrf.runtime.devices import Device
from densegcrf.workflows.segmenter import Segmenter


class Predictor:
    """Loads an export, or a run, once. Images are H x W x 3 of uint8, in RGB.

    A run whose photos used only part of 16 bits takes uint16 too.

    Args:
        unary: Leave the CRF out.
        dense_crf: Post-process with the dense CRF.
        refine: Instead, sharpen the scores along the photo's edges.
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
        refine: bool = False,
        gpu: int | None = None,
        trust: bool = False,
    ) -> None:
        run = Run(folder)
        task = run.settings().task
        self.classes, self._levels = task.classes, task.levels
        flags = (bool(unary), bool(dense_crf), bool(refine))
        self._options = (str(run.folder), *flags, gpu, bool(trust))
        self._lock = threading.Lock()
        self._model: worker.Worker | Callable[[Any], Any] | None = self._load()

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

    def _load(self) -> worker.Worker | Callable[[Any], Any]:
        if launch.in_caffe():
            return _model(*self._options)
        process = worker.Worker(*launch.python_call(worker.MAIN), _model, *self._options)
        process.receive()
        return process

    def _predict(self, kind: str, image: ArrayLike) -> NDArray[Any]:
        array = np.asarray(image)
        if array.dtype == np.uint16 and self._levels not in ((), depth.FULL):
            array = depth.to_8_bits(array, self._levels)
        if array.dtype != np.uint8:
            raise InputError(f"an image must hold uint8 from 0 to 255, not {array.dtype}.")
        with self._lock:
            model, request = self._model, (kind, _packed(array))
            if model is None or not (callable(model) or model.idle):
                model = self._model = self._load()
            if callable(model):
                return _unpacked(*model(request))
            model.send(request)
            return _unpacked(*model.receive())


def _model(
    folder: str, unary: bool, dense_crf: bool, refine: bool, gpu: int | None, trust: bool
) -> Callable[[Any], Any]:
    segmenter = Segmenter(folder, Device.choose(gpu), unary, trust=trust)
    method = segmenter.method(unary, dense_crf, refine)

    def answer(request: Any) -> Any:
        image = _unpacked(*request[1])
        return _packed(getattr(method(image, segmenter(image)), request[0]))

    return answer


def _packed(array: NDArray[Any]) -> tuple[Any, ...]:
    """The two Pythons' versions of NumPy can't read each other's pickles."""
    return bytearray(np.ascontiguousarray(array).data), array.dtype.str, array.shape


def _unpacked(data: bytearray, dtype: str, shape: tuple[int, ...]) -> NDArray[Any]:
    return np.frombuffer(data, dtype).reshape(shape)
