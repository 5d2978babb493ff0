"""The GPU's torch code, on CUDA if there is one and else on the CPU, against Numba and ONNX."""

import shutil

import numpy as np
import pytest
import torch
from support.slides import make_tissue_texture

import pathseg
from pathseg.fields.dense.window_crf import WindowField
from pathseg.inference.bundle import load_bundle
from pathseg.methods import devices
from pathseg.networks import cuda

pytestmark = [pytest.mark.gpu, pytest.mark.needs_torch]


@pytest.fixture
def gpu(monkeypatch):
    gpu = cuda.Gpu("cuda" if torch.cuda.is_available() else "cpu")
    monkeypatch.setattr(devices, "_open_gpu", lambda: gpu)
    return gpu


def limit_memory(monkeypatch, function_name, *, max_pixel_count, channel_axis):
    """Make a function of `cuda` run out of memory on a large first argument.

    Returns a list that receives the pixel count of each call.
    """
    function = getattr(cuda, function_name)
    pixel_counts = []

    def run_with_limit(tensor, *arguments, **keywords):
        pixel_counts.append(tensor.numel() // tensor.shape[channel_axis])
        if pixel_counts[-1] > max_pixel_count:
            raise torch.OutOfMemoryError
        return function(tensor, *arguments, **keywords)

    monkeypatch.setattr(cuda, function_name, run_with_limit)
    return pixel_counts


@pytest.mark.parametrize("compatibility", [None, [[0, 1, 2], [1, 0, 0.5], [2, 0.5, 0]]])
def test_crf_equals_the_cpu_solver_at_any_memory_limit(gpu, monkeypatch, compatibility):
    field = WindowField((150, 203), classes=3, channels=3)
    field.unary[:] = np.random.default_rng(0).normal(size=(2, 150, 203)) + np.linspace(-9, 9, 203)
    field.features[:] = np.moveaxis(make_tissue_texture(150, 203), 2, 0) / 40
    settings = {
        "weight": 4,
        "sigma": 4,
        "iterations": 2,
        "certain_margin": 3,
        "compatibility": compatibility,
    }
    unsplit_logits = gpu.solve(field, **settings)
    assert np.abs(unsplit_logits - field.unary).max() > 2
    np.testing.assert_allclose(unsplit_logits, field.solve(**settings), atol=0.1)
    calls = limit_memory(monkeypatch, "run_mean_field", max_pixel_count=15_000, channel_axis=1)
    np.testing.assert_allclose(gpu.solve(field, **settings), unsplit_logits, atol=1e-4)
    assert len(calls) > 4


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("model", ["epithelium", "lung-tumour"])
def test_labels_equal_those_of_the_cpu(monkeypatch, tmp_path, model):
    pixels = make_tissue_texture(200, 1200)
    options = {"model": model, "mpp": load_bundle(model).metadata.mpp}
    default = pathseg.segment(pixels, tmp_path / "default", precision="float32", **options)
    unsplit = pathseg.segment(pixels, tmp_path / "unsplit", device="cuda", **options)
    calls = limit_memory(monkeypatch, "normalise_pixels", max_pixel_count=224_000, channel_axis=3)
    split = pathseg.segment(pixels, tmp_path / "split", device="cuda", **options)
    assert default.summary["device"] == "cpu"
    assert len(calls) == 4  # the probe, the block, and its halves
    for result, min_agreement in ((unsplit, 0.998), (split, 0.98)):  # a split adds a seam
        assert result.summary["device"] == "cuda"
        assert np.mean(result.labels[:] == default.labels[:]) > min_agreement
    (rerun,) = pathseg.segment_batch(pixels, tmp_path / "unsplit", device="cpu", **options)
    assert rerun.was_skipped


@pytest.mark.usefixtures("gpu")
def test_cell_count_equals_that_of_the_cpu(tmp_path):
    pixels = make_tissue_texture(200, 300)
    cpu_result, cuda_result = (
        pathseg.find_cells(pixels, tmp_path / device, mpp=0.7, device=device, precision="float32")
        for device in ("cpu", "cuda")
    )
    assert cuda_result.summary["device"] == "cuda"
    assert len(cuda_result.cells) == pytest.approx(len(cpu_result.cells), rel=0.01)


def test_only_weights_that_match_the_graph_are_run(gpu, tmp_path):
    assert gpu.load_runner(load_bundle("vessels"))
    directory = shutil.copytree(load_bundle("epithelium").directory, tmp_path / "mixed")
    shutil.copy(load_bundle("lung-tumour").directory / "weights.safetensors", directory)
    assert gpu.load_runner(load_bundle(directory)) is None
    (directory / "weights.safetensors").unlink()
    assert gpu.load_runner(load_bundle(directory)) is None


@pytest.mark.usefixtures("gpu")
def test_insufficient_memory_fails_the_input(monkeypatch, tmp_path):
    limit_memory(monkeypatch, "run_mean_field", max_pixel_count=10, channel_axis=1)
    with pytest.raises(pathseg.SlideError) as raised:
        pathseg.segment(make_tissue_texture(200, 200), tmp_path, mpp=1.4, device="cuda")
    assert raised.value.parameter == "device"


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu_is_a_usage_error(tmp_path):
    with pytest.raises(pathseg.UsageError) as raised:
        pathseg.segment(make_tissue_texture(99, 99), tmp_path, mpp=1, device="cuda")
    assert raised.value.parameter == "device"
