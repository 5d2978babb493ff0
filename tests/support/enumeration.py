"""Exact inference by exhaustive enumeration: an oracle that shares no code with the solvers."""

from itertools import product

import numpy as np


def list_grid_edges(shape, max_axis_count):
    """Return the pairs of sites that are one step apart along at most `max_axis_count` axes."""
    coordinates = np.array(list(np.ndindex(shape)))
    distances = np.abs(coordinates[:, None] - coordinates)
    is_edge = (distances.max(axis=2) == 1) & (distances.sum(axis=2) <= max_axis_count)
    return np.argwhere(np.triu(is_edge))


class Enumeration:
    """A small field's `labellings` and their `energies`. `compatibility` defaults to Potts."""

    def __init__(self, costs, edges, weights=1.0, compatibility=None):
        self.costs = np.reshape(costs, (-1, np.shape(costs)[-1]))
        site_count, label_count = self.costs.shape
        self.edges = np.reshape(edges, (-1, 2)).astype(int)
        self.weights = weights
        if compatibility is None:
            compatibility = 1 - np.eye(label_count)
        self.compatibility = np.asarray(compatibility)
        self.labellings = np.array(list(product(range(label_count), repeat=site_count)))
        self.energies = self._compute_energies(self.labellings)
        self.min_energy = self.energies.min()

    def _compute_energies(self, labellings):
        unary_costs = self.costs[np.arange(labellings.shape[1]), labellings]
        sources, targets = self.edges.T
        pairwise_costs = self.compatibility[labellings[:, sources], labellings[:, targets]]
        return unary_costs.sum(axis=1) + (pairwise_costs * self.weights).sum(axis=1)

    def compute_energy(self, labels):
        return self._compute_energies(np.reshape(labels, (1, -1)))[0]

    @property
    def marginals(self):
        odds = np.exp(self.min_energy - self.energies)
        label_odds = [odds @ (self.labellings == label) for label in range(self.costs.shape[1])]
        return np.stack(label_odds, axis=1) / odds.sum()
