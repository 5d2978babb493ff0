"""The rerun policy, as a table from a request and a stored state to an action."""

from dataclasses import replace
from pathlib import Path

import pytest

from pathseg.errors import ResultError, SlideError
from pathseg.exports.registry import EXPORTS
from pathseg.jobs.assessment import RerunRequest
from pathseg.jobs.request import Overwrite
from pathseg.jobs.rerun_policy import (
    Compute,
    Conflict,
    ConflictReason,
    ExportOnly,
    Repair,
    Skip,
    decide_action,
)
from pathseg.jobs.stored_state import StoredState
from pathseg.results.components import ResultComponents
from pathseg.results.run_identity import get_run_identity

STORED_VERSION = 2
OVERWRITE = Overwrite(outdated_version=STORED_VERSION)
# Requested before a concurrent job published the stored result.
EARLIER_OVERWRITE = Overwrite(outdated_version=None)
PROTECTED_PATH = Path("out/a/input")


def build_provenance(*, mpp=1.0, model="tissue", iterations=5):
    return {
        "input": {"key": "key", "fingerprint": "fingerprint", "mpp": [mpp, mpp]},
        "model": {"sha256": model},
        "settings": {"dense": {"iterations": iterations}},
    }


def build_request(component="labels", *, mpp=1.0, iterations=5, **fields):
    model = "tissue" if component == "labels" else "nuclei"
    request = RerunRequest(
        input_name="a.png",
        input_key="key",
        result_directory=Path("out/a"),
        component=component,
        identity=get_run_identity(build_provenance(mpp=mpp, model=model, iterations=iterations)),
    )
    return replace(request, **fields)


def build_state(
    *components, status="done", exports=(), untracked=(), are_cells_current=True, **fields
):
    """Describe a stored result with `components`, `exports` and the user's files `untracked`."""
    stored = ResultComponents(export_files=tuple(exports))
    common = {"status": status, "warnings": [], "unreadable": {"boxes": []}}
    if "labels" in components:
        labels = {"labels": {}, "classes": [], "files": ["labels.ome.zarr", "overlay.png"]}
        stored = stored.replace_component("labels", build_provenance() | common | labels)
    if "cells" in components:
        labels_digest = stored.labels_digest if are_cells_current else "other"
        cells = {"tissue_labels": labels_digest, "ihc": None, "files": ["cells.parquet"]}
        stored = stored.replace_component(
            "cells", build_provenance(model="nuclei") | common | cells
        )
    if "cores" in components:
        cores = {"digest": "digest", "core_map_sha256": "map", "files": ["cores.geojson"]}
        stored = stored.replace_component(
            "cores", build_provenance(model="nuclei") | common | cores
        )
    summary = stored.merge()
    existing_files = {"summary.json", *summary["files"], *untracked}
    return StoredState(
        summary=summary, version=STORED_VERSION, existing_files=existing_files, **fields
    )


def build_export_action(*file_names):
    return ExportOnly([export for export in EXPORTS if export.file_name in file_names])


LABELS = build_request("labels")
CELLS = build_request("cells")
TRUNCATED = StoredState(
    version=STORED_VERSION,
    is_summary_truncated=True,
    existing_files={"summary.json", "labels.ome.zarr"},
    has_edits=True,
)
DIFFERENT_RESULT = Conflict(ConflictReason.DIFFERENT_RESULT)
EDITED_LABELS = Conflict(ConflictReason.EDITED_LABELS)
UNTRACKED_FILE = Conflict(ConflictReason.UNTRACKED_FILE)
DAMAGED_LABELS = Conflict(ConflictReason.DAMAGED_LABELS)

