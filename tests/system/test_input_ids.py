"""An id in a slide list keeps the slide's file name out of all outputs."""

import json

import pytest
from support.jobs import read_statuses, run_pathseg
from support.slides import write_tissue_image


@pytest.mark.slow
def test_id_replaces_file_name_in_logs_and_results(tmp_path):
    intact_path = write_tissue_image(tmp_path / "Secret" / "Secret-1.png")
    intact_path.with_name("Secret-2.png").write_bytes(intact_path.read_bytes()[:3000])
    rows = [f"Secret/Secret-{number}.png,case-{number}" for number in (1, 2, 3)]
    (tmp_path / "list.csv").write_text("\n".join(["path,id", *rows]))
    options = ("-o", tmp_path / "out", "--mpp", "0.5", "--export", "png,ome-tiff,asap-xml")
    for command in ("segment", "cells"):
        _, log = run_pathseg(command, tmp_path / "list.csv", *options)
        assert "Secret" not in json.dumps(log)
    expected_statuses = {"case-1": "done", "case-2": "failed", "case-3": "failed"}
    assert read_statuses(tmp_path / "out") == expected_statuses
    for path in (tmp_path / "out").rglob("*"):
        assert "Secret" not in path.name
        assert path.is_dir() or b"Secret" not in path.read_bytes()
