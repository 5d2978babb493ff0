"""The CRF stages of a network: the grid solvers against the exact minimum, and validation."""

from dataclasses import replace

import numpy as np
import pytest

from pathseg import fields
from pathseg.blocks.slide_plan import BlockWindow
from pathseg.blocks.stage_timer import StageTimer
from pathseg.errors import UsageError
from pathseg.fields.builders import build_window_field
from pathseg.inference.bundle import load_bundle
from pathseg.inference.model import Prediction
from pathseg.inference.reliability import ReliabilityMetadata
from pathseg.methods.tissue.crf_refinement import CrfRefinement
from pathseg.settings.loading import load_settings
from pathseg.settings.schema import GridSettings
from pathseg.utils.geometry import PixelBox

SIGMA_PATCHES = 1.0
WEIGHT = 3.0


def create_refinement(**settings):
    metadata = load_bundle("epithelium").metadata
    return CrfRefinement.from_settings(metadata, load_settings(**settings), ReliabilityMetadata())


@pytest.mark.parametrize("solver", ["mean-field", "icm", "bp", "graph-cut", "mpm", "annealing"])
def test_solver_removes_noise_and_approaches_the_minimum_energy(solver):
    truth = (np.hypot(*np.mgrid[-16:16, -16:16]) < 10).astype(int)
    noise = np.random.default_rng(0).normal(size=(*truth.shape, 2))
    scores = (1.5 * np.eye(2)[truth] + noise).astype(np.float32)
    features = np.zeros((*truth.shape, 1), np.float32)
    refinement = replace(create_refinement(), solver=solver)
    stride = refinement.metadata.stride
    sigma_um = SIGMA_PATCHES * stride * refinement.metadata.label_pixel_size
    grid = GridSettings(weight=WEIGHT, sigma_um=sigma_um, iterations=10)

    read_box = PixelBox(right=32 * stride, bottom=32 * stride)
    prediction = Prediction(scores=scores, features=features)
    labels = refinement.apply_grid_crf(grid, prediction, read_box).argmax(axis=2)

    field = build_window_field(
        -scores, features, weight=WEIGHT, sigma=SIGMA_PATCHES, colour_sigma=grid.feature_sigma
    )
    # Graph cut is exact for two classes.
    min_energy = fields.energy(field, fields.solve(field, solver="graph-cut"))
    initial_excess = fields.energy(field, scores.argmax(axis=2)) - min_energy
    assert fields.energy(field, labels) - min_energy < 0.02 * initial_excess
    assert np.mean(labels != truth) < 0.2 * np.mean(scores.argmax(axis=2) != truth)


@pytest.mark.parametrize("dense_stride", [1, 2])
def test_dense_crf_moves_a_boundary_to_the_edge_of_the_image(dense_stride):
    refinement = create_refinement(refine="dense", dense={"iterations": 5})
    metadata = refinement.metadata.model_copy(update={"dense_stride": dense_stride})
    is_dark = np.broadcast_to(np.arange(127) >= 68, (95, 127))  # odd sides cut the last sites
    scores = np.zeros((12, 16, 2), np.float32)
    scores[..., 1] = np.where(np.arange(16) >= 8, 1, -1)  # the network's boundary is at x = 64
    box = PixelBox(left=32, top=32, right=127, bottom=95)
    window = BlockWindow(
        pixels=np.where(is_dark[..., None], np.zeros(3), 255).astype(np.uint8),
        read_box=PixelBox.from_shape(is_dark.shape),
        write_region=box,
        uncertainty_step=1,
        get_tissue_mask=lambda box: np.ones(box.shape, bool),
        timer=StageTimer(),
    )
    prediction = Prediction(scores=scores, features=scores)
    refinement = replace(refinement, metadata=metadata)
    solution = refinement.solve(prediction, window)
    np.testing.assert_array_equal(solution.class_indices, is_dark[box.slices])
    assert solution.unary_logits.shape == (1, *box.shape)
    sampled_logits = refinement.solve(prediction, window, unary_step=4).unary_logits
    np.testing.assert_allclose(sampled_logits, solution.unary_logits[:, ::4, ::4], atol=0.3)


def test_cumulative_stages_skip_inactive_ones():
    refinement = create_refinement(refine="dense", dense={"edge_weight": 1})
    assert [stage.name for stage in refinement.list_cumulative_stages()] == ["network", "dense"]


@pytest.mark.parametrize(
    ("settings", "parameter"),
    [
        ({"grid": {"weight": 1, "sigma_um": 5000}}, "grid.sigma_um"),
        ({"grid": {"weight": 1, "compatibility": [[0, 1]]}}, "grid.compatibility"),
        (
            {"grid": {"weight": 1, "compatibility": [[0, 1], [1, 0]]}, "solver": "icm"},
            "grid.compatibility",
        ),
        ({"dense": {"edge_weight": 1, "edge_sigma_um": 5000}}, "dense.edge_sigma_um"),
    ],
)
def test_unusable_crf_setting_is_named(settings, parameter):
    with pytest.raises(UsageError) as error:
        create_refinement(**settings)
    assert error.value.parameter == parameter


def test_learned_compatibilities_yield_to_a_solver_that_takes_none():
    metadata = load_bundle("tissue").metadata
    settings = load_settings(solver="icm", dense={"smooth_weight": 1})
    assert metadata.grid.compatibility and metadata.dense.compatibility
    refinement = CrfRefinement.from_settings(metadata, settings, ReliabilityMetadata())
    assert refinement.stage_names == ["grid", "dense"]
    assert refinement.grid.compatibility is refinement.dense.compatibility is None
