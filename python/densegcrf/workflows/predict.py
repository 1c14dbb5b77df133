"""Labels image files with a trained run."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

from tqdm import tqdm

from densegcrf.data import images
from densegcrf.errors import InputError
from densegcrf.workflows.segmenter import Segmenter


def predict(run: Path, inputs: Sequence[Path], out: Path, unary: bool = False) -> int:
    """Writes OUT/STEM.png, the labels, and OUT/overlays/STEM.png. Returns the number of images.

    `inputs` are image files, or folders of them. One bad image doesn't stop the others: the
    error comes at the end. No file is replaced unless it is an earlier prediction.
    """
    files = images.by_stem(
        [file for path in inputs for file in (images.in_folder(path) if path.is_dir() else [path])]
    )
    overlays = out / "overlays"
    sources = {file.resolve() for file in files.values()}
    for target in (folder / f"{stem}.png" for stem in files for folder in (out, overlays)):
        if target.exists() and (target.resolve() in sources or not images.is_prediction(target)):
            raise InputError(f"{target} is not an earlier prediction. Choose another --out.")
    segmenter = Segmenter(run)
    overlays.mkdir(parents=True, exist_ok=True)
    failures = []
    for stem, file in tqdm(files.items(), "predicting", leave=False, disable=None):
        try:
            image = images.read_image(file)
            labels = segmenter(image).labels(unary)
        except InputError as error:
            failures.append(str(error) if str(file) in str(error) else f"{file}: {error}")
            continue
        images.write_labels(out / f"{stem}.png", labels, prediction=True)
        images.write_image(overlays / f"{stem}.png", images.overlay(image, labels), prediction=True)
    if failures:
        raise InputError(
            "\n  ".join([f"{len(failures)} of {len(files)} images were not labelled:", *failures])
        )
    return len(files)
