"""A user's prototxt: what its layers do to each other, and its text with the CRF added."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Iterable, Mapping, Sequence

from densegcrf.attaching import grids, text
from densegcrf.attaching.text import Edit, Field, quoted
from densegcrf.data.text import read as read_text
from densegcrf.errors import InputError
from densegcrf.nets.parameters import COUNTS

RESULT = "gcrf"
_PLACEHOLDER = re.compile(r"\$\{(\w+)\}")
_FIXED = "lr_mult: 0 decay_mult: 0"


def read(path: Path, values: Mapping[str, str]) -> str:
    """The file's text, with `values` in place of its placeholders."""
    source = _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), read_text(path))
    left = dict.fromkeys(_PLACEHOLDER.findall(re.sub("#.*", "", source)))
    if left:
        options = " ".join(f"--set {name}=VALUE" for name in left)
        raise InputError(f"{path} holds placeholders. Fill them in with {options}.")
    return source


class OwnNet:
    """A prototxt, and the blob in it that holds the class scores. `path` is for messages.

    Attributes:
        image: The blob that the scores are computed from.
        feeders: The layers that make the image in training. A net's `input` needs none.
        trunk: The layers that lead from the image to the scores.
    """

    def __init__(self, source: str, path: Path, scores: str, image: str | None = None) -> None:
        self.path, self.scores = path, scores
        self._take(source)
        tops = self.net.values("input") + self.net.values("layer", "top")
        for name in (scores, image or scores):
            if name not in tops:
                last = ", ".join(list(dict.fromkeys(tops))[-6:])
                raise InputError(f"{path} has no blob {name!r}. Its last blobs are: {last}.")
        needs = self._ancestry(scores, image)[1]
        if needs == [scores]:
            raise InputError(f"{scores!r} is an input of {path}. Name the blob of class scores.")
        if len(needs) != 1 or image not in (None, *needs):
            raise InputError(
                f"in {path}, {scores!r} is computed from {' and '.join(map(repr, needs))}. With "
                "--image, name one blob that holds all of the input."
            )
        self.image = needs[0]
        self._keep_image()
        self.trunk = self._ancestry(scores, self.image)[0]
        self.feeders = self._ancestry(self.image, None, with_sources=True)[0]
        self._last = [layer for layer in self.layers if scores in layer.values("top")][-1]
        if self._last.get("type") in ("Softmax", "Sigmoid", "ArgMax"):
            raise InputError(
                f"{scores!r} has been through a {self._last.get('type')}. Name the blob before "
                "it, and if that layer works in place, give it a top of its own."
            )

    def _take(self, source: str) -> None:
        self.source, self.net = source, text.parse(source, self.path)
        self.layers, known = self.net.all("layer"), set(self.net.values("input"))
        for layer in self.training_layers():
            for name in set(layer.values("bottom")) - known:
                raise InputError(
                    f"in {self.path}, {layer.get('name')} reads {name!r}, which no earlier layer "
                    "gives in training. Correct the prototxt."
                )
            known.update(layer.values("top"))

    def training_layers(self) -> list[Field]:
        return [layer for layer in self.layers if is_active(layer, "TRAIN")]

    def _ancestry(
        self, blob: str, stop: str | None, with_sources: bool = False
    ) -> tuple[list[Field], list[str]]:
        """The layers behind `blob`, back to `stop` or to the data, and their first blobs."""
        needed, found = {blob}, []
        for layer in reversed(self.training_layers()):
            bottoms, tops = layer.values("bottom"), needed.intersection(layer.values("top"))
            if tops - {stop} and (bottoms or with_sources):
                needed = needed.difference(tops - {stop}).union(bottoms)
                found.append(layer)
        return found[::-1], sorted(needed)

    def _keep_image(self) -> None:
        """Layers that change the image in place get a copy, as the new layers read it later."""
        edits: list[Edit] = []
        name, copy = quoted(self.image), f"{self.image}_copy"
        for layer in self.layers:
            if (
                not edits
                and self.image in layer.values("bottom")
                and self.image in layer.values("top")
            ):
                self.check_free([copy])
                line = f'name: {quoted(copy)} type: "Power" bottom: {name} top: {quoted(copy)}'
                edits.append((layer.start, layer.start, f"layer {{ {line} }}\n"))
            if edits and layer.all("bottom"):
                edits += _renamed(layer, ("bottom", "top"), self.image, copy)
        if edits:
            self._take(text.edited(self.source, self.net, edits))

    def class_count(self) -> int | None:
        """The `num_output` of the layer that the scores come from, if that can be told."""
        blob = self.scores
        for layer in reversed(self.trunk):
            if blob in layer.values("top"):
                count = layer.get("convolution_param", "num_output")
                if count.isdigit():
                    return int(count)
                if layer.get("type") in ("Concat", "Slice", "Reshape", "Python"):
                    break
                blob = layer.get("bottom")
        return None

    def check_loss(self) -> None:
        reached = {self.scores}
        for layer in self.training_layers():
            kind, flows = layer.get("type"), layer.values("propagate_down")
            reads = any(
                name in reached and text.is_true((flows[place:] or ["true"])[0])
                for place, name in enumerate(layer.values("bottom"))
            )
            if reads and layer.start > self._last.start and kind not in ("ArgMax", "Threshold"):
                if any(layer.numbers("loss_weight") or ["Loss" in kind]):
                    return
                reached.update(layer.values("top"))
        raise InputError(
            f"no loss in {self.path} depends on {self.scores!r}, so nothing could be trained. "
            "Give the training net, with its data and its loss. A loss whose type doesn't say "
            "'Loss' needs a loss_weight."
        )

    def check_free(self, names: Iterable[str]) -> None:
        taken = {*self.net.values("layer", "name"), *self.net.values("layer", "top")}
        for name in sorted(taken.intersection(names)):
            raise InputError(f"{self.path} already has a {name!r}. Rename it, or attach only once.")

    def training_text(self, added: str) -> str:
        """The whole file, frozen, with `added` after the scores. Later layers read its result."""
        edits = [edit for layer in self.layers for edit in self._edits(layer)]
        edits.append((self._last.end, self._last.end, f"\n{added.rstrip()}"))
        return text.edited(self.source, self.net, edits)

    def deploy_text(self, shape: Sequence[int], added: str = "") -> str:
        """What the image alone decides, from an Input layer on, without data or loss layers.

        With nothing `added`, it is the net as the user had it.
        """
        known, kept = {self.image}, []
        for layer in self.layers:
            bottoms = set(layer.values("bottom"))
            if bottoms and bottoms <= known and is_active(layer, "TEST") and layer.all("top"):
                known.update(layer.values("top"))
                kept.append(text.edited(self.source, layer, self._edits(layer) if added else []))
            if layer is self._last:
                kept.append(added.rstrip())
        if self.scores not in known:
            raise InputError(
                f"{self.path} doesn't compute {self.scores!r} from {self.image!r} in the TEST "
                "phase. Include the layers between them in both phases."
            )
        size = f"input_param {{ shape {{ dim: {[1, *shape]} }} }}"
        first = f'layer {{ name: "input" type: "Input" top: {quoted(self.image)} {size} }}'
        return "\n".join([first, *kept, ""])

    def _edits(self, layer: Field) -> list[Edit]:
        edits = _freezing(self.source, layer, layer in self.trunk)
        if layer.start > self._last.start:
            edits += _renamed(layer, ["bottom"], self.scores, RESULT)
        return edits


