"""Finds images and labels in data as it is shipped: lists, lists of ids, trees and folders."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Iterable, Sequence

from densegcrf.data import images
from densegcrf.data.lists import Pair, locate, read_list, split_paths
from densegcrf.data.text import read_lines, some
from densegcrf.errors import InputError

# In lower case. Where a tree has several, a file in an earlier one wins.
_IMAGE_FOLDERS = ("jpegimages", "images", "image", "imgs", "img")
_LABEL_FOLDERS = (
    *("segmentationclass", "segmentationclassaug", "cls", "annotations_part"),
    *("labels", "masks", "ground_truth_mask", "gt"),
)
_VOC_SETS = Path("ImageSets", "Segmentation")
log = logging.getLogger(__name__)


def find_pairs(
    source: Path, label_folder: Path | None = None, root: Path | None = None, voc_set: str = "train"
) -> list[Pair]:
    """The labelled images that `source` names.

    Args:
        source: A list of pairs or of ids; a VOC tree, which gives its `voc_set`; a folder
            that holds a folder of images and one of labels; or a folder of images.
        label_folder: Where the labels are, matched by stem. A folder of images may instead have
            a .mat or .png beside each photo.
        root: Where a list's paths start, or the tree that its ids are in.
    """
    if (source / _VOC_SETS).is_dir():
        source = source / _VOC_SETS / f"{voc_set}.txt"
    if not source.is_dir():
        lines = read_lines(source)
        if not (label_folder or _are_ids(lines)):
            return read_list(source, root)
        photos = _listed_images(source, lines, root)
        folders = [label_folder] if label_folder else _label_folders(_tree(source, root))
        return _pair_up(photos, _labels_in(folders), folders[0])
    folder = next(iter(_subfolders(source, _IMAGE_FOLDERS)), source)
    if label_folder or folder != source:
        photos = images.in_folder(folder)
        folders = [label_folder] if label_folder else _label_folders(source)
        known = _labels_in(folders)
    else:
        files, folders = images.in_folder(source, images.LABEL_SUFFIXES), [source]
        suffix = ".mat" if any(file.suffix.lower() == ".mat" for file in files) else ".png"
        photos = [file for file in files if file.suffix.lower() != suffix]
        if len(photos) in (0, len(files)):
            raise InputError(
                f"{source} holds no labels for its images. Name their folder with --labels."
            )
        known = images.by_stem(sorted(set(files) - set(photos)))
    if spare := sorted(known[stem] for stem in set(known) - {photo.stem for photo in photos}):
        log.warning(f"{len(spare)} label files have no photo in {folder}:{some(spare)}")
    return _pair_up(photos, known, folders[0])


def find_images(source: Path, root: Path | None = None) -> list[Path]:
    """The photos that a file, a folder, or a list of ids, paths or pairs names."""
    if source.is_dir():
        return images.in_folder(source)
    if source.suffix.lower() in (".txt", ".csv", ".lst"):
        return _listed_images(source, read_lines(source), root)
    return [source]


def _are_ids(lines: Sequence[tuple[int, str]]) -> bool:
    return bool(lines) and not any(split_paths(line) for _, line in lines)


def _listed_images(path: Path, lines: Sequence[tuple[int, str]], root: Path | None) -> list[Path]:
    if not lines:
        raise InputError(f"{path} lists no images. Write one id or path per line.")
    if _are_ids(lines):
        tree = _tree(path, root)
        folder = next(iter(_subfolders(tree, _IMAGE_FOLDERS)), tree)
        known = images.by_stem(images.in_folder(folder.absolute()))
        found = [known.get(line.strip('"')) for _, line in lines]
    else:
        firsts = (split_paths(line)[:1] for _, line in lines)
        found = [locate(first[0], root or path.parent) if first else None for first in firsts]
    for (number, line), photo in zip(lines, found):
        if photo is None:
            raise InputError(
                f"{path}, line {number}: no image is called {line[:200]!r}. Correct the line, or "
                "start it with # to skip it."
            )
    return [photo for photo in found if photo]


def _tree(id_list: Path, root: Path | None) -> Path:
    """The folder that a list's ids belong to. VOC keeps its lists two levels below it."""
    if root:
        return root
    for folder in list(id_list.absolute().parents)[:3]:
        if _subfolders(folder, _IMAGE_FOLDERS):
            return folder
    raise InputError(
        f"{id_list} holds no image paths, so its lines were taken for ids, but no folder such as "
        "JPEGImages or images is near it. Name the data's folder with --root."
    )


def _subfolders(tree: Path, names: Sequence[str]) -> list[Path]:
    found = {path.name.lower(): path for path in tree.glob("*") if path.name.lower() in names}
    return [found[name] for name in names if name in found and found[name].is_dir()]


def _label_folders(tree: Path) -> list[Path]:
    folders = _subfolders(tree, _LABEL_FOLDERS)
    if not folders:
        raise InputError(f"{tree} has no folder such as labels or masks. Name it with --labels.")
    if len(folders) > 1 and not folders[0].name.lower().startswith("segmentationclass"):
        raise InputError(f"are the labels in {folders[0]} or {folders[1]}? Say with --labels.")
    return [folder for folder in folders if folder.name.startswith(folders[0].name)]


def _labels_in(folders: Sequence[Path]) -> dict[str, Path]:
    known: dict[str, Path] = {}
    for folder in reversed(folders):
        known.update(images.by_stem(images.in_folder(folder, images.LABEL_SUFFIXES)))
    return known


def _pair_up(photos: Iterable[Path], known: dict[str, Path], folder: Path) -> list[Pair]:
    """A photo without labels is paired with a missing file, so that the check names them all."""
    return [
        Pair(photo.absolute(), known.get(stem, folder / f"{stem}.png").absolute())
        for stem, photo in images.by_stem(list(photos)).items()
    ]
