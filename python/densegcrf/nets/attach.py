"""Adds the pairwise stream and the CRF to a user's own net, by editing its text."""

from __future__ import annotations

from pathlib import Path
from typing import Iterable

from densegcrf.errors import InputError
from densegcrf.nets import text
from densegcrf.nets.text import Field, quoted

_MAX_BYTES = 64 << 20
# The parameters of each stock type that has any, without a bias; and where it says if it has one.
_PARAMETERS = {
    "Convolution": (1, "convolution_param", "true"),
    "Deconvolution": (1, "convolution_param", "true"),
    "InnerProduct": (1, "inner_product_param", "true"),
    "Scale": (1, "scale_param", "false"),
    "Bias": (1, "", "false"),
    "PReLU": (1, "", "false"),
    "BatchNorm": (3, "", "false"),
}
_FIXED = "lr_mult: 0 decay_mult: 0"


class OwnNet:
    """A prototxt, and the blob in it that holds the class scores.

    Attributes:
        image: The blob that the net's layers start from.
    """

    def __init__(self, path: Path, scores: str, image: str | None = None) -> None:
        try:
            if path.stat().st_size > _MAX_BYTES:
                raise InputError(f"{path} is too large for a prototxt. Check the path.")
            self._text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        self._path, self._scores, self._net = path, scores, text.parse(self._text, path)
        if self._net.all("layers"):
            raise InputError(
                f"{path} is in Caffe's old format. Convert it with `upgrade_net_proto_text`."
            )
        self._layers = self._net.all("layer")
        tops = self._net.values("input") + self._net.values("layer", "top")
        self.image = image or next(iter(tops), "")
        for name in (scores, self.image):
            if name not in tops:
                last = ", ".join(list(dict.fromkeys(tops))[-6:])
                raise InputError(f"{path} has no blob {name!r}. Its last blobs are: {last}.")
        writers = [i for i, layer in enumerate(self._layers) if scores in layer.values("top")]
        if not writers or scores == self.image:
            raise InputError(f"{scores!r} is an input of {path}. Name the blob of class scores.")
        self._last = writers[-1]

    def class_count(self) -> int | None:
        """The `num_output` of the layer that the scores come from, if that can be told."""
        blob = self._scores
        for layer in self._layers[self._last :: -1]:
            if blob in layer.values("top"):
                count = layer.get("convolution_param", "num_output")
                if count.isdigit():
                    return int(count)
                if layer.get("type") in ("Concat", "Slice", "Reshape", "Python"):
                    break
                blob = layer.get("bottom")
        return None

    def input_scale(self) -> float | None:
        """What the net's data layer says that it multiplies pixels by."""
        value = self._net.get("layer", "transform_param", "scale").rstrip("fF")
        return float(value) if value.replace(".", "", 1).replace("e-", "", 1).isdigit() else None

    def check_free(self, names: Iterable[str]) -> None:
        taken = {*self._net.values("layer", "name"), *self._net.values("layer", "top")}
        for name in taken.intersection(names):
            raise InputError(
                f"{self._path} already has a {name!r}. Rename it, or attach only once."
            )

    def training_text(self, added: str, result: str) -> str:
        """The whole file, frozen, with `added` after the scores. Later layers read `result`."""
        edits = []
        for index, layer in enumerate(self._layers):
            own = _freezing(self._text, layer) + self._redirections(index, result)
            after = f"\n{added.rstrip()}" * (index == self._last)
            edits.append((layer.start, layer.end, text.edited(self._text, layer, own) + after))
        return text.edited(self._text, self._net, edits)

    def deploy_text(self, added: str, result: str, size: int) -> str:
        """What the image alone decides, from an Input layer on, without data or loss layers."""
        known, kept = {self.image}, []
        for index, layer in enumerate(self._layers):
            bottoms = set(layer.values("bottom"))
            training = "TRAIN" in layer.values("include", "phase") or "TEST" in layer.values(
                "exclude", "phase"
            )
            if bottoms and bottoms <= known and not training and layer.all("top"):
                known.update(layer.values("top"))
                kept.append(text.edited(self._text, layer, self._redirections(index, result)))
            if index == self._last:
                kept.append(added.rstrip())
        if self._scores not in known:
            raise InputError(
                f"in {self._path}, {self._scores!r} needs more than {self.image!r}. Name the "
                "image's blob with --image."
            )
        shape = f"input_param {{ shape {{ dim: [1, 3, {size}, {size}] }} }}"
        first = f'layer {{ name: "input" type: "Input" top: {quoted(self.image)} {shape} }}'
        return "\n".join([first, *kept, ""])

    def _redirections(self, index: int, result: str) -> list[tuple[int, int, str]]:
        fields = self._layers[index].all("bottom") if index > self._last else []
        edits = []
        for item in fields:
            for each in item.fields or [item]:
                if each.value == self._scores:
                    edits.append(
                        (each.start, each.end, "bottom: " * (each is item) + quoted(result))
                    )
        return edits


def _freezing(source: str, layer: Field) -> list[tuple[int, int, str]]:
    """The edits that stop a layer from learning, and from behaving as in training."""
    kind, stated = layer.get("type"), layer.all("param")
    count, options, bias = _PARAMETERS.get(kind, (0, "", "false"))
    if count:
        count += layer.get(options, "bias_term", default=bias).lower() in ("true", "t", "1")
        count -= kind in ("Scale", "Bias") and len(layer.values("bottom")) > 1
    edits = []
    for param in stated:
        sharing = (
            source[item.start : item.end] for item in param.fields if "_mult" not in item.name
        )
        edits.append((param.start, param.end, f"param {{ {' '.join([*sharing, _FIXED])} }}"))
    extra = [f"param {{ {_FIXED} }}"] * (count - len(stated))
    if kind in ("BatchNorm", "Dropout"):
        modes = layer.all("phase") + layer.all("batch_norm_param", "use_global_stats")
        edits += [(item.start, item.end, "") for item in modes]
        extra.append("phase: TEST")
    if extra:
        edits.append((layer.end - 1, layer.end - 1, f"  {' '.join(extra)}\n"))
    return edits
