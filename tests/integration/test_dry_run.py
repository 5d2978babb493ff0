"""A dry run writes nothing, and predicts the actions, time and disk space of a run."""

import json
import time

import numpy as np
import pytest
from support.jobs import read_result_contents
from support.slides import make_tissue_texture

from pathseg.batch.dry_run import estimate_batch
from pathseg.batch.runner import BatchRunner
from pathseg.blocks.block_reader import BlockReader
from pathseg.cli.main import main
from pathseg.inputs.discovery import find_inputs
from pathseg.methods.registry import create_tissue_method
from pathseg.settings.loading import load_settings


def run_dry(capsys, *arguments):
    """Return the exit status and the JSON report of a dry run of `segment`."""
    status = main(["segment", *map(str, arguments), "--dry-run", "--log-format", "json"])
    return status, json.loads(capsys.readouterr().out)


def test_dry_run_predicts_actions_and_size_without_writing(slide, result, tmp_path, capsys):
    broken_path = tmp_path / "bad.svs"
    broken_path.write_text("broken")
    options = ["-o", tmp_path / "out", "--model=epithelium", "--export=png"]
    status, report = run_dry(capsys, slide, broken_path, *options)
    assert status == 1
    assert not (tmp_path / "out").exists()
    assert [estimate["action"] for estimate in report["inputs"]] == ["run", "fail"]
    files, _ = read_result_contents(result.folder)
    assert report["bytes"] == pytest.approx(sum(map(len, files.values())), rel=0.1)
    assert report["seconds"] > 0


def test_dry_run_skips_stored_result(slide, result, capsys):
    options = ["-o", str(result.folder.parent), "--model=epithelium", "--dry-run"]
    assert main(["segment", str(slide), *options]) == 0
    assert "1 already there" in capsys.readouterr().out


def test_dry_run_counts_missing_export(slide, result, capsys):
    options = ["-o", result.folder.parent, "--model=epithelium", "--export=ome-tiff"]
    status, report = run_dry(capsys, slide, *options)
    assert status == 0
    assert report["counts"] == {"run": 1}


def test_time_is_extrapolated_from_sample_to_all_blocks(tmp_path, monkeypatch):
    labelled_blocks = []

    def count_block(_reader, block, _plan):
        labelled_blocks.append(block)

    # The clock advances by one second for each block, and at no other time.
    monkeypatch.setattr(BlockReader, "label_block", count_block)
    monkeypatch.setattr(time, "perf_counter", lambda: float(len(labelled_blocks)))
    settings = load_settings(mpp=1, block_size=128, workers=1)
    pixels = make_tissue_texture(4 * 128, 6 * 128)
    runner = BatchRunner(create_tissue_method(settings))
    (estimate,) = estimate_batch(runner, find_inputs([pixels], None), tmp_path)
    assert len(labelled_blocks) == 1 + 8  # the warm-up and the sample
    np.testing.assert_allclose(estimate.seconds, 4 * 6)
