"""The labels in SBD's and PASCAL-Part's .mat files."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from densegcrf.errors import InputError

# PASCAL-Part's names for what makes up each of labels 1 to 6.
_PERSON_PARTS = (
    "head hair leye reye lear rear lebrow rebrow nose mouth",
    "torso neck",
    "luarm ruarm",
    "llarm rlarm lhand rhand",
    "luleg ruleg",
    "llleg rlleg lfoot rfoot",
)
_LABELS = {name: label for label, names in enumerate(_PERSON_PARTS, 1) for name in names.split()}


def read_values(path: Path, classes: int) -> NDArray[Any]:
    """SBD's class indices, or the people in PASCAL-Part merged to six parts."""
    from scipy.io import loadmat

    try:
        stored = loadmat(str(path), appendmat=False, simplify_cells=True)
        if "GTcls" in stored:
            return np.atleast_2d(stored["GTcls"]["Segmentation"])
        labels = _person_parts(stored["anno"]) if "anno" in stored else None
    except FileNotFoundError:
        raise InputError(f"{path} doesn't exist. Check the path.") from None
    except Exception as error:  # SciPy raises many kinds on a damaged file.
        raise InputError(f"can't read {path}: {error!r}. Replace the file.") from None
    if labels is None:
        raise InputError(
            f"{path} holds neither SBD's GTcls nor PASCAL-Part's anno. Use SBD's cls folder, or "
            "PASCAL-Part's Annotations_Part."
        )
    if classes != 1 + len(_PERSON_PARTS):
        raise InputError(f"{path} is from PASCAL-Part, which gives 7 classes. Use --task parts.")
    return labels


def _person_parts(annotation: dict[str, Any]) -> NDArray[np.uint8]:
    objects = _listed(annotation["objects"])
    labels = np.zeros(objects[0]["mask"].shape, np.uint8)
    for person in (item for item in objects if item["class"] == "person"):
        for part in _listed(person["parts"]):
            labels[part["mask"] > 0] = _LABELS[part["part_name"]]
    return labels


def _listed(structs: Any) -> list[Any]:
    """SciPy gives an array of one struct as the struct itself."""
    return [structs] if isinstance(structs, dict) else list(structs)
