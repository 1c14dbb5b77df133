"""The G-CRFs in PyTorch: a module for any model, and the three solvers as functions."""

from densegcrf.torch.functional import dense_gcrf, factored_gcrf, sparse_gcrf
from densegcrf.torch.modules import DenseGCRF

__all__ = ["DenseGCRF", "dense_gcrf", "factored_gcrf", "sparse_gcrf"]