CASES = {
    "empty directory": (LABELS, StoredState(), Compute()),
    "same result": (LABELS, build_state("labels"), Skip()),
    "same result with edits": (LABELS, build_state("labels", has_edits=True), Skip()),
    "other setting": (build_request(iterations=9), build_state("labels"), DIFFERENT_RESULT),
    "other pixel size": (build_request(mpp=2.0), build_state("labels"), DIFFERENT_RESULT),
    "other input": (LABELS, build_state("labels", input_content="changed"), DIFFERENT_RESULT),
    "newer format": (
        build_request(overwrite=OVERWRITE),
        StoredState(version=STORED_VERSION, is_newer_format=True),
        Conflict(ConflictReason.NEWER_FORMAT),
    ),
    # Overwriting
    "overwrite": (build_request(overwrite=OVERWRITE), build_state("labels"), Compute()),
    "overwrite keeps an equal concurrent result": (
        build_request(overwrite=EARLIER_OVERWRITE), build_state("labels"), Skip(),
    ),
    "overwrite replaces another concurrent result": (
        build_request(iterations=9, overwrite=EARLIER_OVERWRITE), build_state("labels"), Compute(),
    ),
    "overwrite keeps edits": (
        build_request(overwrite=OVERWRITE), build_state("labels", has_edits=True), EDITED_LABELS,
    ),
    "overwrite discards edits on request": (
        build_request(overwrite=OVERWRITE, discard_edits=True),
        build_state("labels", has_edits=True),
        Compute(),
    ),
    "discard_edits alone replaces nothing": (
        build_request(iterations=9, discard_edits=True), build_state("labels"), DIFFERENT_RESULT,
    ),
    # Cores
    "cells that predate the cores": (CELLS, build_state("cells", "cores"), Compute()),
    "no core map keeps the stored one": (build_request("cores"), build_state("cores"), Skip()),
    "new map": (build_request("cores", core_map_sha256="new"), build_state("cores"), Compute()),
    "other detection setting": (
        build_request("cores", iterations=9), build_state("cores"), DIFFERENT_RESULT,
    ),
    "corrected cores are read back, whatever the settings": (
        build_request("cores", iterations=9),
        build_state("cores", has_core_edits=True, has_new_core_edits=True),
        Compute(),
    ),
    "labels of another input would replace corrected cores": (
        build_request(overwrite=OVERWRITE),
        build_state("cores", has_core_edits=True, input_content="changed"),
        Conflict(ConflictReason.EDITED_CORES),
    ),
    # Two components
    "cells join labels": (CELLS, build_state("labels"), Compute()),
    "labels join cells": (LABELS, build_state("cells"), Compute()),
    "current cells": (CELLS, build_state("labels", "cells"), Skip()),
    "cells of older labels": (
        CELLS, build_state("labels", "cells", are_cells_current=False), Compute(),
    ),
    "overwriting cells leaves edits alone": (
        build_request("cells", overwrite=OVERWRITE),
        build_state("labels", "cells", has_edits=True),
        Compute(),
    ),
    "cells of another input would replace edits": (
        build_request("cells", overwrite=OVERWRITE),
        build_state("labels", has_edits=True, input_content="changed"),
        EDITED_LABELS,
    ),
    "other pixel size would lose the other component": (
        build_request("cells", mpp=2.0, overwrite=OVERWRITE),
        build_state("labels"),
        Conflict(ConflictReason.DIFFERENT_PIXEL_SIZE),
    ),
    # Exports
    "missing export": (
        build_request(export_formats=["png"]),
        build_state("labels"),
        build_export_action("labels.png"),
    ),
    "existing export": (
        build_request(export_formats=["png"]),
        build_state("labels", exports=["labels.png"]),
        Skip(),
    ),
    "damaged export": (
        LABELS,
        build_state("labels", exports=["labels.png"], damaged_files=["labels.png"]),
        build_export_action("labels.png"),
    ),
    "exports of the other component, except its PNG": (
        build_request(export_formats=["png", "asap-xml"]),
        build_state("labels", "cells", exports=["labels.png", "regions.xml"]),
        build_export_action("cells.xml"),
    ),
    "export of a damaged other component": (
        build_request(export_formats=["asap-xml"]),
        build_state("labels", "cells", damaged_files=["cells.parquet"]),
        build_export_action("regions.xml"),
    ),
    "export that needs labels": (
        build_request("cells", export_formats=["ome-tiff"]),
        StoredState(),
        Conflict(ConflictReason.MISSING_LABELS),
    ),
    # Damage
    "damaged file": (LABELS, build_state("labels", damaged_files=["overlay.png"]), Repair()),
    "damaged other component": (
        LABELS, build_state("labels", "cells", damaged_files=["cells.parquet"]), Skip(),
    ),
    "cells on damaged labels": (
        CELLS, build_state("labels", damaged_files=["labels.ome.zarr"]), DAMAGED_LABELS,
    ),
    "truncated summary": (LABELS, TRUNCATED, Compute(is_recovery=True)),
    "cells on a truncated summary": (CELLS, TRUNCATED, DAMAGED_LABELS),
    "overwrite of a truncated summary keeps edits": (
        build_request(overwrite=OVERWRITE), TRUNCATED, EDITED_LABELS,
    ),
    # Large inputs whose modification time has changed
    "same checksum": (LABELS, build_state("labels", has_new_input_times=True), ExportOnly([])),
    "no checksum": (LABELS, build_state("labels", input_content="unknown"), Repair()),
    "cells on unverified labels": (
        CELLS,
        build_state("labels", input_content="unknown"),
        Conflict(ConflictReason.UNVERIFIED_INPUT),
    ),
    # Watching
    "partial result of an incomplete copy": (
        build_request(is_watched=True),
        build_state("labels", status="partial", input_content="changed"),
        Compute(),
    ),
    "complete result of a watched input": (
        build_request(is_watched=True),
        build_state("labels", input_content="changed"),
        DIFFERENT_RESULT,
    ),
    "partial result of another path": (
        build_request(is_watched=True, input_key="other"),
        build_state("labels", status="partial", input_content="changed"),
        DIFFERENT_RESULT,
    ),
    # The user's files
    "untracked output": (LABELS, StoredState(existing_files={"overlay.png"}), UNTRACKED_FILE),
    "untracked export": (
        build_request(export_formats=["png"]),
        build_state("labels", untracked=["labels.png"]),
        UNTRACKED_FILE,
    ),
    "untracked file that is not written": (
        LABELS, build_state("labels", untracked=["labels.png"]), Skip(),
    ),
    "protected file": (
        build_request(overwrite=OVERWRITE),
        build_state("labels", protected_paths={"overlay.png": PROTECTED_PATH}),
        Conflict(ConflictReason.PROTECTED_FILE),
    ),
    "protected file of the kept component": (
        CELLS, build_state("labels", protected_paths={"overlay.png": PROTECTED_PATH}), Compute(),
    ),
}  # fmt: skip


@pytest.mark.parametrize(("rerun_request", "state", "expected"), CASES.values(), ids=CASES)
def test_policy_decides_action(rerun_request, state, expected):
    assert decide_action(rerun_request, state) == expected


def test_table_covers_every_conflict_reason():
    actions = [expected for _, _, expected in CASES.values()]
    reasons = {action.reason for action in actions if isinstance(action, Conflict)}
    assert reasons == set(ConflictReason)


def test_conflict_error_names_difference_and_parameter():
    error = decide_action(build_request(iterations=9), build_state("labels")).build_error()
    assert isinstance(error, ResultError)
    assert isinstance(error, SlideError)
    assert error.parameter == "overwrite"
    assert "dense.iterations" in str(error)
