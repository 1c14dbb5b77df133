"""The problems that are timed, and their answers in float64."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

BLOCK = 16384  # Columns at a time, so that 2 GB of embeddings needs no copy in float64.


@dataclass(frozen=True)
class Case:
    batch: int
    dimension: int
    labels: int
    height: int
    width: int
    stiffness: float = 1e4  # |A|^2 / lambda
    note: str = ""

    def __str__(self) -> str:
        text = f"{self.batch}, {self.dimension}, {self.labels}, {self.height}x{self.width}"
        return f"{text} ({self.note})" if self.note else text


VOC = Case(1, 128, 21, 41, 41, note="VOC")
FIXED = [
    Case(1, 16, 2, 21, 21),
    Case(1, 16, 2, 41, 41, note="saliency"),
    Case(10, 16, 2, 41, 41),
    Case(1, 32, 7, 21, 21),
    Case(1, 64, 21, 41, 41),
    Case(1, 128, 7, 41, 41, note="parts"),
    VOC,
    Case(10, 128, 21, 41, 41),
    Case(1, 128, 21, 65, 65),
    Case(1, 128, 150, 41, 41),
    Case(1, 128, 21, 129, 257),
    Case(1, 256, 21, 41, 41),
    Case(1, 512, 21, 41, 41),
    Case(10, 128, 21, 129, 129, note="1.8 GB"),
]
STIFF = [Case(1, 128, 21, 41, 41, 10.0**power, f"stiffness 1e{power}") for power in (6, 8)]


def random_cases(seed: int, count: int = 4) -> list[Case]:
    """Sizes that nothing was tuned to."""
    random = np.random.default_rng(seed)
    return [
        Case(
            1,
            int(16 * 32 ** random.random()),
            *map(int, random.integers([2, 21, 21], [22, 100, 100])),
            note="random",
        )
        for _ in range(count)
    ]


def draw(case: Case) -> tuple[np.ndarray, np.ndarray]:
    """Unary scores, and embeddings whose singular values span three decades.

    Independent Gaussian embeddings would flatter conjugate gradients.
    """
    random = np.random.default_rng(0)
    size = case.labels * case.height * case.width
    rotation = np.linalg.qr(random.standard_normal((case.dimension,) * 2))[0]
    mixer = rotation * np.logspace(0, -3, case.dimension) * np.sqrt(case.stiffness / size)
    embeddings = np.empty((case.batch, case.dimension, size), np.float32)
    noise = random.standard_normal(embeddings.shape[1:], np.float32)
    for image, a in enumerate(embeddings):
        np.matmul(np.roll(mixer, image, 1).astype(np.float32), noise, out=a)
    shape = (case.batch, -1, case.height, case.width)
    unary = random.standard_normal((case.batch, size), np.float32)
    return unary.reshape(shape), embeddings.reshape(shape)


def save(folder: Path, unary: np.ndarray, embeddings: np.ndarray) -> None:
    """Stores the inputs, and the last image's exact x, dB, z and w."""
    grad_x = np.random.default_rng(1).standard_normal(unary.shape, np.float32)
    both = np.stack([unary[-1].ravel(), grad_x[-1].ravel()]).astype(float)
    a = embeddings[-1].reshape(-1, both.shape[1])
    blocks = [slice(start, start + BLOCK) for start in range(0, a.shape[1], BLOCK)]
    gram, projected = np.eye(len(a)), np.zeros((len(a), 2))
    for block in blocks:
        wide = a[:, block].astype(float)
        gram += wide @ wide.T
        projected += wide @ both[:, block].T
    small = np.linalg.solve(gram, projected)
    for block in blocks:
        both[:, block] -= small.T @ a[:, block]
    np.savez(folder / "answer.npz", large=both, small=small)
    for name, array in (("unary", unary), ("embeddings", embeddings), ("grad_x", grad_x)):
        np.save(folder / f"{name}.npy", array)


def load(folder: Path) -> list[np.ndarray]:
    return [np.load(folder / f"{name}.npy") for name in ("unary", "embeddings", "grad_x")]


def errors(folder: Path, x: np.ndarray, db: np.ndarray, da: np.ndarray) -> tuple[float, float]:
    """The last image's relative error in x, and its larger one in the two gradients."""
    answer = np.load(folder / "answer.npz")
    large, small = answer["large"], answer["small"]
    gaps = [
        np.linalg.norm(found[-1].ravel() - exact) / np.linalg.norm(exact)
        for found, exact in zip((x, db), large)
    ]
    squares = np.zeros(2)
    for row, weights in zip(da[-1].reshape(len(small), -1), small):
        exact = -weights[::-1] @ large
        squares += np.square(row - exact).sum(), np.square(exact).sum()
    return float(gaps[0]), float(np.max([gaps[1], np.sqrt(squares[0] / squares[1])]))
