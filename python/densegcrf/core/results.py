"""Memory for large results.

Faulting in fresh pages for the embeddings' gradient takes longer than computing it, and malloc
recycles only small blocks. So the last large result that was dropped is kept for the next one of
its size. Its pages are marked as free meanwhile, and the system takes them whenever it needs them.
"""

from __future__ import annotations

import collections
import math
import mmap
import weakref
from typing import TYPE_CHECKING, Any, Sequence

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

LARGE = 16 << 20
_spare: collections.deque[mmap.mmap] = collections.deque(maxlen=1)  # Its methods are atomic.


def empty(shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Like `numpy.empty`."""
    size = math.prod(shape) * dtype.itemsize
    if size < LARGE:
        return np.empty(shape, dtype)
    try:
        memory = _spare.pop()
    except IndexError:
        memory = _map(size)
    if len(memory) != size:
        del memory
        memory = _map(size)
    lease = np.frombuffer(memory, dtype)  # Every view of the result holds this as its base.
    weakref.finalize(lease, _release, memory).atexit = False
    return lease.reshape(shape)


def _map(size: int) -> mmap.mmap:
    try:
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except OSError:
        raise MemoryError(f"no memory for a result of {size >> 20} MB.") from None
    _advise(memory, "MADV_HUGEPAGE")
    return memory


def _release(memory: mmap.mmap) -> None:
    if _advise(memory, "MADV_FREE"):
        _spare.append(memory)


def _advise(memory: mmap.mmap, advice: str) -> bool:
    """False where the system doesn't know the advice."""
    try:
        memory.madvise(getattr(mmap, advice))
    except (AttributeError, OSError):
        return False
    return True
