"""Misspelt values and columns in a data set's CSV, and the label files of a directory."""

import pytest
from support.datasets import write_blob_dataset

import pathseg
from pathseg.data.manifest import read_manifest


def replace_text(path, old, new):
    path.write_text(path.read_text().replace(old, new))
    return path


@pytest.mark.parametrize("split", ["test.", "tset", "holdout", ""])
def test_unknown_split_names_its_row(tmp_path, split):
    manifest = write_blob_dataset(tmp_path, ["train", split, "Testing"])
    with pytest.raises(pathseg.UsageError, match=f"line 3: split '{split}'"):
        read_manifest(manifest)


def test_custom_split_can_be_requested(tmp_path):
    manifest = write_blob_dataset(tmp_path, ["site-1", "site-2"])
    samples, _ = read_manifest(manifest, "site-2")
    assert [sample.split for sample in samples] == ["site-1", "site-2"]


@pytest.mark.parametrize(
    ("column", "misspelt"),
    [("patient", "patient_id"), ("patient", "patinet"), ("split", "spilt"), ("mask", "masks")],
)
def test_misspelt_column_is_rejected(tmp_path, column, misspelt):
    manifest = replace_text(write_blob_dataset(tmp_path, ["train"]), f",{column}", f",{misspelt}")
    with pytest.raises(pathseg.UsageError, match=f"'{misspelt}'.*'{column}'"):
        read_manifest(manifest)


@pytest.mark.parametrize("column", ["official_split", "class", "diagnosis", "patient_age"])
def test_metadata_columns_are_accepted(tmp_path, column):
    manifest = replace_text(write_blob_dataset(tmp_path, ["a"]), "patient,split", f"site,{column}")
    assert read_manifest(manifest)[1] == []


@pytest.mark.parametrize("names", [["a.geojson.gz"], ["a.zip"], ["a.geojson", "a.zip"]])
def test_compressed_annotations_are_discovered(tmp_path, names):
    write_blob_dataset(tmp_path, [""])
    directory = tmp_path / "slides"
    directory.mkdir()
    (tmp_path / "0.png").rename(directory / "a.png")
    for name in names:
        (directory / name).touch()
    (sample,), errors = read_manifest(directory)
    assert (sample.mask.name, sample.has_annotation_file, errors) == (names[0], True, [])
