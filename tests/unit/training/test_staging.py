"""Writing a bundle deletes only pathseg's own files, excludes other jobs and survives a kill."""

import itertools
import os
import re
import shutil
from pathlib import Path

import pytest
from support.datasets import write_blob_dataset

import pathseg
from pathseg.inference.bundle import list_shipped_bundles, load_bundle
from pathseg.inference.reliability import ReliabilityMetadata
from pathseg.training.staging import stage_bundle

METADATA = (list_shipped_bundles()["epithelium"] / "model.toml").read_text()
OLD_FILES = {"model.toml": METADATA, "float32.onnx": "old", "int8.onnx": "old", "a.txt": "mine"}
NEW_FILES = {"model.toml": f"# new\n{METADATA}", "float32.onnx": "new", "README.md": "new"}


def write_files(directory, contents):
    for name, text in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return directory


def read_files(directory):
    paths = [path for path in directory.rglob("*") if path.is_file()]
    return {path.relative_to(directory).as_posix(): path.read_text() for path in paths}


def publish_new_files(directory):
    with stage_bundle(directory, overwrite=True) as staging:
        write_files(staging.directory, NEW_FILES)
        staging.publish()


@pytest.mark.parametrize("name", ["README.md", "model.toml", "weights.safetensors", "curves.csv"])
def test_overwrite_never_replaces_a_file_of_the_user(tmp_path, name):
    directory = write_files(tmp_path / "project", {name: 'name = "mine"'})
    source = write_files(tmp_path, {"a.onnx": ""}) / "a.onnx"
    with pytest.raises(pathseg.UsageError, match=re.escape(name)):
        pathseg.tune(tmp_path, model="epithelium", out=directory, overwrite=True)
    with pytest.raises(pathseg.UsageError, match=re.escape(name)):
        pathseg.train(tmp_path, directory, overwrite=True)
    with pytest.raises(pathseg.UsageError, match=re.escape(name)):
        pathseg.import_model(source, directory, mpp=1, overwrite=True)
    assert read_files(directory) == {name: 'name = "mine"'}


def test_readme_of_a_data_set_is_never_replaced(tmp_path):
    write_files(tmp_path, {"README.md": "mine"})
    with pytest.raises(pathseg.UsageError, match=r"README\.md") as raised:
        pathseg.train(write_blob_dataset(tmp_path), tmp_path, mpp=1)
    assert raised.value.parameter == "out"


def test_an_input_is_never_replaced(tmp_path):
    write_files(tmp_path, OLD_FILES)
    with pytest.raises(pathseg.UsageError, match=r"model\.toml: .* input"):
        pathseg.train(tmp_path, tmp_path, overwrite=True, train={"start_from": tmp_path})
    with pytest.raises(pathseg.UsageError, match=r"float32\.onnx: .* input"):
        pathseg.import_model(tmp_path / "float32.onnx", tmp_path, mpp=1, overwrite=True)


def test_a_directory_of_the_user_with_the_staging_name_is_kept(tmp_path):
    user_files = {"unfinished-model/README.md": "mine"}
    publish_new_files(write_files(tmp_path, user_files))
    assert read_files(tmp_path) == NEW_FILES | user_files


def test_a_checkpoint_of_version_0_3_is_reused(tmp_path):
    write_files(tmp_path, {"unfinished-model/checkpoint-0123abcd.safetensors": "state"})
    with stage_bundle(tmp_path, overwrite=False) as staging:
        assert staging.get_checkpoint_path("0123abcd").read_text() == "state"


def test_a_second_job_is_rejected_before_it_reads_data(tmp_path):
    with (
        stage_bundle(tmp_path, overwrite=False),
        pytest.raises(pathseg.UsageError, match="another job"),
    ):
        pathseg.train(tmp_path / "missing.csv", tmp_path)


def test_a_kill_at_any_rename_or_deletion_leaves_the_old_or_the_new_bundle(tmp_path, monkeypatch):
    """A copy of the directory before each operation is what a kill at that point leaves."""
    directory = write_files(tmp_path / "model", OLD_FILES)
    snapshots = []

    def take_snapshot_before(operation):
        def run(*arguments, **options):
            snapshots.append(shutil.copytree(directory, tmp_path / str(len(snapshots))))
            return operation(*arguments, **options)

        return run

    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "unlink", "rmdir"):
            patch.setattr(os, name, take_snapshot_before(getattr(os, name)))
        publish_new_files(directory)
    expected = NEW_FILES | {"a.txt": "mine"}
    assert read_files(directory) == expected

    states = []
    for snapshot in snapshots:
        load_bundle(snapshot)
        contents = read_files(snapshot)
        states.append(
            {name: contents[name] for name in contents if "/" not in name and name[0] != "."}
        )
        publish_new_files(snapshot)
        assert read_files(snapshot) == expected
    assert [state for state, _ in itertools.groupby(states)] == [OLD_FILES, expected]


def test_files_are_flushed_before_they_are_published(tmp_path, monkeypatch):
    flushed_inodes = set()
    replace_file = os.replace

    def replace_flushed_file(source, target):
        assert Path(source).stat().st_ino in flushed_inodes
        replace_file(source, target)

    monkeypatch.setattr(os, "fsync", lambda number: flushed_inodes.add(os.fstat(number).st_ino))
    monkeypatch.setattr(os, "replace", replace_flushed_file)
    publish_new_files(tmp_path)
    assert {(tmp_path / name).stat().st_ino for name in NEW_FILES} <= flushed_inodes


@pytest.mark.parametrize("name", ["scores.json", "scores.html"])
def test_evaluate_replaces_only_its_own_scores(tmp_path, name):
    dataset = write_blob_dataset(tmp_path, ["test"])
    for _ in range(2):
        pathseg.evaluate(dataset, mpp=1, refine="none", out=tmp_path)
    (tmp_path / name).write_text("mine")
    with pytest.raises(pathseg.UsageError, match=re.escape(name)):
        pathseg.evaluate(dataset, mpp=1, out=tmp_path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("[" * 100_000, "recursion limit"), (" " * 10_000_001, "larger than")],
    ids=["nesting", "size"],
)
def test_json_files_of_models_have_limits(tmp_path, text, cause):
    write_files(tmp_path, {"trust.json": text, "config.json": text})
    with pytest.raises(pathseg.UsageError, match=cause):
        ReliabilityMetadata.read(tmp_path)
    with pytest.raises(pathseg.UsageError, match=cause):
        pathseg.import_model(tmp_path, tmp_path / "model")
