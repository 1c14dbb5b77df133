"""The kinds of G-CRF that a net can end in. Each says what its layer needs, and how it starts."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from densegcrf.recipes import Recipe


class Crf(ABC):
    """Its second input comes from the pairwise stream's last convolution.

    Attributes:
        layer: Its type in a prototxt.
        degree: Its matrix grows as this power of that input.
        label_axes: That input has a group of channels for each label, or pair of labels, or none.
    """

    title: str
    layer: str
    degree: int
    label_axes: int

    @abstractmethod
    def depth(self, recipe: Recipe) -> int:
        """The channels in one group."""

    @abstractmethod
    def options(self, recipe: Recipe, saturation: int) -> dict[str, object]:
        """The layer's, besides lambda."""

    def rates(self, recipe: Recipe) -> tuple[float, float]:
        """Multiples of the learning rate, for the stream's backbone and its last convolution."""
        return 1, 1

    @abstractmethod
    def norm(self, values: Any, recipe: Recipe) -> float:
        """Of its matrix, for one image's channels x H x W."""


class Dense(Crf):
    title, layer, degree, label_axes = "dense G-CRF", "DenseGCRF", 2, 1

    def depth(self, recipe: Recipe) -> int:
        return recipe.dimension

    def options(self, recipe: Recipe, saturation: int) -> dict[str, object]:
        return {"saturation_pixels": saturation} if saturation else {}

    def rates(self, recipe: Recipe) -> tuple[float, float]:
        return recipe.pairwise_rates

    def norm(self, values: Any, recipe: Recipe) -> float:
        from numpy.linalg import eigvalsh

        embeddings = values.reshape(recipe.dimension, -1)
        return float(eigvalsh(embeddings @ embeddings.T)[-1])


class Sparse(Crf):
    title, layer, degree, label_axes = "sparse G-CRF", "SparseGCRF", 1, 2

    def depth(self, recipe: Recipe) -> int:
        return recipe.neighbors // 2

    def options(self, recipe: Recipe, saturation: int) -> dict[str, object]:
        return {"neighbors": recipe.neighbors, "potts": "false" if self.label_axes else "true"}

    def norm(self, values: Any, recipe: Recipe) -> float:
        return float(2 * abs(values).sum(0).mean())


class Potts(Sparse):
    title, label_axes = "Potts G-CRF", 0

    def rates(self, recipe: Recipe) -> tuple[float, float]:
        return 1, 10  # A Potts weight has a small gradient, and needs the classifier's rate.


CRFS: dict[str, Crf | None] = {"dense": Dense(), "sparse": Sparse(), "potts": Potts(), "none": None}