def is_active(layer: Field, phase: str) -> bool:
    """Whether Caffe keeps the layer in this phase, at level 0 and with no stage."""

    def met(rule: Field) -> bool:
        levels = max([0, *rule.numbers("min_level")]) == 0 == min([0, *rule.numbers("max_level")])
        return levels and rule.get("phase", default=phase) == phase and not rule.all("stage")

    if layer.all("include"):
        return any(map(met, layer.all("include")))
    return not any(map(met, layer.all("exclude")))


def parameter_count(layer: Field) -> int:
    """Zero for a type that isn't stock."""
    kind = layer.get("type")
    count, options, bias = COUNTS.get(kind, (0, "", False))
    count += text.is_true(layer.get(options, "bias_term", default=str(bias)))
    return count - (kind in ("Scale", "Bias") and len(layer.values("bottom")) > 1)


def _renamed(layer: Field, sides: Iterable[str], old: str, new: str) -> list[Edit]:
    return [
        (each.start, each.end, f"{side}: " * (each is item) + quoted(new))
        for side in sides
        for item in layer.all(side)
        for each in item.fields or [item]
        if each.value == old
    ]


def _freezing(source: str, layer: Field, in_trunk: bool) -> list[Edit]:
    """The edits that stop a layer from learning, and from behaving as in training."""
    modes, stated = layer.all("batch_norm_param", "use_global_stats"), layer.all("param")
    edits = [(item.start, item.end, "use_global_stats: true") for item in modes]
    for param in stated:
        sharing = (
            source[item.start : item.end] for item in param.fields if "_mult" not in item.name
        )
        edits.append((param.start, param.end, f"param {{ {' '.join([*sharing, _FIXED])} }}"))
    extra = [f"param {{ {_FIXED} }}"] * (parameter_count(layer) - len(stated))
    kind, random = layer.get("type"), layer.get("pooling_param", "pool") == "STOCHASTIC"
    if kind in ("BatchNorm", "Dropout") or random or (in_trunk and kind not in grids.KNOWN):
        edits += [(item.start, item.end, "phase: TEST") for item in layer.all("phase")]
        extra += ["phase: TEST"] * (not layer.all("phase"))
    if extra:
        edits.append((layer.end - 1, layer.end - 1, f"  {' '.join(extra)}\n"))
    return edits
