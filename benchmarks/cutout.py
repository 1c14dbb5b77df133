"""Compares the cut-out methods with OpenCV's GrabCut: `cutout.py DATA` prints Markdown tables.

DATA/grabcut has images/NAME.jpg, labels/NAME.png and boxes.csv. DATA/saliency has val.txt, a list
of photos and masks. Masks are 255 on the object, 0 on the background, and 128 where unknown.
"""

from __future__ import annotations

import argparse
import time
import warnings
from pathlib import Path
from typing import Iterator, NamedTuple

import cv2
import numpy as np
from PIL import Image

import densegcrf
from densegcrf.cutouts.annotations import read_annotations
from densegcrf.cutouts.hints import Box
from densegcrf.data.images import read_image
from densegcrf.data.lists import read_list

PEER = "cv2.grabCut"
MARGIN = 0.05  # Round a saliency mask, as a share of its box's longer side.


class Case(NamedTuple):
    image: np.ndarray
    truth: np.ndarray
    box: Box


def grabcut_cases(folder: Path, side: int | None = None) -> Iterator[Case]:
    for row in read_annotations(folder / "boxes.csv").rows:
        image = Image.fromarray(read_image(folder / "images" / f"{row.images[0]}.jpg"))
        truth = Image.fromarray(read_image(folder / "labels" / f"{row.images[0]}.png")[..., 0])
        scale = side / max(image.size) if side else 1
        size = [round(length * scale) for length in image.size]
        yield Case(
            np.array(image.resize(size, Image.Resampling.LANCZOS)),
            np.array(truth.resize(size, Image.Resampling.NEAREST)),
            Box.within([value * scale for value in row.corners], size[::-1]),
        )


def saliency_cases(folder: Path) -> Iterator[Case]:
    for pair in read_list(folder / "val.txt"):
        truth = read_image(pair.labels)[..., 0]
        box = Box.around(truth == 255)
        box = box.grown(round(MARGIN * max(box.shape)), truth.shape)
        if box.area < truth.size:  # OpenCV fails on a box of the whole image.
            yield Case(np.array(read_image(pair.image)), truth, box)


def opencv(case: Case) -> np.ndarray:
    cv2.setRNGSeed(0)
    mask, rectangle = np.zeros_like(case.truth), (*case.box[:2], *case.box.shape[::-1])
    cv2.grabCut(case.image, mask, rectangle, None, None, 5, cv2.GC_INIT_WITH_RECT)
    return mask % 2 == 1


def measure(method: str, case: Case) -> dict[str, float]:
    started = time.perf_counter()
    result = None if method == PEER else densegcrf.cutout(case.image, case.box, method)
    mask = result.mask if result else opencv(case)
    row = {"seconds": time.perf_counter() - started}
    row["error"] = (case.truth == np.where(mask, 0, 255))[case.box.slices].mean()
    if result:
        row.update(energy=result.energy, certified=result.certified, gap=result.gap)
    return row


def compare(title: str, cases: list[Case], methods: list[str]) -> None:
    """The methods take turns on each image, so that a change in the machine affects them alike."""
    rows = [{method: measure(method, case) for method in methods} for case in cases]

    def column(method: str, name: str) -> np.ndarray:
        return np.array([row[method][name] for row in rows])

    print(f"\n{title}, {len(cases)} images\n")
    print("| Method | Mean error | Median error | Seconds | Mean energy above dual's |")
    print("| --- " * 5 + "|")
    for method in methods:
        errors, excess = column(method, "error"), ""
        if "dual" in methods and method != PEER:
            excess = f"{(column(method, 'energy') - column('dual', 'energy')).mean():,.0f}"
        seconds = column(method, "seconds").mean()
        cells = method, f"{errors.mean():.2%}", f"{np.median(errors):.2%}", f"{seconds:.3f}", excess
        print(f"| {' | '.join(cells)} |")
    if "dual" in methods:
        certified, gaps = column("dual", "certified"), column("dual", "gap")
        above = (column("dual", "energy") > column("em", "energy")).sum()
        print(f"\ndual certifies {certified.sum()}, and is above em's energy on {above}.")
        print("The other gaps:", *(f"{gap:,.3f}" for gap in np.sort(gaps[~certified])), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    data = parser.parse_args().data
    warnings.simplefilter("ignore")
    print(f"OpenCV {cv2.__version__}")
    quick = [PEER, "auto", "grabcut", "em"]
    compare("GrabCut's images", list(grabcut_cases(data / "grabcut")), quick)
    compare("At 250 pixels", list(grabcut_cases(data / "grabcut", 250)), [*quick, "dual"])
    compare("Saliency", list(saliency_cases(data / "saliency")), quick)


if __name__ == "__main__":
    main()
