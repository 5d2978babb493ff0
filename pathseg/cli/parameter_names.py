"""How the command line spells the parameters that error messages name."""

from pathseg.errors import Parameter

# Settings in a section that have an option, and options whose name differs from their keyword.
_OPTIONS_BY_PARAMETER = {
    "out": "-o",
    "cells.classifier": "--classifier",
    "cells.refine": "--refine",
    "hmrf.fit": "--fit",
    "ihc.compartment": "--compartment",
    "ihc.marker": "--marker",
    "ihc.thresholds": "--thresholds",
    "ihc.tumour_class": "--tumour-class",
    "labels.cells": "--cells",
    "labels.instances": "--instances",
    "labels.outside": "--outside",
    "labels.rename": "--rename",
    "maps.class_names": "--class-names",
    "maps.confidence": "--confidence",
    "maps.kind": "--kind",
    "maps.weights": "--weights",
    "measurement.margin_um": "--margin-um",
    "tissue.mask": "--mask",
    "train.class_names": "--class-names",
    "train.domain": "--domain",
    "train.encoder": "--encoder",
    "train.minutes": "--minutes",
    "train.mpp": "--model-mpp",
    "train.start_from": "--from",
    "train.teacher": "--teacher",
}
# Top-level settings and sections that only a TOML file can set.
_CONFIG_ONLY = {
    "precision", "tissue", "grid", "dense", "hmrf", "maps", "cells", "ihc", "dicom", "labels",
    "datasets", "measurement", "train",
}  # fmt: skip


def format_option(parameter: Parameter) -> str:
    """Spell `parameter` as an option or, if it has none, as a line of a TOML file.

    >>> format_option(Parameter("discard_edits", True))
    '--discard-edits'
    >>> format_option(Parameter("model", "hmrf"))
    '--model hmrf'
    >>> format_option(Parameter("tissue.detect", False))
    'tissue.detect = false (in a --config file)'
    """
    name = parameter.name
    option = _OPTIONS_BY_PARAMETER.get(name)
    if option is None and name.partition(".")[0] in _CONFIG_ONLY:
        return f"{_format_toml_line(parameter)} (in a --config file)"
    option = option or f"--{name.replace('_', '-')}"
    match parameter.value:
        case None | True:
            return option
        case dict() as pairs:
            return f"{option} {','.join(f'{key}={value}' for key, value in pairs.items())}"
        case list() | tuple() as items:
            return f"{option} {','.join(map(str, items))}"
    return f"{option} {parameter.value}"


def _format_toml_line(parameter: Parameter) -> str:
    if parameter.value is None:
        return parameter.name
    if isinstance(parameter.value, bool):
        return f"{parameter.name} = {str(parameter.value).lower()}"
    return f"{parameter.name} = {parameter.value!r}"
