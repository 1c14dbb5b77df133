"""Compares `refine` with pydensecrf and OpenCV, on the scores of a DINOv2 linear probe.

    OMP_NUM_THREADS=1 python benchmarks/refine.py FOLDER... --cache DIR

Each folder has train.txt and val.txt, of `image label` lines. The cache keeps the probe's scores,
pydensecrf's best setting and every mIoU, so a second run only times. Delete its gains.json after
changing `refine`.
"""

from __future__ import annotations

import argparse
import functools
import json
import pickle
import re
import time
from pathlib import Path

import cv2
import msgspec
import numpy as np
from scipy.special import log_softmax
from tabulate import tabulate

import densegcrf
from densegcrf.inference.postprocess import DenseCRF
from densegcrf.inference.scores import best_labels

TIMED = 20  # Photos of each set.


class Peer(DenseCRF, frozen=True):
    """pydensecrf, with its examples' five iterations. The start is the best of a wider search."""

    CHOICES = {  # noqa: RUF012
        "gaussian_weight": (6,),
        "gaussian_xy": (2,),
        "bilateral_weight": (2.5, 6),
        "bilateral_xy": (9, 20),
        "bilateral_rgb": (4, 9),
    }
    iterations: int = 5
    bilateral_xy: float = 14
    bilateral_rgb: float = 6


def enlarged(planes, image):
    return np.stack([cv2.resize(plane, image.shape[1::-1]) for plane in planes])


def unrefined(image, logs):
    return lambda: enlarged(logs, image)


def ours(image, logs):
    return functools.partial(densegcrf.refine, image, np.exp(logs))


def dense_crf(settings):
    """Its time leaves out the enlargement of the scores, which ours includes."""
    return lambda image, logs: functools.partial(settings, image, enlarged(logs, image))


def opencv(image, logs):
    """Only our smoothing step, of the labels that win somewhere, by OpenCV's line solves."""

    def run():
        kept = np.union1d(logs.argmax(0), [0, 1])
        planes = enlarged(np.exp(logs[kept]), image)
        top, second = np.zeros((2, *image.shape[:2]), np.float32)
        for plane in planes:
            np.maximum(second, np.minimum(top, plane), out=second)
            np.maximum(top, plane, out=top)
        planes *= np.square(np.square(top - second)) + 0.001
        smoother = cv2.ximgproc.createFastGlobalSmootherFilter(image, 30, 8)
        result = np.zeros((len(logs), *image.shape[:2]), np.float32)
        for label, plane in zip(kept, planes):
            result[label] = smoother.filter(plane)
        return result

    return run


def miou(rows, contender):
    """Over the classes that the labels have."""
    count = len(rows[0][2])
    matrix = np.zeros(count * count, np.int64)
    for image, truth, logs in rows:
        labels, known = best_labels(contender(image, logs)(), truth.shape), truth < count
        matrix += np.bincount(truth[known].astype(int) * count + labels[known], None, count * count)
    matrix = matrix.reshape(count, count)
    hits, present = matrix.diagonal(), matrix.sum(1) > 0
    return 100 * float(np.mean(hits[present] / (matrix.sum(0) + matrix.sum(1) - hits)[present]))


def milliseconds(rows, contender):
    """The mean over photos of the faster of two calls."""
    times = []
    for image, _, logs in rows[:: max(1, len(rows) // TIMED)][:TIMED]:
        call = contender(image, logs)
        for _ in range(2):
            started = time.perf_counter()
            call()
            times.append(time.perf_counter() - started)
    return 1000 * np.reshape(times, (-1, 2)).min(1).mean()


def large_photo(image, stride):
    """The seconds and the gigabytes beyond input and output, if all of 21 classes win somewhere."""

    def memory(field):
        return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    image = cv2.resize(image, (4000, 3000))
    values = np.random.default_rng(0).random((21, 3000 // stride, 4000 // stride), np.float32)
    values /= values.sum(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, started = memory("VmRSS"), time.perf_counter()
    result = densegcrf.refine(image, values)
    return time.perf_counter() - started, (memory("VmHWM") - before - result.nbytes) / 1e9


def cached(path, make, coding=json):
    if not path.exists():
        content = coding.dumps(make())
        path.write_bytes(content.encode() if coding is json else content)
    return coding.loads(path.read_bytes())


def samples(folder, cache):
    def make():
        import probe

        return probe.samples(folder)

    splits = cached(cache / f"{folder.name}.pickle", make, pickle)
    return {
        name: [(image, truth, log_softmax(logits, 0)) for image, truth, logits in rows]
        for name, rows in splits.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--cache", type=Path, required=True)
    arguments = parser.parse_args()
    cache = arguments.cache
    cache.mkdir(parents=True, exist_ok=True)
    cv2.setNumThreads(1)
    sets = {folder.name: samples(folder, cache) for folder in arguments.folders}

    def held_out(settings):
        score = np.mean([miou(rows["held-out"], dense_crf(settings)) for rows in sets.values()])
        print(f"{settings}: {score:.2f}", flush=True)
        return score

    best = Peer(**cached(cache / "peer.json", lambda: msgspec.to_builtins(Peer.tuned(held_out))))
    contenders = {"`refine`": ours, "pydensecrf": dense_crf(best), "OpenCV's smoother": opencv}
    scores = cached(
        cache / "gains.json",
        lambda: {
            name: [miou(rows["val"], contender) for rows in sets.values()]
            for name, contender in {"": unrefined, **contenders}.items()
        },
    )
    table = [["Unrefined mIoU", *(f"{value:.1f}" for value in scores[""]), "", ""]]
    for name, contender in contenders.items():
        gains = np.subtract(scores[name], scores[""])
        times = [milliseconds(rows["val"], contender) for rows in sets.values()]
        shown = [f"{gain:+.2f}" for gain in (*gains, gains.mean())]
        table.append([name, *shown, ", ".join(f"{value:.1f}" for value in times)])
    headers = ["", *sets, "Mean", "Milliseconds a photo"]
    print(best, tabulate(table, headers, "github", disable_numparse=True), sep="\n")
    for stride in (100, 14, 1):
        seconds, gigabytes = large_photo(next(iter(sets.values()))["val"][0][0], stride)
        print(f"12 megapixels, 21 classes, stride {stride}: {seconds:.1f} s, {gigabytes:.2f} GB")


if __name__ == "__main__":
    main()
