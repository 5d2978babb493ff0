"""The discrete solvers, against exhaustive enumeration and PyMaxflow."""

import maxflow
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from support.enumeration import Enumeration, list_grid_edges

from pathseg import fields

SOLVERS = ["icm", "mean-field", "bp", "graph-cut", "gibbs", "mpm", "annealing"]
SEEDS = st.integers(0, 10**6)
# Height, width and connectivity.
GRID_LAYOUTS = st.sampled_from([(3, 3, 4), (3, 3, 8), (1, 7, 8), (6, 1, 8), (2, 2, 8), (1, 1, 4)])


def make_random_graph(seed, *, label_count=3, is_tree=False, is_metric=False):
    """Return a field of up to 7 sites, and its enumeration. Even seeds give a Potts field."""
    rng = np.random.default_rng(seed)
    site_count = int(rng.integers(2, 8))
    if is_tree:
        sites = rng.permutation(site_count)
        edges = sites[np.array([(child, rng.integers(child)) for child in range(1, site_count)])]
    else:
        edges = np.array([rng.choice(site_count, 2, replace=False) for _ in range(2 * site_count)])
    costs = rng.integers(-4, 5, (site_count, label_count)) / 2  # with many ties
    weights = rng.integers(0 if is_metric else -2, 5, len(edges)) / 2
    positions = rng.integers(4, size=label_count)
    matrix = rng.integers(-2, 3, (label_count, label_count)) / 2
    if seed % 2 == 0:
        compatibility = None
    elif is_metric:
        compatibility = np.abs(positions[:, None] - positions)
    else:
        compatibility = matrix + matrix.T
    field = fields.graph_field(costs, edges, weight=weights, compatibility=compatibility)
    return field, Enumeration(costs, edges, weights, compatibility)


def make_noisy_regions(shape, label_count):
    """Return the ground truth of an image of smooth regions, and noisy costs for it."""
    rng = np.random.default_rng(0)
    scores = ndimage.gaussian_filter(rng.normal(size=(*shape, label_count)), (6, 6, 0))
    ground_truth = scores.argmax(axis=-1)
    return ground_truth, -1.5 * np.eye(label_count)[ground_truth] + rng.normal(size=scores.shape)


