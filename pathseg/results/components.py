"""Splitting a summary into the summaries of its components, and merging them again.

Each component is computed by its own command, which replaces that component and keeps the others.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

from pathseg.results import file_names
from pathseg.results.file_names import EXPORT_FILES, OVERLAY_PNG, QC_MASK_PNG
from pathseg.results.run_identity import compute_run_digest
from pathseg.results.summary import (
    FORMAT_VERSION,
    CellSummary,
    ComponentName,
    CoreSummary,
    LabelSummary,
    LargeFileRecord,
    QcSummary,
    QualityInfo,
    RunSummary,
    Summary,
    compute_status,
)
from pathseg.settings.schema import DicomCode


@dataclass(frozen=True, slots=True, kw_only=True)
class ComponentSpec:
    """The command that computes a component, and the `files` that only this command writes.

    `title` precedes the component's warnings at the top level of a summary. Stored results hold it.
    """

    command: str
    title: str
    files: tuple[str, ...]
    overlay_file: str
    map_file: str


# The first of these that a result has is its primary component, which the top level of its summary
# and its `overlay.png` describe.
COMPONENTS: dict[ComponentName, ComponentSpec] = {
    "labels": ComponentSpec(
        command="segment",
        title="Labels",
        files=(*file_names.LABEL_FILES, file_names.EDITS_GEOJSON, file_names.ORIGINAL_LABELS_ZARR),
        overlay_file=OVERLAY_PNG,
        map_file=file_names.LABELS_MAP_JS,
    ),
    "cells": ComponentSpec(
        command="cells",
        title="Cells",
        files=file_names.CELL_FILES,
        overlay_file=file_names.CELLS_OVERLAY_PNG,
        map_file=file_names.CELLS_MAP_JS,
    ),
    "qc": ComponentSpec(
        command="qc",
        title="QC",
        files=file_names.QC_FILES,
        overlay_file=file_names.QC_OVERLAY_PNG,
        map_file=file_names.QC_MAP_JS,
    ),
    "cores": ComponentSpec(
        command="dearray",
        title="Cores",
        files=file_names.CORE_FILES,
        overlay_file=file_names.CORES_OVERLAY_PNG,
        map_file=file_names.CORES_MAP_JS,
    ),
}
# The files that several commands can write. Each is that of the first component listed here that
# the result has.
SHARED_FILES: dict[str, tuple[ComponentName, ...]] = {
    OVERLAY_PNG: tuple(COMPONENTS),
    QC_MASK_PNG: ("qc", "labels", "cells"),
}
_NESTED_COMPONENTS = tuple(name for name in COMPONENTS if name != "labels")

# Stored results hold these texts, and a split removes them by equality: they must not be reworded.
_OUTDATED_CELLS_WARNING = (
    "They were not counted by these tissue classes. Run `pathseg cells` again for that."
)
_OUTDATED_HOT_SPOTS_WARNING = (
    "Their hot spots may span two cores. Run `pathseg measure` for the scores of each core."
)
# What the top level of a summary repeats from its primary component, if that is not the labels.
_REPEATED_KEYS = (
    "status",
    "warnings",
    "input",
    "model",
    "settings",
    "device",
    "versions",
    "seconds",
    "notice",
)
# Not of the labels: other components, the exports' codes, and the sizes that are published.
_RESULT_KEYS = (*_NESTED_COMPONENTS, "dicom_codes", "file_sizes")
_LABELS_DIGEST_LENGTH = 16


@dataclass(frozen=True, slots=True)
class ResultComponents:
    """The independent pieces of a result's summary. Methods return a modified copy.

    Attributes
    ----------
    labels, cells, qc, cores
        The summary of each component, or None if the result lacks it. None lists exports.
    export_files
        The file names of the result's exports.
    dicom_codes
        The codes that the user gave for DICOM exports, by class name.
    """

    labels: LabelSummary | None = None
    cells: CellSummary | None = None
    qc: QcSummary | None = None
    cores: CoreSummary | None = None
    export_files: tuple[str, ...] = ()
    dicom_codes: dict[str, DicomCode] = field(default_factory=dict)

    @classmethod
    def from_summary(cls, summary: Summary) -> Self:
        """Split a stored `summary`. This is the inverse of `merge`."""
        cells = summary.get("cells")
        return cls(
            labels=_extract_labels(summary) if "labels" in summary else None,
            cells=_drop_files(cells, EXPORT_FILES) if cells else None,
            qc=summary.get("qc"),
            cores=summary.get("cores"),
            export_files=tuple(name for name in summary["files"] if name in EXPORT_FILES),
            dicom_codes={
                class_name: DicomCode(**code)
                for class_name, code in summary.get("dicom_codes", {}).items()
            },
        )

    @property
    def names(self) -> list[ComponentName]:
        """The names of the components that the result has, the primary one first."""
        return [name for name in COMPONENTS if self.get_component(name)]

    @property
    def labels_digest(self) -> str | None:
        """A hash of the labels' provenance and edits, which cells store as `tissue_labels`."""
        if not self.labels:
            return None
        return compute_run_digest(self.labels, self.labels.get("edits"))[:_LABELS_DIGEST_LENGTH]

    @property
    def cores_digest(self) -> str | None:
        """A hash of the cores, which cells store as `cores_digest`."""
        return self.cores["digest"] if self.cores else None

    @property
    def cells_are_current(self) -> bool:
        """Whether there are cells, and they were counted by the present labels and cores."""
        return (
            self.cells is not None
            and self.cells["tissue_labels"] == self.labels_digest
            and self.cells.get("cores_digest") == self.cores_digest
        )

    def get_component(self, name: ComponentName) -> RunSummary | None:
        """Return the summary of the component `name`, or None if the result lacks it."""
        return cast(RunSummary | None, getattr(self, name))

    def replace_component(self, name: ComponentName, component: RunSummary) -> Self:
        """Set the summary of the component `name` to `component`."""
        changes: dict[str, Any] = {name: component}
        return replace(self, **changes)

    def add_warning(self, name: ComponentName, warning: str) -> Self:
        """Append `warning` to those of the component `name`, unless it is already there."""
        warnings = [*self._require_component(name)["warnings"], warning]
        return self._update_component(name, warnings=list(dict.fromkeys(warnings)))

    def record_seconds(self, name: ComponentName, seconds: Mapping[str, float]) -> Self:
        """Set the duration of each stage of the run that computed the component `name`."""
        return self._update_component(name, seconds=dict(seconds))

    def record_large_files(self, record: LargeFileRecord | None) -> Self:
        """Set `large_files` in the `input` of each component to `record`, unless that is None."""
        if record is None:
            return self
        components = self
        for name in self.names:
            input_info = self._require_component(name)["input"] | {"large_files": record}
            components = components._update_component(name, input=input_info)
        return components

    def drop_exports(self, names: Collection[str]) -> Self:
        """Remove `names` from the exports."""
        kept_files = tuple(name for name in self.export_files if name not in names)
        return replace(self, export_files=kept_files)

    def merge(self) -> Summary:
        """Build the content of `summary.json`. There must be at least one component."""
        primary_name, *other_names = self.names
        summary = _build_top_level(primary_name, self._require_component(primary_name))
        reported_warnings = set(summary["warnings"])
        for name in other_names:
            component = self._require_component(name)
            warnings = [text for text in component["warnings"] if text not in reported_warnings]
            reported_warnings.update(warnings)
            summary["warnings"] = summary["warnings"] + _attribute_warnings(name, warnings)
            summary["files"] = list(dict.fromkeys(summary["files"] + component["files"]))
            if component["status"] == "partial":
                summary["status"] = "partial"
            cast(dict[str, object], summary)[name] = component
        outdated_warnings = _attribute_warnings("cells", self._list_outdated_cell_warnings())
        summary["warnings"] = summary["warnings"] + outdated_warnings
        ordered_exports = [name for name in EXPORT_FILES if name in self.export_files]
        summary["files"] = summary["files"] + ordered_exports
        if self.dicom_codes:
            summary["dicom_codes"] = {
                class_name: {"scheme": code.scheme, "value": code.value, "meaning": code.meaning}
                for class_name, code in self.dicom_codes.items()
            }
        return summary

    def _list_outdated_cell_warnings(self) -> list[str]:
        """Return a warning for the labels and one for the cores, if they postdate the cells."""
        cells = self.cells
        if cells is None:
            return []
        warnings = []
        if self.labels and cells["tissue_labels"] != self.labels_digest:
            warnings.append(_OUTDATED_CELLS_WARNING)
        if cells.get("cores_digest") != self.cores_digest and cells["ihc"]:
            warnings.append(_OUTDATED_HOT_SPOTS_WARNING)
        return warnings

    def _require_component(self, name: ComponentName) -> RunSummary:
        component = self.get_component(name)
        if component is None:
            raise LookupError(f"The result has no {name} component.")
        return component

    def _update_component(self, name: ComponentName, **values: Any) -> Self:
        component = {**self._require_component(name), **values}
        return self.replace_component(name, cast(RunSummary, component))


