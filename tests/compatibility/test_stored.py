"""Results and bundles of each release. Never rewrite them: later releases must open them."""

import json
import shutil
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from support.cells import draw_discs, generate_centres, render_nuclei

import pathseg
from pathseg.cli.main import main
from pathseg.review.session import ReviewSession

STORED = Path(__file__).parents[1] / "stored"
RESULTS = sorted(STORED.glob("result-*"))
PIXELS = np.load(STORED / "input-0.1.npy")


def load_arrays(path):
    with np.load(path) as archive:
        return dict(archive)


@pytest.fixture
def schema(capsys):
    assert main(["schema"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("directory", RESULTS, ids=lambda path: path.name)
def test_a_stored_result_opens_whole(directory, schema):
    stored = pathseg.open_result(directory)
    jsonschema.validate(stored.summary, schema)
    counts = [entry["pixels"] for entry in stored.summary["classes"]]
    assert np.bincount(stored.labels[:].ravel(), minlength=3)[1:].tolist() == counts
    assert sum(region.geometry.area for region in stored.regions) == pytest.approx(
        96 * 128, rel=0.03
    )
    assert all(stored.file(name).exists() for name in stored.summary["files"])
    if directory.name == "result-0.1":
        assert stored.uncertainty is None
    else:
        assert stored.uncertainty[:].shape == stored.labels.shape
        assert len(stored.cells) == stored.summary["cells"]["count"] > 0


@pytest.mark.parametrize("directory", RESULTS, ids=lambda path: path.name)
def test_a_stored_result_is_recognised_exported_and_reported(directory, tmp_path):
    input_info = pathseg.open_result(directory).summary["input"]
    copy = shutil.copytree(directory, tmp_path / input_info["name"])
    options = {"mpp": input_info["mpp"][0]}
    (copy / "heatmap.png").write_text("the user's own")
    (outcome,) = pathseg.segment_batch(
        [PIXELS], tmp_path, model="epithelium", export="png,asap-xml", **options
    )
    assert outcome.was_skipped
    assert {"heatmap.png", "labels.png", "regions.xml"} < {path.name for path in copy.iterdir()}
    assert "data:image/jpeg" in (tmp_path / "report.html").read_text()
    if "cells" in outcome.summary:
        # These releases had other weights for `nuclei`, so their cells are kept, not replaced.
        with pytest.raises(pathseg.ResultError, match="differs in: model"):
            pathseg.find_cells(PIXELS, tmp_path, **options)
        assert pathseg.open_result(copy).summary["cells"] == outcome.summary["cells"]


@pytest.mark.parametrize(
    ("bundle_name", "input_name", "mpp"),
    [
        ("bundle-0.1", "input-blobs.png", 1),
        ("bundle-0.1-hmrf", "input-blobs.png", 1),
        ("bundle-0.3", None, 1),
        ("bundle-0.3-hmrf", None, 1),
        ("bundle-0.3-classifier", "input-blobs.png", 1),
        ("bundle-0.3-fundus", "input-fundus.png", None),
        ("bundle-0.3-imported", "input-blobs.png", 1),
        ("bundle-0.3-imported-classifier", "input-blobs.png", 1),
        ("bundle-0.3-taught", "input-blobs.png", 1),
    ],
)
def test_stored_bundle_reproduces_its_labels(bundle_name, input_name, mpp, tmp_path):
    source = STORED / input_name if input_name else PIXELS
    labels = pathseg.segment(source, tmp_path, model=STORED / bundle_name, mpp=mpp).labels[:]
    expected = load_arrays(STORED / f"labels-of-{bundle_name}.npz")["labels"]
    assert (labels == expected).mean() > 0.995
    assert len(np.unique(labels)) > 1


def test_stored_cell_bundle_reproduces_its_cells(tmp_path):
    model = STORED / "bundle-0.3-cells"
    cells = pathseg.find_cells(STORED / "input-nuclei.png", tmp_path, model=model, mpp=0.5).cells
    expected = load_arrays(STORED / "cells-of-bundle-0.3-cells.npz")
    assert cells["class"].to_pylist() == expected["names"].tolist()
    np.testing.assert_allclose(cells["x"], expected["x"], atol=0.5)
    np.testing.assert_allclose(cells["y"], expected["y"], atol=0.5)


def test_stored_edits_open_and_can_be_saved(tmp_path, schema):
    directory = shutil.copytree(STORED / "edited-0.3", tmp_path / "out") / "case-1"
    expected = load_arrays(STORED / "labels-of-edited-0.3.npz")
    stored = pathseg.open_result(directory)
    jsonschema.validate(stored.summary, schema)
    np.testing.assert_array_equal(stored.original_labels[:], expected["original"])
    np.testing.assert_array_equal(stored.labels[:], expected["saved"])
    assert len(stored.cells) == stored.summary["cells"]["count"] > 0

    assert ReviewSession(directory, slide=STORED / "input-0.3.png").save()
    saved = pathseg.open_result(directory)
    np.testing.assert_array_equal(saved.original_labels[:], expected["original"])
    np.testing.assert_array_equal(saved.labels[:], expected["unsaved"])
    assert saved.summary["edits"]["strokes"] == 2


def test_the_schema_holds_for_every_kind_of_result_and_is_strict(schema, result, tmp_path):
    centres = generate_centres((300, 300))
    ids = draw_discs((300, 300), centres)
    ihc = render_nuclei(ids, dab=np.linspace(0, 0.9, len(centres)))
    options = {"mpp": 0.5, "stain": "ihc"}
    results = [
        result,
        pathseg.find_cells(ihc, tmp_path, roi="0,0,290,290", **options),
        pathseg.find_cells(np.full((99, 99, 3), 250, np.uint8), tmp_path, model="hmrf"),
        pathseg.segment(PIXELS, tmp_path, model="hmrf"),
        pathseg.refine(PIXELS[::2, ::2], np.eye(6, 8, dtype=np.uint8), tmp_path),
    ]
    for new_result in results:
        jsonschema.validate(new_result.summary, schema)
        assert set(new_result.summary) <= set(schema["properties"])
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(result.summary | {"status": "failed"}, schema)
