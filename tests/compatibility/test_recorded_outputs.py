"""Each method's labels, cells, exports and stored keys, against a record.

Processors round int8 networks differently, so labels may differ slightly. After an intended change
of a method, run this file to record its outputs again.
"""

import csv
import json
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from skimage import data

import pathseg

RECORD_DIRECTORY = Path(__file__).with_name("recorded")
MIN_LABEL_AGREEMENT = 0.99
EXPORTS = "png,asap-xml"
SECTION = data.immunohistochemistry()[:256, 128:448]


def segment_section(**settings):
    return lambda out: pathseg.segment(SECTION, out, mpp=1, export=EXPORTS, **settings)


def find_section_cells(pixels=SECTION, **settings):
    return lambda out: pathseg.find_cells(pixels, out, mpp=0.5, export=EXPORTS, **settings)


def segment_retina(out):
    photograph = cv2.resize(data.retina(), (400, 400), interpolation=cv2.INTER_AREA)
    return pathseg.segment(photograph, out, model="vessels", export=EXPORTS)


def refine_section(out):
    probabilities = 1 - SECTION[::8, ::8, 2] / 255
    return pathseg.refine(SECTION, probabilities, out, mpp=1, export=EXPORTS)


RUNS = {
    "epithelium": segment_section(model="epithelium"),
    "lung-tumour": segment_section(model="lung-tumour"),
    "vessels": segment_retina,
    "hmrf": segment_section(model="hmrf", classes=3),
    "cytology": segment_section(model="cytology"),
    "refine": refine_section,
    # The whole sample has enough cells for a hot spot.
    "cells-nuclei": find_section_cells(
        data.immunohistochemistry(), stain="ihc", ihc={"check_nuclear": False}
    ),
    "cells-hmrf": find_section_cells(model="hmrf"),
    "cells-cytology": find_section_cells(model="cytology"),
}


def list_key_paths(value, prefix=""):
    if isinstance(value, list):
        return {path for item in value for path in list_key_paths(item, prefix)}
    if not isinstance(value, dict):
        return {prefix}
    return {path for key in value for path in list_key_paths(value[key], f"{prefix}/{key}")}


def describe_result(result):
    """Return the stored names of `result`, which a later release may add to but not change."""
    columns = []
    for path in (result.folder.parent / "summary.csv", *sorted(result.folder.glob("*.csv"))):
        with path.open(newline="") as file:
            columns += [f"{path.name}: {column}" for column in next(csv.reader(file))]
    return {
        "files": sorted(path.name for path in result.folder.iterdir()),
        "summary_keys": sorted(list_key_paths(result.summary)),
        "columns": columns,
    }


def read_exported_labels(result):
    name = "instances.png" if "cells" in result.summary else "labels.png"
    with Image.open(result.file(name)) as image:
        return np.asarray(image)


@pytest.mark.parametrize("name", RUNS)
def test_outputs_match_the_record(name, tmp_path):
    result = RUNS[name](tmp_path)
    expected = json.loads((RECORD_DIRECTORY / f"{name}.json").read_text())
    for kind, names in describe_result(result).items():
        assert set(expected[kind]) <= set(names), kind
    if "hmrf" not in name:  # the hash of a fit depends on rounding
        assert result.summary["model"]["sha256"] == expected["model_sha256"]

    labels = read_exported_labels(result)
    with np.load(RECORD_DIRECTORY / f"{name}.npz") as record:
        expected_labels = record["labels"]
    if "cells" in result.summary:
        assert len(result.cells) == pytest.approx(int(expected_labels.max()), rel=0.02)
        labels = labels > 0
        expected_labels = expected_labels > 0
    assert np.mean(labels == expected_labels) > MIN_LABEL_AGREEMENT


def record_outputs(output_directory):
    RECORD_DIRECTORY.mkdir(exist_ok=True)
    for name, run in RUNS.items():
        result = run(output_directory / name)
        record = describe_result(result) | {"model_sha256": result.summary["model"]["sha256"]}
        (RECORD_DIRECTORY / f"{name}.json").write_text(json.dumps(record) + "\n")
        np.savez_compressed(RECORD_DIRECTORY / f"{name}.npz", labels=read_exported_labels(result))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        record_outputs(Path(directory))