@given(SEEDS, GRID_LAYOUTS)
def test_graph_cut_reaches_the_enumerated_minimum_on_a_grid(seed, layout):
    height, width, connectivity = layout
    weight = seed % 6
    costs = np.random.default_rng(seed).integers(-9, 10, (height, width, 2))
    oracle = Enumeration(costs, list_grid_edges((height, width), connectivity // 4), weight)
    labels = fields.solve_grid(costs, weight=weight, connectivity=connectivity)
    assert oracle.compute_energy(labels) == oracle.min_energy


@pytest.mark.parametrize(("connectivity", "max_axis_count"), [(6, 1), (18, 2), (26, 3)])
def test_volume_has_the_requested_connectivity(connectivity, max_axis_count):
    costs = np.random.default_rng(max_axis_count).normal(size=(2, 3, 2, 2))
    oracle = Enumeration(costs, list_grid_edges((2, 3, 2), max_axis_count), 0.125)
    field = fields.grid_field(costs, weight=0.125, connectivity=connectivity)
    assert oracle.compute_energy(fields.solve(field)) == pytest.approx(oracle.min_energy)
    marginals = fields.marginals(field, solver="junction-tree")
    np.testing.assert_allclose(marginals.reshape(-1, 2), oracle.marginals, atol=1e-5)


def test_masked_contrast_sensitive_grid_has_the_expected_edge_weights():
    rng = np.random.default_rng(0)
    costs = rng.normal(size=(3, 3, 3))
    guide = rng.random((9, 2))
    mask = rng.random(9) > 0.2
    edges = list_grid_edges((3, 3), 2)
    squared_distances = np.square(guide[edges[:, 0]] - guide[edges[:, 1]]).sum(axis=1)
    weights = 2 * np.exp(-squared_distances / 0.5) * mask[edges].all(axis=1)
    field = fields.grid_field(
        costs,
        weight=2,
        connectivity=8,
        guide=guide.reshape(3, 3, 2),
        colour_sigma=0.5,
        mask=mask.reshape(3, 3),
    )
    labels = rng.integers(3, size=(3, 3))
    expected = Enumeration(costs, edges, weights).compute_energy(labels)
    assert fields.energy(field, labels) == pytest.approx(expected, abs=1e-5)


def test_region_field_has_the_energy_of_its_pixels():
    rng = np.random.default_rng(0)
    costs = rng.normal(size=(6, 7, 3))
    regions = rng.integers(9, size=(6, 7))
    labels = rng.integers(3, size=9)
    expected = fields.energy(fields.grid_field(costs, weight=2), labels[regions])
    actual = fields.energy(fields.region_field(costs, regions, weight=2), labels)
    assert actual == pytest.approx(expected, abs=1e-4)


@given(SEEDS)
def test_conditional_costs_equal_the_energy_changes_of_single_site_moves(seed):
    field, oracle = make_random_graph(seed)
    labels = oracle.labellings[seed % len(oracle.labellings)]
    costs = fields.conditional_costs(field, labels)
    for site, label in np.ndindex(costs.shape):
        moved_labels = labels.copy()
        moved_labels[site] = label
        expected = oracle.compute_energy(moved_labels) - oracle.compute_energy(labels)
        assert costs[site, label] - costs[site, labels[site]] == expected


@given(SEEDS)
def test_junction_tree_equals_enumeration(seed):
    field, oracle = make_random_graph(seed)
    labels = fields.solve(field, solver="junction-tree")
    assert fields.energy(field, labels) == oracle.compute_energy(labels) == oracle.min_energy
    marginals = fields.marginals(field, solver="junction-tree")
    np.testing.assert_allclose(marginals, oracle.marginals, atol=1e-5)


@given(SEEDS)
def test_belief_propagation_is_exact_on_trees(seed):
    field, oracle = make_random_graph(seed, is_tree=True)
    assert oracle.compute_energy(fields.solve(field, solver="bp")) == oracle.min_energy
    np.testing.assert_allclose(fields.marginals(field, solver="bp"), oracle.marginals, atol=1e-5)


@pytest.mark.parametrize("infer", [fields.solve, fields.marginals])
def test_belief_propagation_is_exact_on_a_tree_with_high_degrees(infer):
    rng = np.random.default_rng(0)
    edges = [(child, rng.integers(min(child, 3))) for child in range(1, 70)]
    field = fields.graph_field(rng.normal(size=(70, 10)), edges, weight=rng.random(69))
    expected = infer(field, solver="junction-tree")
    np.testing.assert_allclose(infer(field, solver="bp"), expected, atol=1e-5)


@given(SEEDS)
def test_graph_cut_is_exact_for_two_labels_on_any_graph(seed):
    field, oracle = make_random_graph(seed, label_count=2, is_metric=True)
    assert oracle.compute_energy(fields.solve(field)) == oracle.min_energy


@given(SEEDS)
def test_no_expansion_move_improves_the_graph_cut_result(seed):
    field, oracle = make_random_graph(seed, is_metric=True)
    labels = fields.solve(field)
    for alpha in range(3):
        is_reachable = ((oracle.labellings == labels) | (oracle.labellings == alpha)).all(axis=1)
        assert oracle.energies[is_reachable].min() == oracle.compute_energy(labels)


@given(SEEDS, st.sampled_from(["icm", "graph-cut"]))
def test_descent_solver_never_raises_the_energy(seed, solver):
    field, oracle = make_random_graph(seed, is_metric=solver == "graph-cut")
    labels = oracle.labellings[seed % len(oracle.labellings)]
    for _ in range(3):
        previous_energy = oracle.compute_energy(labels)
        labels = fields.solve(field, solver=solver, initial=labels, iterations=1)
        assert oracle.compute_energy(labels) <= previous_energy


@pytest.mark.parametrize(
    ("solver", "tolerance"), [("gibbs", 0.01), ("bp", 0.02), ("mean-field", 0.08)]
)
def test_approximate_marginals_are_close_on_a_loopy_grid(solver, tolerance):
    costs = np.random.default_rng(1).normal(size=(3, 3, 3))
    compatibility = [[0, 1, 2], [1, 0, 1], [2, 1, 0]]
    field = fields.grid_field(costs, weight=0.4, compatibility=compatibility)
    actual = fields.marginals(field, solver=solver, iterations=20_000).reshape(9, 3)
    expected = Enumeration(costs, list_grid_edges((3, 3), 1), 0.4, compatibility).marginals
    np.testing.assert_allclose(actual, expected, atol=tolerance)


def test_samples_follow_the_boltzmann_distribution():
    sample_count = 3000
    costs = np.array([[0, 0.5], [0.3, 0], [0, 0]])
    field = fields.chain_field(costs, weight=0.8, ring=True)
    samples = [fields.sample(field, iterations=10, seed=seed) for seed in range(sample_count)]
    frequencies = np.bincount(np.array(samples) @ [4, 2, 1]) / sample_count
    odds = np.exp(-Enumeration(costs, [(0, 1), (1, 2), (2, 0)], 0.8).energies)
    np.testing.assert_allclose(frequencies, odds / odds.sum(), atol=0.025)


@pytest.mark.parametrize("weight", [0.3, 1.5, 8])
def test_graph_cut_equals_pymaxflow_across_bands(weight):
    _, costs = make_noisy_regions((600, 500), 2)
    graph = maxflow.GraphFloat()
    nodes = graph.add_grid_nodes(costs.shape[:2])
    graph.add_grid_edges(nodes, weight, maxflow.vonNeumann_structure(2, directed=True), True)
    graph.add_grid_tedges(nodes, costs[..., 1], costs[..., 0])
    field = fields.grid_field(costs, weight=weight)
    labels = fields.solve(field, workers=2)
    assert fields.energy(field, labels) == pytest.approx(graph.maxflow(), rel=1e-7)
    np.testing.assert_array_equal(labels, fields.solve(field, workers=1))


def test_alpha_expansion_reaches_the_energy_of_pymaxflow():
    _, costs = make_noisy_regions((150, 200), 5)
    costs += 10
    field = fields.grid_field(costs)
    reference_energy = fields.energy(field, maxflow.fastmin.aexpansion_grid(costs, 1 - np.eye(5)))
    assert fields.energy(field, fields.solve(field)) < reference_energy * 1.0001


@pytest.fixture(scope="module", params=SOLVERS)
def denoising(request):
    """A solver, a ground truth, read-only noisy costs, and the labels from a strided view."""
    ground_truth, costs = make_noisy_regions((90, 120), 3)
    costs.setflags(write=False)
    labels = fields.solve_grid(costs[:, ::-1], solver=request.param)[:, ::-1]
    return request.param, ground_truth, costs, labels


def test_solver_removes_noise(denoising):
    _, ground_truth, costs, labels = denoising
    assert np.mean(labels != ground_truth) < np.mean(costs.argmin(axis=2) != ground_truth) / 2.5


def test_class_weight_enlarges_its_class(denoising):
    solver, _, costs, labels = denoising
    weighted_labels = fields.solve_grid(costs, solver=solver, class_weights=[1, 5, 1])
    assert np.sum(weighted_labels == 1) > np.sum(labels == 1) * 1.02


@pytest.mark.parametrize("solver", [*SOLVERS, "junction-tree"])
def test_infinite_cost_forbids_a_label_despite_a_large_offset(solver):
    costs = np.full((3, 4, 3), 1e12) + np.array([9, 0, 9])
    costs[1, 1, :2] = np.inf
    expected = np.ones((3, 4))
    expected[1, 1] = 2
    np.testing.assert_array_equal(fields.solve_grid(costs, solver=solver), expected)


@pytest.mark.parametrize("solver", [*SOLVERS, "junction-tree"])
def test_field_with_one_label_is_solved(solver):
    assert not fields.solve_grid(np.full((3, 4, 1), 1e12), solver=solver).any()


def test_overlapping_blocks_with_the_same_site_ids_agree():
    _, costs = make_noisy_regions((80, 120), 3)
    site_ids = np.arange(80 * 120).reshape(80, 120)
    whole = fields.solve(fields.grid_field(costs), solver="mpm", site_ids=site_ids)
    block = fields.solve(fields.grid_field(costs[:, 40:]), solver="mpm", site_ids=site_ids[:, 40:])
    np.testing.assert_array_equal(whole[:, 60:], block[:, 20:])


@pytest.mark.parametrize(
    ("costs", "arguments", "pattern"),
    [
        (np.full((4, 4, 2), np.nan), {}, "costs.*NaN"),
        (np.full((4, 4, 2), np.inf), {}, r"costs.*\+inf"),
        (np.ones((4, 4)), {}, r"costs.*\(H, W, K\)"),
        (np.ones((3, 64, 48)), {}, r"moveaxis\(costs"),
        (np.ones((0, 4, 2)), {}, r"costs.*\(0, 4, 2\)"),
        (np.ones((4, 4, 2), complex), {}, "costs.*complex"),
        (np.ones((4, 4, 2)), {"connectivity": 6}, "connectivity.*4 or 8"),
        (np.ones((4, 4, 2)), {"solver": "cut"}, "solver.*graph-cut"),
        (np.ones((4, 4, 2)), {"weight": -1}, "submodular"),
        (np.ones((4, 4, 2)), {"weight": np.nan}, "^weight"),
        (np.ones((4, 4, 2)), {"class_weights": [1, 0]}, "^class_weights"),
        (np.ones((40, 40, 3)), {"solver": "junction-tree"}, "junction tree"),
    ],
)
def test_solve_grid_names_the_invalid_argument(costs, arguments, pattern):
    with pytest.raises(ValueError, match=pattern):
        fields.solve_grid(costs, **arguments)


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ({"edges": [(0, 3)]}, "^edges.*0 to 2"),
        ({"edges": [(0, 1)], "weight": [1, 2]}, r"^weight.*\(1,\)"),
        ({"edges": [(0, 1)], "compatibility": [[0, 1], [2, 0]]}, "^compatibility.*symmetric"),
    ],
)
def test_graph_field_names_the_invalid_argument(arguments, pattern):
    with pytest.raises(ValueError, match=pattern):
        fields.graph_field(np.ones((3, 2)), **arguments)


def test_energy_rejects_a_label_out_of_range():
    with pytest.raises(ValueError, match=r"^labels.*0 and 1"):
        fields.energy(fields.chain_field(np.ones((3, 2))), [0, 1, 2])


def test_graph_cut_rejects_a_non_metric_compatibility():
    field = fields.chain_field(np.ones((3, 3)), compatibility=[[0, 1, 4], [1, 0, 1], [4, 1, 0]])
    with pytest.raises(ValueError, match="submodular"):
        fields.solve(field)


def test_region_field_weights_each_border_by_the_contrast_of_its_regions():
    regions = [[0, 0, 2], [0, 0, 2]]  # region 1 is unused
    guide = [[1, 3, 7], [2, 2, 9]]  # the means are 2 and 8
    field = fields.region_field(np.zeros((2, 3, 2)), regions, weight=5, guide=guide, colour_sigma=3)
    assert fields.energy(field, [0, 0, 1]) == pytest.approx(2 * 5 * np.exp(-2))
