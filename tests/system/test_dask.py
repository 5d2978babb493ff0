"""Blocks on a real Dask cluster give the results of a local run."""

import numpy as np
import pytest
from support.jobs import read_result_contents, start_dask_cluster
from support.slides import damage_tile, make_tissue_texture, write_svs, write_tissue_image

import pathseg
from pathseg.batch.runner import BatchRunner
from pathseg.inputs.discovery import find_inputs
from pathseg.methods.registry import create_tissue_method
from pathseg.progress import ProgressListener
from pathseg.settings.loading import load_settings

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with start_dask_cluster(tmp_path_factory.mktemp("dask")) as address_and_workers:
        yield address_and_workers


@pytest.fixture
def scheduler(cluster):
    address, _ = cluster
    return address


@pytest.mark.parametrize(
    ("function_name", "options"),
    [
        ("segment", {"model": "hmrf", "classes": 3, "solver": "annealing"}),
        ("segment", {"model": "cytology"}),
        ("find_cells", {}),
        ("find_cells", {"model": "hmrf", "roi": "10,10,150,100"}),
        ("refine", {"maps": np.eye(8, 10, dtype=np.uint8)}),
    ],
)
def test_method_writes_same_files_as_local_run(
    scheduler, tmp_path, monkeypatch, function_name, options
):
    write_tissue_image(tmp_path / "a.png")
    monkeypatch.chdir(tmp_path)  # the workers have another working directory
    function = getattr(pathseg, function_name)
    options = options | {"mpp": 0.5, "block_size": 128}
    local = function("a.png", out="local", **options)
    remote = function("a.png", out="remote", scheduler=scheduler, **options)
    assert read_result_contents(remote.folder) == read_result_contents(local.folder)


def test_array_input_and_function_model_are_serialised(scheduler, tmp_path):
    options = {"model": lambda rgb: 1 - rgb[..., :1] / 255, "mpp": 1}
    pixels = make_tissue_texture(200, 300)
    remote = pathseg.segment(pixels, tmp_path / "remote", scheduler=scheduler, **options)
    local = pathseg.segment(pixels, tmp_path / "local", **options)
    np.testing.assert_array_equal(remote.labels[:], local.labels[:])


def test_workers_reopen_replaced_slide_whose_path_is_not_pickled(scheduler, tmp_path):
    slide_path = tmp_path / "Secret.svs"
    list_path = tmp_path / "list.csv"
    list_path.write_text("path,id\nSecret.svs,case")
    options = {"scheduler": scheduler, "overwrite": True}
    write_svs(slide_path, make_tissue_texture(300, 600), mpp=1.4)
    damage_tile(slide_path, page=0, tile=1)
    assert pathseg.segment(list_path, tmp_path / "out", **options).summary["status"] == "partial"
    write_svs(tmp_path / "copy", make_tissue_texture(300, 600), mpp=1.4)
    (tmp_path / "copy").replace(slide_path)
    pickles = []

    class PickleReadingListener(ProgressListener):
        def on_block_progress(self, input_name, done_count, total_count):
            pickles.extend(path.read_bytes() for path in tmp_path.rglob("work.pickle"))

    runner = BatchRunner(create_tissue_method(load_settings(**options)), PickleReadingListener())
    (outcome,) = runner.run(find_inputs([list_path], None), tmp_path / "out")
    assert outcome.status == "done"
    assert [b"Secret" in content for content in pickles] == [False]


def test_killed_worker_does_not_change_result(cluster, slide, tmp_path):
    address, workers = cluster

    class WorkerKillingListener(ProgressListener):
        def on_block_progress(self, input_name, done_count, total_count):
            if done_count == total_count // 3:
                workers[0].kill()

    method = create_tissue_method(load_settings(block_size=160, scheduler=address))
    runner = BatchRunner(method, WorkerKillingListener())
    (outcome,) = runner.run(find_inputs([slide], None), tmp_path / "remote")
    assert workers[0].wait() == -9
    local = pathseg.segment(slide, tmp_path / "local", block_size=160)
    assert read_result_contents(outcome.folder) == read_result_contents(local.folder)


def test_invalid_address_is_usage_error(tmp_path):
    image_path = write_tissue_image(tmp_path / "a.png")
    with pytest.raises(pathseg.UsageError) as raised:
        pathseg.segment(image_path, tmp_path / "out", scheduler="oops://127.0.0.1:1")
    assert raised.value.parameter == "scheduler"
