"""Saves a trained net's CRF inputs: `trained.py RUN IMAGE FOLDER`, in Caffe's Python."""

import sys
from pathlib import Path

import numpy as np

import cases
from densegcrf.data.images import read_image
from densegcrf.nets.streams import EMBEDDINGS
from densegcrf.runtime.devices import Device
from densegcrf.workflows.segmenter import Segmenter

if __name__ == "__main__":
    run, image, folder = map(Path, sys.argv[1:])
    segmenter = Segmenter(run, Device.choose(-1, plain=True))  # So that it forms the embeddings.
    unary = segmenter(read_image(image)).unary[None]
    scale = np.float32(segmenter.settings.recipe.lam**-0.5)  # The benchmark takes lambda as 1.
    cases.save(
        folder, unary, segmenter.network.crf_inputs(*unary.shape[2:])[EMBEDDINGS][None] * scale
    )