def find_file_owner(file_name: str, components: Collection[str]) -> ComponentName | None:
    """Return the component whose command writes `file_name` in a result that has `components`.

    An export has none.

    >>> find_file_owner("overlay.png", ["qc", "cells"]), find_file_owner("cores.csv", [])
    ('cells', 'cores')
    """
    if candidates := SHARED_FILES.get(file_name):
        return next((name for name in candidates if name in components), candidates[0])
    return next((name for name, spec in COMPONENTS.items() if file_name in spec.files), None)


def find_quality_info(summary: Summary) -> QualityInfo | None:
    """Return the `quality` of the first component of `summary` that has a quality mask."""
    candidates = (summary.get("qc"), summary, summary.get("cells"))
    return next(
        (values["quality"] for values in candidates if values and "quality" in values), None
    )


def _extract_labels(summary: Summary) -> LabelSummary:
    """Return the labels' summary as it was before `merge` added all else."""
    values: Mapping[str, Any] = summary
    other_names = [name for name in _NESTED_COMPONENTS if name in summary]
    other_files = [*EXPORT_FILES]
    other_warnings = _attribute_warnings(
        "cells", [_OUTDATED_CELLS_WARNING, _OUTDATED_HOT_SPOTS_WARNING]
    )
    for name in other_names:
        other_files += COMPONENTS[name].files
        other_warnings += _attribute_warnings(name, values[name]["warnings"])
    if "quality" not in summary:  # these labels predate the quality mask
        other_files.append(QC_MASK_PNG)
    label_values = {key: value for key, value in summary.items() if key not in _RESULT_KEYS}
    labels = _drop_files(cast(LabelSummary, label_values), other_files)
    if other_names:
        labels["warnings"] = [text for text in labels["warnings"] if text not in other_warnings]
        labels["status"] = compute_status(
            has_unreadable_tiles=bool(labels["unreadable"]["boxes"]),
            has_content=any(class_area["pixels"] for class_area in labels["classes"]),
        )
    return labels


def _build_top_level(name: ComponentName, component: RunSummary) -> Summary:
    """Return the summary of a result whose only component is `component`, called `name`."""
    values: Mapping[str, object] = component
    if name == "labels":
        return cast(Summary, dict(values))
    summary = {
        "format_version": FORMAT_VERSION,
        "classes": [],
        **{key: values[key] for key in _REPEATED_KEYS if key in component},
        "files": [OVERLAY_PNG, *component["files"]],
        name: component,
    }
    return cast(Summary, summary)


def _attribute_warnings(name: ComponentName, warnings: list[str]) -> list[str]:
    """Return the `warnings` of the component `name` as the top level of a summary lists them."""
    return [f"{COMPONENTS[name].title}: {warning}" for warning in warnings]


def _drop_files[Component: RunSummary](component: Component, names: Collection[str]) -> Component:
    """Return a shallow copy of `component` that does not list `names`."""
    kept_files = [name for name in component["files"] if name not in names]
    return cast(Component, {**component, "files": kept_files})
