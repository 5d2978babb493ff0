"""The attributes of both DICOM exports: coded classes, the algorithm and the equipment."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

import highdicom
from pydicom import Dataset
from pydicom.sr.coding import Code

from pathseg.exports.dicom.streaming import UTF8_CHARACTER_SET
from pathseg.inference.classes import LabelClass
from pathseg.results.summary import RunSummary, Summary
from pathseg.settings.schema import DicomCode

PROPERTY_CATEGORIES = {
    "labels": Code("85756007", "SCT", "Tissue"),
    "cells": Code("91723000", "SCT", "Anatomical Structure"),
}
_PRIVATE_SCHEME = "99PATHSEG"
_MAX_CODE_VALUE_LENGTH = 16
_MAX_LONG_STRING_BYTES = 64
_NEOPLASM = Code("108369006", "SCT", "Neoplasm")
_STANDARD_CODES = {
    "epithelium": Code("31610004", "SCT", "Epithelium"),
    "tumour": _NEOPLASM,
    "tumor": _NEOPLASM,
    "stroma": Code("21793004", "SCT", "Connective tissue"),
    "necrosis": Code("6574001", "SCT", "Necrosis"),
    "muscle": Code("71616004", "SCT", "Muscle"),
    "vessel": Code("59820001", "SCT", "Blood vessel"),
    "nucleus": Code("84640000", "SCT", "Nucleus"),
    "background": Code("125040", "DCM", "Background"),
}
_UNTRAINED_ALGORITHM_FAMILY = Code("123102", "DCM", "Neighborhood Analysis")
_NETWORK_ALGORITHM_FAMILY = Code("123110", "DCM", "Artificial Intelligence")


def format_long_string(text: str) -> str:
    """Fit `text` to DICOM's Long String: 64 bytes, with no backslash or control character."""
    printable_text = re.sub(r"[\x00-\x1f\x7f]", " ", text.replace("\\", "/"))
    truncated_bytes = printable_text.encode(errors="replace")[:_MAX_LONG_STRING_BYTES]
    return truncated_bytes.decode(errors="ignore").strip() or "-"


def get_class_code(class_name: str, user_codes: Mapping[str, DicomCode]) -> Code:
    """Return the user's code for a class, a standard one, or a private one hashed from its name."""
    folded_name = class_name.casefold()
    codes_by_folded_name = {name.casefold(): code for name, code in user_codes.items()}
    if code := codes_by_folded_name.get(folded_name):
        return Code(code.value, code.scheme, format_long_string(code.meaning))
    if folded_name in _STANDARD_CODES:
        return _STANDARD_CODES[folded_name]
    name_hash = hashlib.sha256(class_name.encode(errors="replace")).hexdigest()
    value = name_hash[:_MAX_CODE_VALUE_LENGTH].upper()
    return Code(value, _PRIVATE_SCHEME, format_long_string(class_name))


def convert_class_colour(label_class: LabelClass) -> highdicom.color.CIELabColor:
    """Return the colour of `label_class` in CIELab."""
    return highdicom.color.CIELabColor.from_rgb(*label_class.rgb)


def describe_algorithm(run: RunSummary) -> highdicom.AlgorithmIdentificationSequence:
    """Identify the model, the version of pathseg and the input of `run`."""
    model = run["model"]
    is_untrained = "hmrf" in model["name"] or model["sha256"] == "cytology"
    return highdicom.AlgorithmIdentificationSequence(
        name=format_long_string(f"pathseg {model['name']}"),
        family=_UNTRAINED_ALGORITHM_FAMILY if is_untrained else _NETWORK_ALGORITHM_FAMILY,
        version=run["versions"]["pathseg"],
        parameters={"model": str(model["sha256"]), "input": run["input"]["fingerprint"]},
    )


def get_algorithm_type(run: RunSummary) -> str:
    """Return DICOM's term for whether a user has corrected the output of `run`."""
    return "SEMIAUTOMATIC" if run.get("edits") else "AUTOMATIC"


def build_series_arguments(
    summary: Summary, series_number: int, description: str
) -> dict[str, Any]:
    """Return the keyword arguments that start a new series of one highdicom object."""
    return {
        "series_instance_uid": highdicom.UID(),
        "series_number": series_number,
        "series_description": description,
        "sop_instance_uid": highdicom.UID(),
        "instance_number": 1,
        "manufacturer": "pathseg",
        "manufacturer_model_name": "pathseg",
        "software_versions": summary["versions"]["pathseg"],
        "device_serial_number": "none",
        "content_label": "PATHSEG",
        "content_description": summary["notice"],
        "specific_character_set": UTF8_CHARACTER_SET,
    }


def add_private_coding_scheme(dataset: Dataset) -> None:
    """Declare in `dataset` the scheme of the private codes from `get_class_code`."""
    scheme = build_item(
        CodingSchemeDesignator=_PRIVATE_SCHEME, CodingSchemeName="Class names of a model"
    )
    dataset.CodingSchemeIdentificationSequence = [scheme]


def build_item(**values: Any) -> Dataset:
    """Build a sequence item from `values`, by DICOM keyword."""
    item = Dataset()
    for keyword, value in values.items():
        setattr(item, keyword, value)
    return item
