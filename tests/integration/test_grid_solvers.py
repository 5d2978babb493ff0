"""Every solver can run the grid CRF of a network."""

import numpy as np
import pytest

import pathseg


@pytest.fixture(scope="module")
def segment_crop(tissue, tmp_path_factory):
    def run_segmentation(**settings):
        output_directory = tmp_path_factory.mktemp("out")
        crop = tissue[200:840, 300:1100]
        return pathseg.segment(crop, output_directory, model="epithelium", mpp=1.4, **settings)

    return run_segmentation


@pytest.fixture(scope="module")
def mean_field_labels(segment_crop):
    return segment_crop().labels[:]


@pytest.mark.parametrize("solver", ["icm", "bp", "graph-cut", "mpm", "annealing"])
def test_solver_nearly_reproduces_mean_field(segment_crop, mean_field_labels, solver):
    result = segment_crop(solver=solver)
    assert result.summary["settings"]["solver"] == solver
    assert 0.98 < np.mean(result.labels[:] == mean_field_labels) < 1
