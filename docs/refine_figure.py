"""Draws refine.png: `python docs/refine_figure.py`.

The scenes are drawn, and no net is run. Their true masks, blurred and sampled at a stride of 12,
stand for a model's scores.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw
from scipy import ndimage

import densegcrf

HEIGHT, WIDTH, STRIDE = 240, 360, 12
FINER = 3  # The scenes are drawn this much larger, so that their edges are smooth.
PALETTE = np.uint8([[36, 40, 56], [245, 180, 50], [235, 85, 105], [70, 190, 200]])
RANDOM = np.random.default_rng(0)


class Scene:
    def __init__(self, sky, ground, horizon):
        size = (WIDTH * FINER, HEIGHT * FINER)
        self.photo, self.truth = Image.new("RGB", size, sky), Image.new("L", size)
        self.line(0, ground, 2 * (HEIGHT - horizon), 0, HEIGHT, WIDTH, HEIGHT)

    def line(self, label, colour, width, *points):
        for image, ink in ((self.photo, colour), (self.truth, label)):
            scaled = [value * FINER for value in points]
            ImageDraw.Draw(image).line(scaled, ink, width * FINER, joint="curve")

    def oval(self, label, colour, x, y, across, down, rim=0):
        box = [value * FINER for value in (x - across, y - down, x + across, y + down)]
        for image, ink in ((self.photo, colour), (self.truth, label)):
            ImageDraw.Draw(image).ellipse(box, None if rim else ink, ink, rim * FINER)

    def arrays(self):
        shading = ndimage.gaussian_filter(RANDOM.normal(0, 300, (HEIGHT, WIDTH)), 12)[..., None]
        photo = self.photo.reduce(FINER) + shading + RANDOM.normal(0, 3, (HEIGHT, WIDTH, 3))
        return photo.clip(0, 255).astype(np.uint8), np.asarray(self.truth)[1::FINER, 1::FINER]


def street():
    scene = Scene("#b4cde4", "#8d8b88", 175)
    scene.line(0, "#c9ae92", 90, 150, 70, 150, 175)
    scene.line(1, "#39424a", 6, 42, 222, 47, 40, 62, 24, 92, 24)
    scene.oval(1, "#39424a", 98, 28, 14, 7)
    scene.line(1, "#39424a", 5, 334, 205, 327, 80)
    scene.oval(1, "#c8372d", 326, 66, 17, 17)
    scene.line(2, "#27365c", 9, 100, 220, 114, 188, 124, 156, 139, 186, 141, 222)
    scene.line(2, "#2f7d4f", 20, 124, 160, 126, 112)
    scene.line(2, "#2f7d4f", 7, 94, 152, 104, 130, 126, 115, 148, 134, 170, 126)
    scene.oval(2, "#7a4a30", 128, 99, 10, 12)
    for x in (205, 283):
        scene.oval(3, "#222226", x, 196, 29, 29, rim=6)
    scene.line(3, "#1c5fb8", 6, 205, 196, 228, 152, 272, 152, 243, 196, 205, 196)
    scene.line(3, "#1c5fb8", 6, 283, 196, 268, 136, 254, 131)
    return scene.arrays()


def shore():
    scene = Scene("#e9dcc0", "#7fa9b4", 150)
    scene.line(2, "#a8484f", 5, 96, 226, 103, 176, 98, 130)
    scene.line(2, "#a8484f", 5, 112, 130, 138, 168, 122, 222)
    scene.oval(2, "#e0707c", 100, 116, 40, 22)
    scene.line(2, "#e0707c", 8, 130, 110, 150, 92, 138, 58, 146, 36, 162, 32)
    scene.oval(2, "#e0707c", 163, 34, 11, 9)
    scene.line(2, "#3a3030", 5, 172, 36, 186, 52)
    for foot, tip, top in ((26, 14, 120), (322, 340, 70), (304, 296, 96)):
        scene.line(1, "#4c6b2f", 5, foot, 240, (2 * foot + tip) // 3, 170, tip, top)
        scene.oval(1, "#5a3b22", tip, top - 10, 6, 17)
    scene.line(3, "#4a3a52", 14, 190, 166, 268, 166)
    scene.line(3, "#4a3a52", 5, 226, 160, 232, 62)
    scene.line(3, "#4a3a52", 5, 228, 140, 268, 136)
    return scene.arrays()


def coarse(truth):
    """Like a net that was trained with balanced classes, it favours the rare ones."""
    planes = np.float32([truth == label for label in range(len(PALETTE))])
    planes = ndimage.gaussian_filter(planes, (0, STRIDE / 3, STRIDE / 3))
    cells = planes.reshape(len(planes), HEIGHT // STRIDE, STRIDE, -1, STRIDE).mean((2, 4))
    cells = (cells + 0.01) / np.sqrt(planes.mean((1, 2), keepdims=True) + 0.1)
    return cells / cells.sum(0)


titles = ["photo", f"scores at stride {STRIDE}, enlarged", "refined"]
figure = Figure(figsize=(9, 4.3), layout="constrained")
for axes, (photo, truth) in zip(figure.subplots(2, 3), (street(), shore())):
    scores = coarse(truth)
    plain = ndimage.zoom(scores, (1, STRIDE, STRIDE), order=1, mode="nearest", grid_mode=True)
    masks = [PALETTE[each.argmax(0)] for each in (plain, densegcrf.refine(photo, scores))]
    for axis, picture in zip(axes, (photo, *masks)):
        axis.imshow(picture)
        axis.set_axis_off()
for axis, title in zip(figure.axes, titles):
    axis.set_title(title, fontsize=11)
figure.savefig(Path(__file__).with_name("refine.png"), dpi=100)
