"""The commands and their arguments. This imports nothing heavy, so `--help` is instant."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path

from pathseg.cli import help_texts, options
from pathseg.cli.command_parser import CommandParser
from pathseg.cli.environment import read_variable
from pathseg.cli.output.log import log_options

_COMMANDS_WITHOUT_LOG = {"view", "info", "models", "schema"}


def parse_arguments(arguments: Sequence[str] | None) -> Namespace:
    """Parse `arguments`, or `sys.argv`. The log format is set first, for errors in the others."""
    log_parser = CommandParser(add_help=False, allow_abbrev=False)
    options.add_log_format_option(log_parser)
    log_arguments, _ = log_parser.parse_known_args(arguments)
    log_options.is_json = log_arguments.log_format == "json"
    parser = build_parser()
    parsed = parser.parse_args(arguments)
    if parsed.command is None and not parsed.version:
        parser.print_help()
        parser.exit(2)
    return parsed


def build_parser() -> CommandParser:
    """Build the parser of the `pathseg` program, with a subparser for each command."""
    parser = CommandParser(
        prog="pathseg",
        help_text=help_texts.PROGRAM,
        epilog="For research use; not a medical device.",
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, help_text in help_texts.COMMANDS.items():
        subparser = subparsers.add_parser(name, help=help_text.summary, help_text=help_text)
        if add_arguments := _ARGUMENT_BUILDERS.get(name):
            add_arguments(subparser)
        if name not in _COMMANDS_WITHOUT_LOG:
            options.add_log_format_option(subparser)
        options.add_traceback_option(subparser)
        subparser.shorten_usage()
    return parser


def _add_demo_arguments(parser: CommandParser) -> None:
    parser.outputs.add_argument(
        "-o",
        "--out",
        type=Path,
        default=read_variable("out") or "pathseg-demo",
        help="the output directory (default: pathseg-demo)",
    )


def _add_segment_arguments(parser: CommandParser) -> None:
    options.add_inputs_argument(parser)
    options.add_model_options(parser)
    parser.analysis.add_argument(
        "--classes", metavar="K|auto", help="number of classes of --model hmrf (default: auto)"
    )
    parser.analysis.add_argument(
        "--fit", metavar="batch|each", help="one hmrf fit for all inputs (default), or one each"
    )
    options.add_result_options(parser)
    options.add_watch_options(parser)


def _add_cells_arguments(parser: CommandParser) -> None:
    options.add_inputs_argument(parser)
    parser.analysis.add_argument(
        "--model",
        metavar="NAME|PATH",
        help="nuclei (default), cell-types, hmrf, cytology, or a bundle's directory",
    )
    parser.analysis.add_argument(
        "--stain", metavar="he|ihc", help="ihc also scores a DAB marker (default: he)"
    )
    parser.analysis.add_argument(
        "--marker",
        metavar="NAME",
        help="ki67, er, pr, her2, cd3, cd8 or pd-l1: sets the compartment and the score",
    )
    parser.analysis.add_argument(
        "--compartment",
        metavar="NAME",
        help="nucleus, cytoplasm or membrane (default: the marker's, or detected on each slide)",
    )
    parser.analysis.add_argument(
        "--thresholds", metavar="A,B,C", help="DAB densities of 1+, 2+, 3+ (default: by marker)"
    )
    parser.analysis.add_argument(
        "--tumour-class", metavar="NAME", help="the cell or tissue class whose cells are scored"
    )
    parser.analysis.add_argument(
        "--classifier", metavar="FILE", help="cell classes that were taught in the viewer"
    )
    parser.analysis.add_argument(
        "--refine",
        dest="stages",
        metavar="STAGES",
        help="radial,graph (both), radial, graph or none (default: the model's)",
    )
    options.add_common_options(parser)
    options.add_workers_option(parser)
    options.add_result_options(parser)
    options.add_watch_options(parser)


def _add_overview_arguments(parser: CommandParser) -> None:
    options.add_inputs_argument(parser)
    options.add_mask_option(parser)
    options.add_common_options(parser)
    options.add_workers_option(parser)
    options.add_batch_options(parser)
    options.add_discard_edits_option(parser)
    options.add_watch_options(parser)


def _add_dearray_arguments(parser: CommandParser) -> None:
    parser.analysis.add_argument(
        "--core-diameter-um", metavar="UM", help="core diameter, such as 600 (default: estimated)"
    )
    parser.inputs.add_argument(
        "--core-map", metavar="FILE", help="CSV of patients: a grid, or a row for each core"
    )
    options.add_roi_option(parser)
    _add_overview_arguments(parser)


def _add_measure_arguments(parser: CommandParser) -> None:
    parser.inputs.add_argument(
        "out", type=Path, metavar="OUT", help="an output directory, or one result directory"
    )
    parser.inputs.add_argument(
        "--roi",
        metavar="FILE|DIRECTORY",
        help="annotations, a directory with a file for each slide, or a CSV with a column roi",
    )
    parser.analysis.add_argument(
        "--tumour-class",
        metavar="NAME",
        help="tissue class of tumour (default: tumour, else epithelium)",
    )
    parser.analysis.add_argument(
        "--stroma-class", metavar="NAME", help="tissue class of stroma (default: stroma)"
    )
    parser.analysis.add_argument(
        "--lymphocyte-class",
        metavar="NAME",
        help="cell class of lymphocytes (default: lymphocyte, else immune)",
    )
    parser.analysis.add_argument(
        "--margin-um",
        metavar="UM",
        help="margin width on each side of the invasive front (default: 500)",
    )
    parser.analysis.add_argument(
        "--objects", metavar="CLASS", help="measure each gland or nest of this tissue class"
    )
    parser.analysis.add_argument(
        "--thresholds", metavar="A,B,C", help="DAB densities of 1+, 2+, 3+ (default: as stored)"
    )
    parser.inputs.add_argument(
        "--metadata", metavar="CSV", help="columns to add, with a row for each slide or patient"
    )
    parser.inputs.add_argument(
        "--patient-column",
        metavar="NAME",
        help="column to pool slides and cores by (default: patient)",
    )
    options.add_config_option(parser)
    options.add_workers_option(parser)


def _add_refine_arguments(parser: CommandParser) -> None:
    parser.inputs.add_argument("image", metavar="IMAGE", help="a slide or an image")
    parser.inputs.add_argument(
        "sources",
        nargs="+",
        metavar="PROBABILITIES",
        help="npy, TIFF, Zarr or PNG; several are fused",
    )
    parser.inputs.add_argument(
        "--kind", metavar="auto|probabilities|logits|labels", help="what the maps hold"
    )
    parser.analysis.add_argument("--weights", metavar="A,B,...", help="the weight of each map")
    parser.analysis.add_argument(
        "--confidence", metavar="P", help="probability that a hard label is right (default: 0.8)"
    )
    parser.labels.add_argument(
        "--class-names", metavar="A,B,...", help="names of the maps' classes"
    )
    parser.analysis.add_argument(
        "--refine",
        metavar="dense|none",
        help="none only upsamples and fuses the maps (default: dense)",
    )
    options.add_common_options(parser)
    options.add_workers_option(parser)
    options.add_result_options(parser)


def _add_export_arguments(parser: CommandParser) -> None:
    parser.inputs.add_argument(
        "results", nargs="+", type=Path, metavar="RESULT", help="result or output directories"
    )
    parser.outputs.add_argument(
        "--export", "--format", metavar="FORMATS", help=f"any of {options.EXPORT_FORMATS}"
    )
    parser.inputs.add_argument(
        "--slide", type=Path, help="for DICOM: the current path of the slide or its directory"
    )
    options.add_config_option(parser)
    options.add_workers_option(parser)
    options.add_overwrite_option(parser, "replace existing exports")


def _add_outliers_option(parser: CommandParser) -> None:
    parser.inputs.add_argument(
        "--outliers",
        action="append",
        metavar="CSV|DIRECTORY",
        help="images of other organs, which the model should flag; may be repeated",
    )


def _add_train_arguments(parser: CommandParser) -> None:
    options.add_dataset_options(parser)
    options.add_bundle_output_options(parser, required=True)
    parser.analysis.add_argument(
        "--minutes", metavar="M", help="time for the whole command (default: 10)"
    )
    parser.analysis.add_argument(
        "--from", dest="start_from", metavar="NAME|PATH", help="a model to fine-tune"
    )
    parser.analysis.add_argument(
        "--encoder", metavar="NAME|DIRECTORY", help="a timm encoder to start from"
    )
    parser.analysis.add_argument(
        "--teacher", metavar="NAME|PATH", help="a larger model that labels what the data does not"
    )
    parser.analysis.add_argument(
        "--domain", metavar="TEXT", help="the tissue and stain that the model is for"
    )
    parser.analysis.add_argument(
        "--model-mpp", metavar="UM", help="the resolution that the model works at"
    )
    _add_outliers_option(parser)
    options.add_device_option(parser)
    options.add_common_options(parser)


def _add_tune_arguments(parser: CommandParser) -> None:
    options.add_dataset_options(parser)
    parser.analysis.add_argument(
        "--model",
        required=True,
        metavar="NAME|PATH",
        help="the model to tune; without -o it is modified in place",
    )
    options.add_bundle_output_options(parser, required=False)
    parser.inputs.add_argument("--split", metavar="NAME", help="val (default), train or all")
    _add_outliers_option(parser)
    parser.analysis.add_argument(
        "--only-ood",
        action="store_true",
        help="fit only the out-of-distribution detector; the images need no labels",
    )
    options.add_common_options(parser)
    options.add_workers_option(parser)


def _add_evaluate_arguments(parser: CommandParser) -> None:
    options.add_dataset_options(parser)
    options.add_model_options(parser)
    options.add_device_option(parser)
    parser.inputs.add_argument("--split", metavar="NAME", help="train, val, test (default) or all")
    parser.outputs.add_argument("--json", action="store_true", help="print JSON")
    parser.outputs.add_argument(
        "-o",
        "--out",
        type=Path,
        help="directory for scores.json and scores.html, with the worst cases",
    )


def _add_import_arguments(parser: CommandParser) -> None:
    parser.inputs.add_argument(
        "source", type=Path, metavar="MODEL", help=".onnx, TorchScript, .pt2 or a WSInfer directory"
    )
    options.add_bundle_output_options(parser, required=True)
    parser.inputs.add_argument("--mpp", metavar="UM", help="µm per pixel of the model's input")
    parser.labels.add_argument(
        "--class-names", metavar="A,B,...", help="names of the model's output classes, in order"
    )
    parser.inputs.add_argument(
        "--normalise",
        metavar="imagenet|unit|signed|raw",
        help="input normalisation: ImageNet's, or a range of 0..1, -1..1 or 0..255",
    )
    parser.inputs.add_argument(
        "--mean", metavar="R,G,B", help="mean of a custom normalisation, for values of 0..1"
    )
    parser.inputs.add_argument(
        "--std", metavar="R,G,B", help="standard deviation of that normalisation"
    )
    parser.inputs.add_argument(
        "--size", metavar="PX", help="side of the model's input, if it is fixed"
    )
    parser.analysis.add_argument(
        "--output",
        metavar="logits|probabilities",
        help="what the model returns (default: detected)",
    )
    parser.analysis.add_argument(
        "--domain", metavar="TEXT", help="the tissue and stain that the model is for"
    )


def _add_view_arguments(parser: CommandParser) -> None:
    parser.inputs.add_argument(
        "source",
        nargs="?",
        type=Path,
        metavar="RESULT|SLIDE",
        help="a result, a slide or an output directory",
    )
    parser.inputs.add_argument(
        "--slide", type=Path, help="the slide's current path, if it has moved"
    )
    parser.inputs.add_argument(
        "--mpp", type=float, metavar="UM", help="µm per pixel, for files that state none"
    )


def _add_info_arguments(parser: CommandParser) -> None:
    parser.inputs.add_argument("slide", type=Path, metavar="SLIDE", help="a slide or an image")


_ARGUMENT_BUILDERS: dict[str, Callable[[CommandParser], None]] = {
    "demo": _add_demo_arguments,
    "qc": _add_overview_arguments,
    "dearray": _add_dearray_arguments,
    "segment": _add_segment_arguments,
    "cells": _add_cells_arguments,
    "measure": _add_measure_arguments,
    "refine": _add_refine_arguments,
    "export": _add_export_arguments,
    "train": _add_train_arguments,
    "tune": _add_tune_arguments,
    "evaluate": _add_evaluate_arguments,
    "import": _add_import_arguments,
    "view": _add_view_arguments,
    "info": _add_info_arguments,
}
