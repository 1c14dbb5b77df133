"""The unary stream, the pairwise stream (resnet-pw), and the CRF that joins them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from densegcrf.nets.resnet import Geometry, Stream, Top, caffe, layers
from densegcrf.recipes import BACKBONES, Conventions, Recipe
from densegcrf.tasks import Task

PAIRWISE_SUFFIX = "_pw"
EMBEDDINGS = "embeddings" + PAIRWISE_SUFFIX  # For a sparse CRF, this blob holds its weights.


@dataclass(frozen=True)
class Model:
    """All that decides a net's layers. `saturation` is the dense CRF's `saturation_pixels`."""

    task: Task
    recipe: Recipe
    conventions: Conventions
    saturation: int = 0

    def unary_stream(self, net: Any, frozen: bool) -> list[Top]:
        """The blob "unary", and then each resolution's own scores, if there are several."""
        resolutions = self.recipe.resolutions
        if len(resolutions) == 1:
            return [self._scores(Stream(net, frozen=frozen), net.data, "unary")]
        scores = [self._scores(Stream(net, "", frozen, shared=True), net.data, self.task.head)]
        for resolution in resolutions[1:]:
            stream = Stream(net, f"_res{resolution!r}".replace(".", ""), frozen, shared=True)
            options = {"param_str": f"scale: {resolution!r}"}
            data = stream.add("data", layers.BilinearResize(net.data, python_param=options))
            small = self._scores(stream, data, self.task.head)
            enlarged = layers.BilinearResize(small, scores[0], propagate_down=[not frozen, False])
            scores.append(stream.add(f"{self.task.head}_interp", enlarged))
        net["unary"] = layers.Eltwise(*scores, operation=caffe.params.Eltwise.MAX)
        return [net["unary"], *scores]

    def crf(self, net: Any, unary: Top) -> Top:
        """Adds the pairwise stream and the CRF, and returns the blob "scores"."""
        recipe, count = self.recipe, len(self.task.classes)
        if recipe.crf == "none":
            net["scores"] = layers.Split(unary)
            return net["scores"]
        options = f"lambda: {float(recipe.lam)!r}"
        if recipe.crf == "dense":
            layer, channels = layers.DenseGCRF, recipe.dimension * count
            options += f" saturation_pixels: {self.saturation}" * bool(self.saturation)
        else:
            potts = recipe.crf == "potts"
            layer, channels = layers.SparseGCRF, recipe.neighbors // 2 * (1 if potts else count**2)
            options += f" neighbors: {recipe.neighbors} potts: {str(potts).lower()}"
        pairwise = pairwise_stream(net, recipe, self.conventions, channels)
        net["scores"] = layer(unary, pairwise, name="crf", python_param={"param_str": options})
        return net["scores"]

    def _scores(self, stream: Stream, data: Top, name: str) -> Top:
        """The sum of the classifier's convolutions."""
        features = stream.backbone(data, BACKBONES[self.recipe.backbone], self.conventions)
        count = len(self.task.classes)
        scores = [
            stream.head(self.task.head, features, Geometry(count, 3, 1, rate), 10, f"_c{index}")
            for index, rate in enumerate(self.task.head_rates)
        ]
        # Eltwise refuses a single bottom; a Split of one just gives the blob its name.
        return stream.add(name, (layers.Eltwise if len(scores) > 1 else layers.Split)(*scores))


def pairwise_stream(net: Any, recipe: Recipe, conventions: Conventions, channels: int) -> Top:
    # A Potts weight has a small gradient, and needs the classifier's tenfold rate.
    rate, head_rate = {"sparse": (1, 1), "potts": (1, 10)}.get(recipe.crf, recipe.pairwise_rates)
    stream, cut = Stream(net, PAIRWISE_SUFFIX, rate=rate), recipe.pairwise_cut
    features = stream.backbone(net.data, BACKBONES[recipe.backbone], conventions, cut)
    stride = 2 if cut == "res2a" else 1  # res2 is at stride 4.
    return stream.head("embeddings", features, Geometry(channels, 1, stride), head_rate)
