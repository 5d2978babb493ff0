"""Exact inference on graphs of low treewidth, by the junction tree algorithm [1]_.

Sites are eliminated in order of minimum degree. Each elimination creates a clique: the site and its
remaining neighbours, which are the *separator*. The parent of that clique is the clique of the
first site of the separator to be eliminated.

References
----------
.. [1] Lauritzen and Spiegelhalter, Journal of the Royal Statistical Society B 50(2), 1988.
   :DOI:`10.1111/j.2517-6161.1988.tb01721.x`
"""

import heapq
from collections.abc import Callable

import numpy as np

from pathseg.fields.adjacency import Adjacency
from pathseg.fields.field import Labels
from pathseg.fields.potentials import Potentials
from pathseg.typing import Float32Array, Float64Array

Clique = tuple[int, ...]  # sites in elimination order, which is that of the axes of its cost table
MAX_SITES = 100_000
MAX_TABLE_ENTRIES = 50_000_000


def find_exact_labels(potentials: Potentials) -> Labels:
    """Return a labelling of minimum energy."""
    labels = np.zeros(len(potentials.unary), np.uint8)
    tree = _collect_messages(potentials, np.min)
    for (site, *separator), table in reversed(tree.values()):
        labels[site] = table[:, *labels[separator]].argmin()
    return labels


def compute_exact_marginals(potentials: Potentials) -> Float32Array:
    """Return the (sites, K) marginal probabilities."""
    marginals = np.empty_like(potentials.unary)
    tree = _collect_messages(potentials, _marginalise_costs)
    # From the roots to the leaves, turn each table into its clique's negative log marginal.
    for (site, *separator), table in reversed(tree.values()):
        table -= _marginalise_costs(table, 0)  # now conditional on the separator
        if separator:
            parent_clique, parent_table = tree[separator[0]]
            other_axes = tuple(
                axis for axis, member in enumerate(parent_clique) if member not in separator
            )
            table += _marginalise_costs(parent_table, other_axes)
        marginals[site] = np.exp(-table).reshape(len(table), -1).sum(axis=1)
    return marginals


def _marginalise_costs(table: Float64Array, axis: int | tuple[int, ...]) -> Float64Array:
    """Return ``-log(sum(exp(-table)))`` along `axis`, without overflow."""
    min_costs = table.min(axis=axis, keepdims=True)
    return np.squeeze(min_costs, axis) - np.log(np.exp(min_costs - table).sum(axis=axis))


def _collect_messages(
    potentials: Potentials, eliminate_axis: Callable[[Float64Array, int], Float64Array]
) -> dict[int, tuple[Clique, Float64Array]]:
    """Build the tree, and pass messages from its leaves to its roots.

    Returns each site's clique and cost table, in elimination order. A table includes the messages
    from its children, each of which is `eliminate_axis(child_table, 0)`.
    """
    site_count, label_count = potentials.unary.shape
    if site_count > MAX_SITES:
        raise _build_size_error(f"its {site_count:,} sites exceed the limit of {MAX_SITES:,}")
    compatibility = potentials.get_compatibility().astype(float)
    edge_weights: list[dict[int, float]]
    if label_count > 1:
        edge_weights = _list_edge_weights(potentials.adjacency, site_count)
    else:  # edges cannot affect the result
        edge_weights = [{} for _ in range(site_count)]
    cliques = _find_elimination_cliques([set(weights) for weights in edge_weights], label_count)
    tree = {clique[0]: (clique, np.zeros((label_count,) * len(clique))) for clique in cliques}

    def add_factor(factor: Float64Array, scope: Clique) -> None:
        clique, table = tree[scope[0]]
        table += factor.reshape([label_count if member in scope else 1 for member in clique])

    for site, (clique, table) in tree.items():
        add_factor(potentials.unary[site].astype(float), (site,))
        for neighbour in edge_weights[site].keys() & clique:
            add_factor(edge_weights[site][neighbour] * compatibility, (site, neighbour))
        separator = clique[1:]
        if separator:
            add_factor(eliminate_axis(table, 0), separator)
    return tree


def _list_edge_weights(adjacency: Adjacency, site_count: int) -> list[dict[int, float]]:
    """For each site, map its neighbours to the total weight of the edges to them."""
    arcs = np.flatnonzero(adjacency.weights)
    offset_count = len(adjacency.target_offsets)
    if len(adjacency.arc_starts):
        sources = np.searchsorted(adjacency.arc_starts, arcs, "right") - 1
    else:
        sources = arcs // offset_count
    targets = sources + adjacency.target_offsets[arcs % max(offset_count, 1)]
    weights = adjacency.weights[arcs].tolist()
    edge_weights: list[dict[int, float]] = [{} for _ in range(site_count)]
    for source, target, weight in zip(sources.tolist(), targets.tolist(), weights, strict=True):
        edge_weights[source][target] = edge_weights[source].get(target, 0) + weight
    return edge_weights


def _find_elimination_cliques(neighbours: list[set[int]], label_count: int) -> list[Clique]:
    """Eliminate sites by minimum degree, modifying `neighbours`, and return their cliques."""
    heap = sorted((len(adjacent), site) for site, adjacent in enumerate(neighbours))
    elimination_ranks: dict[int, int] = {}
    entry_count = 0
    while heap:
        degree, site = heapq.heappop(heap)
        is_outdated = site in elimination_ranks or degree != len(neighbours[site])
        if is_outdated:
            continue
        elimination_ranks[site] = len(elimination_ranks)
        entry_count += label_count ** (degree + 1)
        if entry_count > MAX_TABLE_ENTRIES:
            raise _build_size_error(f"its tables would exceed {MAX_TABLE_ENTRIES:,} entries")
        for neighbour in neighbours[site]:
            neighbours[neighbour] |= neighbours[site]
            neighbours[neighbour] -= {site, neighbour}
            heapq.heappush(heap, (len(neighbours[neighbour]), neighbour))
    return [
        (site, *sorted(neighbours[site], key=elimination_ranks.__getitem__))
        for site in elimination_ranks
    ]


def _build_size_error(cause: str) -> ValueError:
    return ValueError(
        f"the field is too large for a junction tree: {cause}. Use the solver 'bp', which is exact "
        "on trees, or 'graph-cut', which is exact for two labels."
    )
