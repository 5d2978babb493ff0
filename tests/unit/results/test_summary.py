"""The status rule, and the JSON Schema that is generated from the summary's types."""

import json
from functools import reduce
from operator import getitem

import jsonschema
import pytest
from support.small_results import STORED_DIRECTORY

from pathseg.results.summary import compute_status, generate_schema

SUMMARY_PATHS = sorted(STORED_DIRECTORY.rglob("summary.json"))
DELETED = object()


@pytest.fixture(scope="module")
def validator():
    schema = generate_schema()
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


@pytest.mark.parametrize(
    ("has_unreadable_tiles", "has_content", "expected"),
    [
        (False, True, "done"),
        (False, False, "empty"),
        (True, True, "partial"),
        (True, False, "partial"),
    ],
)
def test_status_follows_from_damage_and_content(has_unreadable_tiles, has_content, expected):
    actual = compute_status(has_unreadable_tiles=has_unreadable_tiles, has_content=has_content)
    assert actual == expected


@pytest.mark.parametrize("path", SUMMARY_PATHS, ids=lambda path: path.parent.name)
def test_schema_accepts_the_summary_of_every_release(validator, path):
    summary = json.loads(path.read_bytes())
    validator.validate(summary)
    assert set(summary) <= set(validator.schema["properties"])


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        (["status"], "failed"),
        (["format_version"], 3),
        (["files"], DELETED),
        (["classes", 0, "label"], 255),
        (["classes", 0, "colour"], "red"),
        (["input", "fingerprint"], "abc"),
        (["input", "mpp"], [0.5]),
        (["input", "mpp"], [0, 0]),
        (["input", "mpp_from"], "guess"),
        (["settings", "block_size"], DELETED),
        (["settings", "roi"], 1),
        (["versions", "pathseg"], DELETED),
        (["seconds", "total"], DELETED),
        (["trust", "ink_share"], 1.5),
        (["unreadable", "boxes"], [[0, 0, 1]]),
        (["cells", "count"], -1),
        (["cells", "seconds", "total"], DELETED),
        (["cells", "regions", 0, "kind"], "all"),
        (["cells", "ihc"], {}),
    ],
)
def test_schema_rejects_an_invalid_value(validator, keys, value):
    summary = json.loads((STORED_DIRECTORY / "result-0.3/summary.json").read_bytes())
    parent = reduce(getitem, keys[:-1], summary)
    if value is DELETED:
        del parent[keys[-1]]
    else:
        parent[keys[-1]] = value
    assert not validator.is_valid(summary)


def test_schema_requires_at_least_one_component(validator):
    summary = json.loads((STORED_DIRECTORY / "result-0.3/summary.json").read_bytes())
    del summary["labels"]
    assert validator.is_valid(summary)
    del summary["cells"]
    assert not validator.is_valid(summary)


def test_schema_describes_every_object(validator):
    assert all(definition["description"] for definition in validator.schema["$defs"].values())
