"""Runs as much of a user's net as this Caffe can, always in a child process."""

from __future__ import annotations

import logging
import multiprocessing
import sys
import zlib
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, Callable, Iterable, Sequence, TypeVar

import numpy as np
from google.protobuf import text_format
from numpy.typing import NDArray

from densegcrf.attaching import text
from densegcrf.attaching.feeds import SAMPLES, Feed
from densegcrf.attaching.own_net import RESULT, OwnNet, is_active, parameter_count
from densegcrf.attaching.text import Field
from densegcrf.errors import InputError
from densegcrf.nets import caffemodel, loading
from densegcrf.nets.resnet import caffe
from densegcrf.nets.streams import EMBEDDINGS
from densegcrf.nets.trial import CaffeAbort, attempt

log = logging.getLogger(__name__)
T = TypeVar("T")
# A CRF of stiffness s moves the scores by at most s / (1 + s), and it starts near 0.1.
_MAX_CHANGE = 0.5


class Trials:
    """Tries parts of `own` and of the nets that are made from it, with its weights if given.

    Attributes:
        foreign: Why this Caffe can't run a layer, by the layer's name.
        python_path: Those of `folders` that hold the modules of its Python layers.
    """

    def __init__(self, own: OwnNet, weights: Path | None, folders: Sequence[str]) -> None:
        self._own, self._weights = own, weights and caffemodel.read(weights)
        modules = own.net.values("layer", "python_param", "module")
        homes = (_home(module, folders) for module in modules)
        self.python_path = list(dict.fromkeys(filter(None, homes)))
        self._types, self.foreign = set(caffe.layer_type_list()), {}
        for layer in own.layers:
            fault = self._converted(own.source, layer)
            if isinstance(fault, str):
                self.foreign[layer.get("name")] = fault
        # Such a layer is whole without any file.
        self._filled = {
            layer.get("name")
            for layer in own.layers
            if layer.get("convolution_param", "weight_filler", "type") == "bilinear"
        }
        if self._weights:
            needed = [
                layer.get("name") for layer in own.training_layers() if parameter_count(layer)
            ]
            known = {*self._weights.layers, *self._filled}
            missing = [name for name in needed if name not in known]
            if missing:
                raise InputError(
                    f"{weights} has nothing for {text.listed(missing)}, which would be frozen "
                    f"untrained. It has {text.listed(self._weights.layers)}. Give the weights "
                    "that this net was trained to."
                )

    def samples(self) -> list[NDArray[np.float32]]:
        """What the net's own layers put in the image blob, or nothing if they can't run."""
        own = self._own
        part = self._runnable(own.source, "TRAIN", own.feeders)
        if not _gives(part, own.image) or any(layer.type == "MemoryData" for layer in part.layer):
            return []

        def work() -> list[NDArray[np.float32]]:
            net, found = self._net(part, caffe.TRAIN), []
            for _ in range(SAMPLES):
                net.forward()
                found.append(net.blobs[own.image].data[0].copy())
            return found

        try:
            return self._attempt(work)
        except InputError as error:
            log.warning(
                "The net's data can't be read here: %s. Run `attach` and the training from the "
                "folder where your net trains.",
                str(error).rstrip("."),
            )
            return []

    def shapes(self, shape: Sequence[int]) -> dict[str, tuple[int, ...]]:
        """Of the blobs that this Caffe can compute from an image of that shape."""
        part = self._runnable(self._own.deploy_text(shape), "TEST")

        def work() -> dict[str, tuple[int, ...]]:
            return {name: tuple(blob.shape) for name, blob in self._net(part).blobs.items()}

        size = "x".join(map(str, shape))
        return self._required(work, f"its net on a {size} image", "Correct it, or give --shape.")

    def check_start(self, deploy: str, first: Path, feed: Feed, lam: float) -> None:
        """Runs the deploy net. With weights, its result must be near the old net's scores."""
        own, sample = self._own, feed.samples[0]
        old, new = (
            self._runnable(each, "TEST") for each in (own.deploy_text(sample.shape), deploy)
        )
        if not _gives(new, RESULT):
            return

        def result(part: Any, blob: str, pairwise: Path | None) -> Any:
            net = self._net(part, first=pairwise)
            net.blobs[own.image].reshape(1, *sample.shape)
            net.blobs[own.image].data[...] = sample
            return net.forward(blobs=[blob])[blob].astype(float)

        what, remedy = "the deploy net", "Check the weights, or try a smaller --dimension."
        after = lam * self._required(lambda: result(new, RESULT, first), what, remedy)
        if self._weights:
            before = self._required(lambda: result(old, own.scores, None), what, remedy)
            change = np.linalg.norm(after - before) / (np.linalg.norm(before) or 1)
            if not change < _MAX_CHANGE:
                raise InputError(
                    f"frozen, and with the CRF, the scores are {change:.0%} off the old ones. "
                    "Check that the net works with its BatchNorm's stored statistics."
                )
            log.info(
                "The weights fit. At the start the CRF moves a sample's scores by %.1f%%, and "
                "changes %.1f%% of its labels.",
                100 * change,
                100 * np.mean(after.argmax(1) != before.argmax(1)),
            )

    def check_training(self, train: str, first: Path) -> None:
        """Runs the training net both ways. With weights, a gradient must reach the new layers."""
        part = self._runnable(train, "TRAIN")

        def work() -> tuple[bool, list[str]]:
            net = self._net(part, caffe.TRAIN, first)
            before, learns = _checksums(net), False
            for _ in range(3):  # A sample may have no labelled pixel.
                net.forward()
                net.backward()
                gradient = net.params[EMBEDDINGS][0].diff
                learns = not self._weights or bool(gradient.any() and np.isfinite(gradient).all())
                if learns:
                    break
            return learns, [name for name, now in _checksums(net).items() if now != before[name]]

        learns, moved = self._required(work, "the training net", "Check that yours trains.")
        if not learns:
            raise InputError(
                f"the loss of {self._own.path} gives the CRF no usable gradient. Check its labels, "
                f"and the layers after {self._own.scores!r}."
            )
        if moved:
            log.warning("Though frozen, these layers change as they run: %s.", text.listed(moved))

    def _converted(self, source: str, layer: Field) -> Any:
        """The layer as a message, or why this Caffe can't run it."""
        kind, module = layer.get("type"), layer.get("python_param", "module")
        if kind not in self._types:
            return f"no type {kind}"
        installed = module.partition(".")[0] in sys.modules
        if kind == "Python" and not installed and not _home(module, self.python_path + sys.path):
            return f"no module {module} on PYTHONPATH"
        try:
            return loading.parse_net(source[layer.start : layer.end]).layer[0]
        except text_format.ParseError as error:
            return str(error).partition(" : ")[2].rstrip(".")

    def _runnable(self, source: str, phase: str, layers: Iterable[Field] | None = None) -> Any:
        """The layers that depend on no foreign one, and write no file, with batches of one."""
        net = loading.caffe_pb2.NetParameter()
        known: set[str] = set()
        for layer in text.parse(source, self._own.path).all("layer") if layers is None else layers:
            if not is_active(layer, phase) or layer.get("type") == "HDF5Output":
                continue
            message = self._converted(source, layer)
            if isinstance(message, str) or not known.issuperset(message.bottom):
                known.difference_update(layer.values("top"))
                continue
            for _, options in message.ListFields():
                if getattr(options, "batch_size", 0):
                    options.batch_size = 1
            known.update(message.top)
            net.layer.append(message)
        return net

    def _net(self, part: Any, phase: int = caffe.TEST, first: Path | None = None) -> Any:
        net = loading.plain_net(loading.unfilled(part), phase)
        if self._weights:
            unneeded = self._filled.difference(self._weights.layers)
            theirs = set(self._own.net.values("layer", "name")) - unneeded
            caffemodel.fill(net, self._weights, [name for name in net.params if name in theirs])
        if first:
            net.copy_from(str(first))
        return net

    def _attempt(self, work: Callable[[], T]) -> T:
        def guarded() -> T:
            others = multiprocessing.active_children()
            sys.path[:0], sys.dont_write_bytecode = self.python_path, True
            caffe.set_random_seed(0)
            try:
                return work()
            except InputError:
                raise
            except Exception as error:  # A Python layer may raise anything.
                raise CaffeAbort(f"{type(error).__name__}: {error}") from None
            finally:
                for worker in set(multiprocessing.active_children()).difference(others):
                    worker.terminate()  # A Python data layer started it.

        return attempt(guarded)

    def _required(self, work: Callable[[], T], what: str, remedy: str) -> T:
        try:
            return self._attempt(work)
        except CaffeAbort as error:
            cause = str(error).rstrip(".")
            raise InputError(
                f"{self._own.path}: Caffe can't run {what}: {cause}. {remedy}"
            ) from None


def _home(module: str, folders: Iterable[str]) -> str | None:
    top = module.partition(".")[0]
    return next((folder for folder in folders if PathFinder.find_spec(top, [folder])), None)


def _gives(net: Any, blob: str) -> bool:
    return any(blob in layer.top for layer in net.layer)


def _checksums(net: Any) -> dict[str, list[int]]:
    return {name: [zlib.crc32(blob.data) for blob in blobs] for name, blobs in net.params.items()}
