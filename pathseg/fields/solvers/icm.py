"""Iterated conditional modes (ICM) [1]_: coordinate descent on the energy.

References
----------
.. [1] Besag, Journal of the Royal Statistical Society B 48(3), 1986.
   :DOI:`10.1111/j.2517-6161.1986.tb01412.x`
"""

import numpy as np

from pathseg.fields.field import Labels
from pathseg.fields.potentials import (
    Potentials,
    allocate_padded,
    compute_site_costs,
    mark_neighbours_stale,
)
from pathseg.utils.jit import kernel

MAX_ICM_SWEEPS = 1000


@kernel
def run_icm(potentials: Potentials, labels: Labels, max_sweeps: int) -> None:
    """Give each site in turn its label of minimum conditional cost, updating `labels` in place.

    No step raises the energy. A site is revisited only after a neighbour has changed.
    """
    is_stale = np.ones(len(labels), np.bool_)
    costs = allocate_padded(potentials.unary.shape[1])
    for _ in range(max_sweeps):
        has_changed = False
        for site in range(len(labels)):
            if is_stale[site]:
                is_stale[site] = False
                best_label = compute_site_costs(potentials, labels, site, costs)
                if costs[best_label] < costs[labels[site]]:
                    labels[site] = best_label
                    has_changed = True
                    mark_neighbours_stale(potentials.adjacency, site, is_stale)
        if not has_changed:
            break
