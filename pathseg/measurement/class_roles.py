"""Which classes of a result count as tumour, as stroma and as lymphocytes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from pathseg.errors import Parameter, UsageError
from pathseg.inference.classes import get_summary_classes
from pathseg.results.summary import Summary
from pathseg.results.trust import OOD_WARNING_FRACTION
from pathseg.settings.error_messages import suggest_choice
from pathseg.settings.schema import MeasurementSettings

# A role takes the classes of its first group of names that has a match, in any letter case.
_TUMOUR_NAMES = (("tumour", "tumor"), ("carcinoma", "cancer"), ("epithelium", "epithelial"))
_STROMA_NAMES = (("stroma", "stromal"),)
_LYMPHOCYTE_NAMES = (("lymphocyte", "lymphocytes"), ("immune", "immune cells", "inflammatory"))
_INFILTRATE_NAMES = (("lymphoid", *_LYMPHOCYTE_NAMES[0], *_LYMPHOCYTE_NAMES[1]),)
_LUMEN_NAMES = (("lumen", "space", "necrosis", "mucus", "mucin", "debris", "fat"),)
# These call positive nuclei epithelium more often than the negative nuclei beside them.
_DAB_BIASED_MODELS = ("tissue",)
_COMPLEMENT_NAME = "other"  # of a model with two classes, which has no stroma of its own


class TumourCells(NamedTuple):
    """The cells that IHC scores are restricted to. At most one of the two lists is not empty."""

    cell_classes: list[int]  # indices into the cell classes
    tissue_labels: list[int]  # from 1


@dataclass(frozen=True, slots=True, kw_only=True)
class ClassRoles:
    """The names of a result's classes, and their roles.

    Attributes
    ----------
    label_names
        By tissue label; that of label 0 is empty.
    tissue_labels
        Those that count towards the area of tissue: not lumen or air.
    infiltrate_labels
        Dense lymphoid infiltrates, which are stroma for the density of lymphocytes.
    lumen_labels
        Those that a model may give to the content of a gland's lumen.
    lymphocyte_classes
        Indices into `cell_class_names`.
    """

    label_names: Sequence[str]
    tissue_labels: list[int]
    tumour_labels: list[int]
    stroma_labels: list[int]
    infiltrate_labels: list[int]
    lumen_labels: list[int]
    object_labels: list[int]
    cell_class_names: Sequence[str]
    lymphocyte_classes: list[int]

    @classmethod
    def from_summary(cls, summary: Summary, settings: MeasurementSettings) -> Self:
        """Assign the roles. A name in `settings` that `summary` lacks leaves its role empty.

        The tumour class then gets its default instead, since its name may be of a cell class.
        """
        classes = get_summary_classes(summary)
        label_names = ["", *(label_class.name for label_class in classes)]
        cell_class_names = _list_cell_class_names(summary)

        tumour_labels = find_classes(label_names, [settings.tumour_class, *_TUMOUR_NAMES])
        stroma_defaults = [*_STROMA_NAMES, [_COMPLEMENT_NAME] if len(classes) == 2 else []]
        stroma_labels = find_classes(
            label_names, [settings.stroma_class] if settings.stroma_class else stroma_defaults
        )
        stroma_labels = [label for label in stroma_labels if label not in tumour_labels]
        infiltrate_labels = find_classes(label_names, _INFILTRATE_NAMES)
        non_tissue_labels = [label for label, entry in enumerate(classes, 1) if not entry.is_tissue]
        return cls(
            label_names=label_names,
            tissue_labels=[label for label, entry in enumerate(classes, 1) if entry.is_tissue],
            tumour_labels=tumour_labels,
            stroma_labels=stroma_labels,
            infiltrate_labels=sorted({*infiltrate_labels} - {*tumour_labels, *stroma_labels}),
            lumen_labels=sorted({*find_classes(label_names, _LUMEN_NAMES), *non_tissue_labels}),
            object_labels=find_classes(label_names, [settings.objects]),
            cell_class_names=cell_class_names,
            lymphocyte_classes=find_classes(
                cell_class_names,
                [settings.lymphocyte_class] if settings.lymphocyte_class else _LYMPHOCYTE_NAMES,
            ),
        )

    @property
    def has_labels(self) -> bool:
        return len(self.label_names) > 1

    def format_labels(self, labels: Sequence[int]) -> str:
        """Return the names of `labels`, as in "stroma + lymphoid"."""
        return " + ".join(self.label_names[label] for label in labels)


def find_classes(class_names: Sequence[str], name_groups: Sequence[Sequence[str]]) -> list[int]:
    """Return the indices of the `class_names` in the first of `name_groups` that holds any.

    >>> find_classes(["Stroma", "Tumor", "epithelium"], [["tumour", "tumor"], ["epithelium"]])
    [1]
    """
    for group in name_groups:
        folded_names = {name.casefold() for name in group}
        indices = [
            index for index, name in enumerate(class_names) if name.casefold() in folded_names
        ]
        if indices:
            return indices
    return []


def select_tumour_cells(
    cell_class_names: Sequence[str],
    tissue_class_names: Sequence[str],
    requested_names: Sequence[str],
    *,
    ood_fraction: float,
    tissue_model_name: str,
    is_nuclear_marker: bool,
) -> TumourCells:
    """Find the cell classes, or else the tissue classes, that `requested_names` name.

    Without `requested_names`, tumour is preferred to epithelium, and tissue classes are not used if
    `ood_fraction` shows that the tissue is out of distribution for the model that labelled it.
    Nor are they if that model's labels follow a nuclear marker, which would inflate its score.
    """
    is_biased = is_nuclear_marker and tissue_model_name in _DAB_BIASED_MODELS
    is_reliable = requested_names or (ood_fraction < OOD_WARNING_FRACTION and not is_biased)
    label_names = ["", *tissue_class_names] if is_reliable else []
    for names in [requested_names] if requested_names else _TUMOUR_NAMES:
        if cell_classes := find_classes(cell_class_names, [names]):
            return TumourCells(cell_classes, [])
        if tissue_labels := find_classes(label_names, [names]):
            return TumourCells([], tissue_labels)
    return TumourCells([], [])


def check_class_names(
    settings: MeasurementSettings, summaries: Sequence[Summary], source: str
) -> None:
    """Raise `UsageError` if `settings` name a class that no summary in `source` has."""
    tissue_names = [entry["name"] for summary in summaries for entry in summary["classes"]]
    cell_names = [name for summary in summaries for name in _list_cell_class_names(summary)]
    for parameter, kind, class_names in (
        ("tumour_class", "tissue or cell", tissue_names + cell_names),
        ("stroma_class", "tissue", tissue_names),
        ("objects", "tissue", tissue_names),
        ("lymphocyte_class", "cell", cell_names),
    ):
        choices = list(dict.fromkeys(class_names))
        for name in getattr(settings, parameter):
            if not find_classes(choices, [[name]]):
                command = "cells" if kind == "cell" else "segment"
                remedy = suggest_choice(name, choices) if choices else f"Run `pathseg {command}`."
                raise UsageError(
                    t"{source}: {Parameter(parameter, name)} is not a {kind} class of the results. "
                    t"{remedy}"
                )


def _list_cell_class_names(summary: Summary) -> list[str]:
    return [entry["name"] for entry in summary["cells"]["classes"]] if "cells" in summary else []
