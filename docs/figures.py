"""Draws crfs.png and coupling.png: `densegcrf run python docs/figures.py DEMO`, after the demo."""

import sys
from dataclasses import replace
from pathlib import Path

from matplotlib.figure import Figure
from scipy import ndimage

from densegcrf.data import images, scenes
from densegcrf.data.dataset import Dataset
from densegcrf.data.lists import read_list
from densegcrf.inference import coupling
from densegcrf.workflows.demo import RECIPE
from densegcrf.workflows.segmenter import Segmenter
from densegcrf.workflows.train import Job, train

HERE, DEMO = Path(__file__).parent, Path(sys.argv[1]).resolve()


def save(name, titles, rows):
    figure = Figure(figsize=(1.5 * len(titles), 1.5 * len(rows) + 0.4), layout="constrained")
    axes = figure.subplots(len(rows), len(titles), squeeze=False)
    for axis, picture in zip(axes.flat, (picture for row in rows for picture in row)):
        axis.imshow(picture)
        axis.set_axis_off()
    for axis, title in zip(axes[0], titles):
        axis.set_title(title, fontsize=9)
    figure.savefig(HERE / name, dpi=110)


data = Dataset.checked(scenes.TASK, read_list(DEMO / "scenes/train.txt"))
train(Job(data, replace(RECIPE, crf="potts"), DEMO / "potts", phase1=DEMO / "run"))
dense, potts = Segmenter(DEMO / "run"), Segmenter(DEMO / "potts")
examples = [pair.read(scenes.TASK) for pair in read_list(DEMO / "scenes/val.txt")[:3]]
methods = {
    "unary": (dense, dense.method(unary=True)),
    "unary\n+ dense CRF": (dense, dense.method(unary=True, dense_crf=True)),
    "Potts G-CRF": (potts, potts.method()),
    "dense G-CRF": (dense, dense.method()),
    "dense G-CRF\n+ dense CRF": (dense, dense.method(dense_crf=True)),
}
rows = []
for image, truth in examples:
    labels = [truth, *(method(image, net(image)).labels for net, method in methods.values())]
    rows.append([image, *(images.BRIGHT_PALETTE[each] for each in labels)])
save("crfs.png", ["image", "truth", *methods], rows)

image, truth = examples[0]
scores, pictures = dense(image), [image]
painted, count = ndimage.label(ndimage.binary_closing(image.ptp(axis=2) > 70, iterations=3))
for y, x in ndimage.center_of_mass(painted > 0, painted, range(1, count + 1))[:2]:
    label, response = coupling.coupling(dense, scores, round(x), round(y))
    pictures.append(
        coupling.picture(image, response, round(x), round(y), scenes.TASK.classes[label])
    )
save("coupling.png", ["image", "one pixel", "another"], [pictures])
