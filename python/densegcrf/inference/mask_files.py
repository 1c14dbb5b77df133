"""Sharpens any model's files of labels, saliency maps or probabilities."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tqdm import tqdm

from densegcrf import ownership
from densegcrf.data import decoding, images
from densegcrf.errors import InputError
from densegcrf.inference.files import BESIDE, write_numbers
from densegcrf.inference.refinement import checked_settings, refine, refine_labels
from densegcrf.inference.scores import best_labels
from densegcrf.tasks import TASKS

_FEW = 32  # An image of no more values than this holds labels.


def refine_files(
    photos: Mapping[str, Path],
    folder: Path,
    out: Path,
    kind: str = "",
    drawn_on: str = "",
    stride: float | None = None,
    **settings: float,
) -> None:
    """Writes STEM.png in `out` for each photo, from the file of that stem in `folder`.

    One bad file doesn't stop the others: the error comes at the end. `kind` is "labels" or "map",
    if an image's own values shouldn't decide.
    """
    checked_settings(settings)
    masks = images.by_stem(images.in_folder(folder, (*images.SUFFIXES, ".npy"), (*BESIDE, "maps")))
    inputs = {path.resolve() for path in (*photos.values(), *masks.values())}
    for stem in photos:
        labels, numbers = out / f"{stem}.png", out / f"probabilities/{stem}.npy"
        for target in (labels, numbers):
            ownership.check(target, "" if target.resolve() in inputs else "prediction", labels)
        ownership.check(out / f"overlays/{stem}.png")  # `predict`'s would no longer match.
    failures = []
    for stem, path in tqdm(photos.items(), "refining", leave=False, disable=None):
        try:
            if stem not in masks:
                raise InputError(f"{folder} has no mask for {path}. Name it {stem}.png or .npy.")
            picture, values = _refined(path, masks[stem], kind, drawn_on, stride, settings)
        except InputError as error:
            named = stem not in masks or any(str(p) in str(error) for p in (path, masks[stem]))
            failures.append(str(error) if named else f"{masks[stem]}: {error}")
            continue
        out.mkdir(parents=True, exist_ok=True)
        (out / f"probabilities/{stem}.npy").unlink(missing_ok=True)
        images.write_png(out / f"{stem}.png", picture, Software=ownership.PREDICTION)
        if values is not None:
            write_numbers(out / f"probabilities/{stem}.npy", values)
    if failures:
        title = f"{len(failures)} of {len(photos)} masks were not refined:"
        raise InputError("\n  ".join([title, *failures]))


def _refined(
    path: Path, mask: Path, kind: str, drawn_on: str, stride: Any, settings: dict[str, float]
) -> tuple[Image.Image, NDArray[np.float32] | None]:
    photo = images.read_photo(path)
    image = images.rgb(photo.colours)

    def upright(values: NDArray[Any], known: bool) -> NDArray[Any]:
        """Turns the first two axes. Only a mask of the photo's own size shows its orientation."""
        shape = values.shape[:2] if sorted(values.shape[:2]) == sorted(image.shape[:2]) else None
        turn = 1 if known else images.turn_for(photo, mask, shape, drawn_on)
        return decoding.turned(values, turn) if turn > 1 else values

    if mask.suffix.lower() == ".npy":
        values = _load(mask)
        if values.ndim == 2 and (kind == "labels" or (not kind and values.dtype.kind != "f")):
            labels = refine_labels(image, upright(values, False), stride=stride, **settings)
            return _plain(labels), None
        values = upright(values.reshape(-1, *values.shape[-2:]).transpose(1, 2, 0), False)
        result = refine(image, values.transpose(2, 0, 1), stride=stride, **settings)
        if len(result) == 1:
            return _map(result[0]), result[0]
        if len(result) > 256:
            return _plain(result.argmax(0)), result
        return images.with_palette(best_labels(result, image.shape[:2])), result

    file = decoding.decode(mask)
    known = file.orientation > 1 or images.CUTOUT in file.info
    known = known or ownership.is_ours(mask, "prediction")
    codes = _codes(file)
    if (kind or _kind(file, codes)) == "map":
        chance = upright(TASKS["saliency"].kind.read_prediction(mask), known) / np.float32(255)
        return _map(refine(image, chance, stride=stride, **settings)), None
    return _coded(
        file, refine_labels(image, upright(codes, known), stride=stride, **settings)
    ), None


def _load(path: Path) -> NDArray[Any]:
    try:
        values = np.lib.format.open_memmap(path, "r")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"can't read {path}: {error}. Write it with numpy.save.") from None
    if values.ndim < 2 or not values.size or np.prod(values.shape[:-3]) != 1:
        raise InputError(f"{path} has shape {values.shape}. Save one photo's L x h x w, or h x w.")
    return np.asarray(values)


def _codes(file: decoding.Decoded) -> NDArray[Any]:
    """One integer for each pixel: its value, or its bytes of red, green, blue and alpha."""
    if not _in_colour(file):
        return file.values
    if file.values.dtype != np.uint8:
        raise InputError(f"{file.path} has more than 8 bits of colour. Save it with 8, or as grey.")
    alpha = np.full(file.values.shape[:2], 255, np.uint8) if file.alpha is None else file.alpha
    return np.dstack([images.rgb(file.values), alpha]).view(np.uint32)[..., 0]


def _coded(file: decoding.Decoded, codes: NDArray[Any]) -> Image.Image:
    """The inverse of `_codes`, with the file's palette."""
    if _in_colour(file):
        channels = codes[..., None].view(np.uint8)
        return Image.fromarray(channels[..., :3] if file.alpha is None else channels)
    if file.table is None or file.table.ndim == 1:
        return _plain(codes if file.table is None else file.table[codes])
    picture = images.with_palette(codes, file.table)
    picture.info.update({key: file.info[key] for key in ("transparency",) if key in file.info})
    return picture


def _in_colour(file: decoding.Decoded) -> bool:
    return file.values.ndim == 3 or (file.alpha is not None and file.table is None)


def _kind(file: decoding.Decoded, codes: NDArray[Any]) -> str:
    if file.values.dtype.kind == "f":
        raise InputError(f"{file.path} holds floats. Save them as .npy.")
    if len(np.unique(codes)) <= _FEW and file.info["format"] != "JPEG":
        return "labels"
    if file.colours.ndim == 3 and np.ptp(file.colours, axis=2).any():
        return "labels"
    # A map changes over several pixels in a row, and labels at a stroke.
    steps = codes[:, 1:] != codes[:, :-1]
    if (steps[:, 1:] & steps[:, :-1]).sum() >= steps.sum() / 2:
        return "map"
    raise InputError(f"is {file.path} labels, or a map? Say with --kind labels or --kind map.")


def _plain(labels: NDArray[Any]) -> Image.Image:
    if labels.min() < 0 or labels.max() >= 2**16:
        raise InputError("a PNG holds labels from 0 to 65535. Renumber them.")
    deep = labels.dtype == np.uint16 or labels.max() > 255
    return Image.fromarray(labels.astype(np.uint16 if deep else np.uint8))


def _map(chance: NDArray[np.float32]) -> Image.Image:
    return Image.fromarray(np.rint(255 * chance).astype(np.uint8))
