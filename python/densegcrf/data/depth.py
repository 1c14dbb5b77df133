"""Brings photos of more than 8 bits down to 8. Their "levels" become 0 and 255."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, Mapping, Sequence, Tuple

import numpy as np
from numpy.typing import NDArray

from densegcrf.errors import InputError

Levels = Tuple[int, ...]
FULL = (0, 65535)  # With these, a value becomes its high byte.
_OUTLIERS = 0.1  # The percentage at either end that may be dead or hot pixels.
_SAMPLE = 1 << 18  # About how many pixels of a photo are measured.


def span(values: NDArray[Any]) -> Levels:
    """The least and greatest values, but for a few outliers. Nothing for 8 bits."""
    if values.dtype == np.uint8:
        return ()
    step = 1 + math.isqrt(values.shape[0] * values.shape[1] // _SAMPLE)
    low, high = np.percentile(values[::step, ::step], [_OUTLIERS, 100 - _OUTLIERS]).round()
    return (int(low), int(high)) if low < high else (int(values.min()), int(values.max()))


def covering(spans: Sequence[Levels]) -> Levels:
    """The levels that hold these spans. What needs all 16 bits is shown as any viewer shows it."""
    low, high = min(low for low, _ in spans), max(high for _, high in spans)
    return FULL if low >= 0 and low + 2**14 <= high < 2**16 else (low, max(high, low + 1))


def to_8_bits(array: NDArray[Any], levels: Sequence[int] = ()) -> NDArray[np.uint8]:
    """An image of integers as uint8, which it may be already. The default levels are its own."""
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind not in "iu":
        raise InputError(f"the image holds {array.dtype}, whose range is unknown. Use integers.")
    low, high = levels or covering([span(array)])
    by_table = array.dtype == np.uint16  # A large photo then needs no copy in 64 bits.
    values = np.arange(2**16) if by_table else array.astype(np.int64)
    scaled = ((values - low) * 256 // (high - low)).clip(0, 255).astype(np.uint8)
    return np.asarray(scaled[array] if by_table else scaled)


def measured(spans: Mapping[Path, Levels]) -> Levels:
    """The levels of a training set, from the span of each photo."""
    deep = {path: own for path, own in spans.items() if own}
    if not deep:
        return ()
    low, high = levels = covering(list(deep.values()))
    odd = [path for path, own in spans.items() if doubt(path, own, levels)]
    if odd and (len(odd) > len(spans) / 10 or not all(map(spans.get, odd))):
        raise InputError(
            f"{len(odd)} of {len(spans)} photos don't fit the others: "
            f"{doubt(odd[0], spans[odd[0]], levels)} If they have another depth or exposure, "
            f"convert all to one. If they are meant to be read so, add --levels {low} {high}."
        )
    return levels


def doubt(path: Path, own: Levels, levels: Levels) -> str:
    """Why a photo whose span is `own` may not suit a run's levels, if it may not."""
    if not own:
        unlike = levels not in ((), FULL)
        return f"{path} has 8 bits, so it isn't stretched as the deeper photos are." * unlike
    subject = f"{path} has values from {own[0]} to {own[1]}"
    if not levels:
        if covering([own]) == FULL:
            return ""
        raise InputError(
            f"{subject}, but the run's photos have 8 bits. Is it dim, or does it use only part of "
            f"its bits? Say which values are black and white, with --levels 0 65535 or --levels "
            f"{own[0]} {own[1]}."
        )
    (low, high), width = levels, own[1] - own[0]
    if min(high, own[1]) - max(low, own[0]) < width / 2:
        return f"{subject}, which are mostly outside the levels {low} to {high}."
    return f"{subject}, which is nearly flat between {low} and {high}." * (16 * width <= high - low)
