"""Annotation files that are too large, too deep or damaged are refused in one line."""

import gzip
import json
import zipfile
from dataclasses import replace

import pytest
import shapely
from support.annotations import build_feature, write_features

from pathseg import UsageError
from pathseg.slides.annotations import files, read_annotations


def assert_refused(path, pattern):
    with pytest.raises(UsageError, match=pattern) as raised:
        read_annotations(path)
    assert str(raised.value).startswith(str(path))
    assert "\n" not in str(raised.value)


def write_compressed(path, content):
    if path.suffix == ".gz":
        path.write_bytes(gzip.compress(content))
        return
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.geojson", content)


@pytest.mark.parametrize("name", ["a.geojson", "a.xml", "a.geojson.gz", "a.zip"])
def test_a_file_above_the_size_limit_is_not_read(tmp_path, name):
    with (tmp_path / name).open("wb") as file:
        file.truncate(8 * 10**9)  # sparse
    assert_refused(tmp_path / name, "larger than 4,000 MB")


@pytest.mark.parametrize("name", ["a.geojson.gz", "a.zip"])
def test_the_size_limit_applies_to_the_decompressed_content(tmp_path, monkeypatch, name):
    monkeypatch.setattr(files, "SIZE_LIMIT", replace(files.SIZE_LIMIT, max_bytes=10_000))
    write_compressed(tmp_path / name, b"[" + b" " * 10_000 + b"]")
    assert_refused(tmp_path / name, "larger than 0.01 MB")


@pytest.mark.parametrize("name", ["a.geojson.gz", "a.zip"])
def test_a_compression_bomb_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(files, "_SAMPLE_BYTES", 100_000)
    write_compressed(tmp_path / name, b" " * 2_000_000)
    assert_refused(tmp_path / name, "expands more than 200-fold")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.geojson", "[" * 100_000),
        ("a.geojson", '{"a":' * 101 + "0" + "}" * 101),
        ("a.xml", "<Annotations>" + "<a>" * 100),
    ],
    ids=["arrays", "objects", "elements"],
)
def test_deep_nesting_is_refused(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert_refused(tmp_path / name, "more than 100 levels")


@pytest.mark.parametrize("chunk_bytes", [1, 7, 1000])
def test_brackets_in_strings_are_no_nesting(tmp_path, monkeypatch, chunk_bytes):
    monkeypatch.setattr(files, "_CHUNK_BYTES", chunk_bytes)
    title = '\\"' + "[" * 120 + "\\"
    feature = build_feature(shapely.box(0, 0, 1, 1), name=title, note="{" * 120)
    assert read_annotations(write_features(tmp_path, feature))[0].object_name == title


def test_xml_entities_are_not_expanded(tmp_path):
    path = tmp_path / "a.xml"
    path.write_text(
        '<!DOCTYPE Annotations [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;&a;">]>'
        '<Annotations><Annotation Name="&b;"/></Annotations>'
    )
    assert_refused(path, "declares the XML entity 'a'")


@pytest.mark.parametrize("name", ["a.geojson.gz", "a.zip"])
def test_a_truncated_archive_is_refused(tmp_path, name):
    path = tmp_path / name
    write_compressed(path, json.dumps(list(range(1000))).encode())
    path.write_bytes(path.read_bytes()[:500])
    assert_refused(path, "cannot be decompressed")


def test_an_archive_for_several_images_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.geojson", "[]")
        archive.writestr("b.geojson", "[]")
    assert_refused(tmp_path / "a.zip", "holds 2 annotation files")
