"""The discrete pairwise Markov random field (MRF), and the energy of a labelling."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pathseg.fields.adjacency import Adjacency, get_arc_range
from pathseg.fields.potentials import (
    Potentials,
    allocate_padded,
    compute_site_costs,
    normalise_costs,
)
from pathseg.fields.validation import check_range, validate_finite_array
from pathseg.typing import Float32Array
from pathseg.utils.jit import kernel

Labels = NDArray[np.uint8]
MAX_WEIGHT = 1e12


@dataclass(frozen=True, slots=True, repr=False)
class Field:
    """A discrete MRF: a unary cost per site and label, and a pairwise cost per edge.

    Create one with `grid_field`, `graph_field`, `chain_field` or `region_field`, and pass it to
    `solve`, `marginals` or `sample`.

    Attributes
    ----------
    costs : (..., K) array
        The unary costs, as they were passed.
    terms : Potentials
        The unary and pairwise costs in the solvers' internal layout.

    Examples
    --------
    >>> from pathseg.fields import grid_field
    >>> grid_field(np.zeros((4, 5, 3)))
    <Field of (4, 5) sites and 3 labels>
    """

    costs: NDArray[np.floating]
    terms: Potentials

    @classmethod
    def from_costs(
        cls, costs: NDArray[Any], adjacency: Adjacency, compatibility: ArrayLike | None = None
    ) -> Self:
        """Build a field from `costs` that have passed `validate_costs`."""
        matrix = None
        if compatibility is not None:
            matrix = _validate_compatibility(compatibility, costs.shape[-1])
        return cls(costs, Potentials.from_unary(normalise_costs(costs), adjacency, matrix))

    def __repr__(self) -> str:
        return f"<Field of {self.shape} sites and {self.label_count} labels>"

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a labelling."""
        return self.costs.shape[:-1]

    @property
    def label_count(self) -> int:
        """K, the number of labels."""
        return self.costs.shape[-1]


def _validate_compatibility(compatibility: ArrayLike, label_count: int) -> Float32Array:
    matrix = validate_finite_array(compatibility, "compatibility", shape=(label_count, label_count))
    check_range(0, MAX_WEIGHT, compatibility=np.abs(matrix).max())
    if not np.allclose(matrix, matrix.T):
        raise ValueError(
            "compatibility must be symmetric, because edges are undirected. "
            "For a sequence with directed transitions, use solve_chain."
        )
    return (matrix + matrix.T) / 2


def validate_labels(labels: ArrayLike, name: str, field: Field) -> Labels:
    """Return a flat uint8 copy of `labels`, the argument `name`, which must label `field`."""
    labels = np.asarray(labels)
    if labels.shape != field.shape or labels.dtype.kind not in "biu":
        raise ValueError(
            f"{name} must be integers of shape {field.shape}; got {labels.dtype} {labels.shape}."
        )
    if labels.min() < 0 or labels.max() >= field.label_count:
        raise ValueError(f"{name} must be between 0 and {field.label_count - 1}.")
    return labels.astype(np.uint8, order="C").ravel()


def energy(field: Field, labels: ArrayLike) -> float:
    """Compute the energy of a labelling: the sum of its unary and pairwise costs.

    Parameters
    ----------
    field : Field
        The field that defines the costs.
    labels : integer array of shape ``field.shape``
        The label of each site.

    Returns
    -------
    energy : float
        The unary cost of each site's label, plus each edge's weight times the compatibility of
        its two labels.

    Raises
    ------
    ValueError
        If `labels` has the wrong shape, or a label is out of range.

    Examples
    --------
    >>> from pathseg.fields import chain_field
    >>> field = chain_field([[0, 3], [1, 0], [0, 3]], weight=2)
    >>> energy(field, [0, 0, 0]), energy(field, [0, 1, 0])
    (1.0, 4.0)
    """
    flat_labels = validate_labels(labels, "labels", field)
    costs = field.costs.reshape(len(flat_labels), -1)
    unary_energy = np.take_along_axis(costs, flat_labels[:, None], axis=1).sum(dtype=float)
    pairwise_energy = _sum_pairwise_costs(
        field.terms.adjacency, field.terms.get_compatibility(), flat_labels
    )
    return float(unary_energy) + pairwise_energy


def conditional_costs(field: Field, labels: ArrayLike) -> Float32Array:
    """Compute the cost of each label at each site, with all other sites fixed at `labels`.

    Parameters
    ----------
    field : Field
        The field that defines the costs.
    labels : integer array of shape ``field.shape``
        The label of each site.

    Returns
    -------
    costs : float32 array, shaped like ``field.costs``
        The negative log conditional probabilities, up to a constant per site.

    Raises
    ------
    ValueError
        If `labels` has the wrong shape, or a label is out of range.

    Examples
    --------
    >>> from pathseg.fields import chain_field
    >>> field = chain_field([[0, 3], [1, 0], [0, 3]], weight=2)
    >>> conditional_costs(field, [0, 0, 0]).tolist()
    [[0.0, 5.0], [1.0, 4.0], [0.0, 5.0]]
    """
    flat_labels = validate_labels(labels, "labels", field)
    return _compute_conditional_costs(field.terms, flat_labels).reshape(field.costs.shape)


@kernel
def _sum_pairwise_costs(adjacency: Adjacency, compatibility: Float32Array, labels: Labels) -> float:
    total = 0.0
    for site in range(len(labels)):
        first_arc, end_arc, base_arc = get_arc_range(adjacency, site)
        for arc in range(first_arc, end_arc):
            weight = np.float64(adjacency.weights[arc])
            if weight != 0:
                neighbour = site + adjacency.target_offsets[arc - base_arc]
                total += weight * compatibility[labels[site], labels[neighbour]]
    return total / 2  # each edge has two arcs


@kernel
def _compute_conditional_costs(potentials: Potentials, labels: Labels) -> Float32Array:
    costs = np.empty_like(potentials.unary)
    site_costs = allocate_padded(potentials.unary.shape[1])
    for site in range(len(labels)):
        compute_site_costs(potentials, labels, site, site_costs)
        for label in range(len(site_costs)):
            costs[site, label] = site_costs[label]
    return costs
