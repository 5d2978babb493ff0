"""Markov and conditional random fields on NumPy arrays, independent of files, slides and torch.

A *site* is a variable of a field, such as a pixel. A *cost* is a term of the energy, so lower is
better. Labels count from 0 and lie along the last axis.

- `builders` and `superpixel_fields` construct a discrete `Field`, and `inference` passes it to one
  of the `solvers`. Their kernels share `adjacency` and `potentials`.
- `pair_probabilities` learns the prior of a field on a graph from labelled graphs.
- `dense` holds the CRFs with Gaussian pairwise kernels.
- `mixtures` holds the unsupervised models.
- `continuous` holds the fields of real values.

`__init__.pyi` lists the public names.
"""

from pathseg.utils.lazy_exports import attach_lazy_exports

__getattr__, __dir__, __all__ = attach_lazy_exports(__name__, __file__)
