"""A recipe that trains in a moment, and edits of a run's files."""

import numpy as np

from densegcrf.recipes import Recipe
from densegcrf.runs import phases
from densegcrf.runtime.devices import CPU
from densegcrf.workflows import train as workflow
from densegcrf.workflows.engines import engine_on

RECIPE = Recipe(backbone="tiny", crop=33, dimension=3, batch=1, iterations=(2, 2))


def train(*arguments, **options):
    return workflow.train(workflow.Job(*arguments, **options))


def fit(run, device=CPU, *arguments, **options):
    phases.train(run, engine_on(device), *arguments, **options)


def embedded(net, features):
    """The embeddings that a net's FactoredGCRF never forms."""
    weight, bias = (blob.data for blob in net.params["embeddings_pw"])
    return np.einsum("dc,nchw->ndhw", weight[..., 0, 0], features) + bias[:, None, None]


def embeddings(segmenter, scores):
    """Those of the segmenter's last image."""
    features = segmenter.network.crf_inputs(*scores.crf.shape[1:])["res4a_pw"]
    return embedded(segmenter.network.parts[1], features[None])


def edit(run, files, old, new, count=-1):
    for path in (run.folder / name for name in files):
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new, count))
