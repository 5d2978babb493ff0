"""The inputs of an output directory, and whether their results can share one table."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from pathseg.cells.markers import MARKER_PROFILES, ScoringProtocol
from pathseg.errors import Parameter, ResultError, UsageError
from pathseg.results.batch_table import find_row_result, list_batch_results, read_table
from pathseg.results.csv_columns import unescape_formula
from pathseg.results.file_names import BATCH_TABLE_CSV
from pathseg.results.result import Result, open_result
from pathseg.results.run_identity import normalise_model_hash
from pathseg.results.summary import Summary
from pathseg.results.workspace import is_result_directory

_EXTERNAL_MAPS_MODEL = "maps"  # `refine` hashes each input's own maps as its model
_SCALED_THRESHOLDS = "scaled to each slide"


@dataclass(frozen=True, slots=True, kw_only=True)
class CohortInput:
    """An input, by its `name` in `summary.csv`, with its `result` or else the `error`."""

    name: str
    result: Result | None = None
    error: str = ""

    def list_aliases(self) -> list[str]:
        """Return the case-folded names by which a user may refer to it, most specific first."""
        names = [self.name.replace("\\", "/")]
        if self.result:
            names += [self.result.summary["input"].get("path") or "", self.result.folder.name]
        file_name = (
            self.result.summary["input"]["name"] if self.result else PurePath(self.name).name
        )
        names += [
            file_name,
            PurePath(file_name).stem,
            PurePath(file_name).stem.removesuffix(".ome"),
        ]
        return list(dict.fromkeys(name.casefold() for name in names if name))


def list_cohort_inputs(output_directory: Path) -> list[CohortInput]:
    """Return each input of a batch, failures included, or the one of a result directory."""
    if not output_directory.is_dir():
        raise UsageError(
            f"{output_directory}: no such directory. Give the output directory of `pathseg "
            "segment` or `pathseg cells`."
        )
    if is_result_directory(output_directory):
        result = open_result(output_directory)
        return [CohortInput(name=result.summary["input"]["name"], result=result)]
    names_by_directory = {}
    failures = []
    for row in read_table(output_directory):
        name = unescape_formula(row["input"])
        if directory := find_row_result(output_directory, row):
            names_by_directory[directory] = name
        else:
            error = unescape_formula(row.get("error", "")) or "its result is missing"
            failures.append(CohortInput(name=name, error=f"the input has no result: {error}"))
    inputs = [
        _open_input(directory, names_by_directory.get(directory), output_directory)
        for directory in list_batch_results(output_directory)
    ]
    if not inputs:
        remedy = "Run `pathseg segment` or `pathseg cells` first."
        if nested_table := min(output_directory.glob(f"*/{BATCH_TABLE_CSV}"), default=None):
            remedy = f"Pass one of the output directories within it, such as {nested_table.parent}."
        raise UsageError(f"{output_directory}: the directory holds no finished result. {remedy}")
    _check_unique_names(inputs, output_directory)
    return inputs + failures


def _open_input(directory: Path, name: str | None, output_directory: Path) -> CohortInput:
    name = name or directory.relative_to(output_directory).as_posix()
    try:
        return CohortInput(name=name, result=open_result(directory))
    except ResultError as error:
        return CohortInput(name=name, error=str(error))


def _check_unique_names(inputs: Sequence[CohortInput], output_directory: Path) -> None:
    directories: dict[str, Path] = {}
    for cohort_input in inputs:
        if cohort_input.result:
            directory = cohort_input.result.folder
            if directories.setdefault(cohort_input.name, directory) != directory:
                raise ResultError(
                    f"{output_directory}: the results {directories[cohort_input.name]} and "
                    f"{directory} are both of an input named {cohort_input.name!r}. Remove one, or "
                    "give each input its own id in a slide list."
                )


def build_requested_protocol(summary: Summary) -> ScoringProtocol | None:
    """Return the protocol that the settings of a result's cells request; None unless it is IHC."""
    if "cells" not in summary or summary["cells"]["settings"].get("stain") != "ihc":
        return None
    settings = summary["cells"]["settings"]["ihc"]
    profile = MARKER_PROFILES[settings.get("marker")]
    return ScoringProtocol(
        marker=settings.get("marker"),
        compartment=settings.get("compartment") or profile.compartment,
        thresholds=settings["thresholds"] or profile.thresholds,
    )


def get_assay_name(summary: Summary) -> str:
    """Return the marker of a result's cells; a name like "ihc-membrane" if it has none; or ""."""
    requested_protocol = build_requested_protocol(summary)
    if requested_protocol is None:
        return ""
    protocol = ScoringProtocol.from_summary(summary["cells"]) or requested_protocol
    return protocol.marker or f"ihc-{protocol.compartment}"


def check_comparable(results: Sequence[Result], thresholds: Sequence[float] | None) -> None:
    """Raise `ResultError` if `results` differ in their tissue model or, for one marker, in their
    cell model or thresholds. `thresholds` replace the stored ones.
    """
    first_uses: dict[tuple[str, str], tuple[Hashable, str, Path]] = {}
    for result in results:
        assay_name = get_assay_name(result.summary)
        for aspect, (identity, description) in _describe_methods(
            result.summary, thresholds
        ).items():
            key = (aspect, "" if aspect == "tissue model" else assay_name)
            first_use = first_uses.setdefault(key, (identity, description, result.folder))
            if first_use[0] == identity:
                continue
            remedy = t"Compute all results alike, or keep them in separate output directories."
            if aspect == "thresholds":
                remedy = t"Pass {Parameter('thresholds')} to grade all cells alike."
            raise ResultError(
                t"{result.folder}: the result has the {aspect} {description}, but {first_use[2]} "
                t"has {first_use[1]}, so their values are not comparable. {remedy}"
            )


def _describe_methods(
    summary: Summary, thresholds: Sequence[float] | None
) -> dict[str, tuple[Hashable, str]]:
    """Return the identity and a description of each aspect in which a cohort must agree."""
    methods: dict[str, tuple[Hashable, str]] = {}
    components: dict[str, Any] = {
        "tissue model": summary if "labels" in summary else None,
        "cell model": summary.get("cells"),
    }
    for aspect, component in components.items():
        if component and component["classes"]:
            name = component["model"]["name"]
            digest = normalise_model_hash(component["model"]["sha256"])
            class_names = tuple(entry["name"] for entry in component["classes"])
            digest = "" if name == _EXTERNAL_MAPS_MODEL else digest or ""
            description = f"{name} {digest[:8]}".strip() + f" ({', '.join(class_names)})"
            methods[aspect] = ((digest, class_names), description)
    if "cells" in summary and (
        protocol := ScoringProtocol.from_summary(summary["cells"], thresholds)
    ):
        is_default = not thresholds and not summary["cells"]["settings"]["ihc"]["thresholds"]
        # Defaults that are scaled to each slide are one method, although their values differ.
        description = (
            _SCALED_THRESHOLDS
            if is_default and protocol.profile.scales_thresholds
            else ",".join(f"{threshold:g}" for threshold in protocol.thresholds)
        )
        methods["thresholds"] = (description, description)
    return methods
