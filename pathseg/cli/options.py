"""The groups of options that several commands share."""

from pathlib import Path

from pathseg.cli.command_parser import CommandParser
from pathseg.cli.environment import read_boolean_variable, read_variable
from pathseg.errors import UsageError

EXPORT_FORMATS = "png, ome-tiff, asap-xml, dicom-seg, dicom-ann"


def add_inputs_argument(parser: CommandParser) -> None:
    """Add the inputs of a batch."""
    parser.inputs.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="slides, images, directories or CSV lists of them",
    )


def add_dataset_options(parser: CommandParser) -> None:
    """Add the data set, and the options that say how its labels are read."""
    parser.inputs.add_argument(
        "dataset",
        type=Path,
        metavar="DATASET",
        help="a CSV, or a directory of images and their labels",
    )
    parser.labels.add_argument(
        "--class-names", metavar="A,B,...", help="names of the mask values 0, 1, ..."
    )
    parser.labels.add_argument(
        "--rename", metavar="OLD=NEW,...", help="classes for names, #rrggbb colours or values"
    )
    parser.labels.add_argument(
        "--outside", metavar="CLASS", help="the class of unannotated tissue (default: ignored)"
    )
    parser.labels.add_argument(
        "--instances",
        action="store_true",
        default=None,
        help="read instance masks: every value above 0 is the second class",
    )
    parser.labels.add_argument(
        "--cells",
        action="store_true",
        default=None,
        help="the labels mark nuclei, for a model of `pathseg cells`",
    )


def add_bundle_output_options(parser: CommandParser, *, required: bool) -> None:
    """Add -o for a model, which may be `required`, and --overwrite."""
    parser.outputs.add_argument(
        "-o",
        "--out",
        type=Path,
        required=required,
        metavar="BUNDLE",
        help="directory for the model",
    )
    add_overwrite_option(parser, "replace a model that is already there")


def add_common_options(parser: CommandParser) -> None:
    """Add --mpp and --config, which every command that reads images has."""
    parser.inputs.add_argument(
        "--mpp", metavar="UM", help="µm per pixel, for files that state none"
    )
    add_config_option(parser)


def add_config_option(parser: CommandParser) -> None:
    """Add --config."""
    parser.execution.add_argument(
        "--config",
        metavar="FILE|PRESET",
        default=read_variable("config"),
        help="TOML settings; options and PATHSEG_* variables override them",
    )


def add_log_format_option(parser: CommandParser) -> None:
    """Add --log-format."""

    def parse_log_format(text: str) -> str:
        if text.lower() not in {"text", "json"}:
            raise UsageError(f"the log format cannot be {text!r}. Give text or json.")
        return text.lower()

    parser.execution.add_argument(
        "--log-format",
        type=parse_log_format,
        metavar="text|json",
        default=read_variable("log_format"),
        help="json writes one object on each line of stderr",
    )


def add_watch_options(parser: CommandParser) -> None:
    """Add --watch and --settle-time."""
    parser.execution.add_argument(
        "--watch",
        action="store_true",
        default=read_boolean_variable("watch"),
        help="keep running, and analyse new slides as they arrive",
    )
    parser.execution.add_argument(
        "--settle-time",
        metavar="SECONDS",
        help="with --watch: how long a file must be unchanged (default: 10)",
    )


def add_model_options(parser: CommandParser) -> None:
    """Add the options that choose a tissue model and its CRFs."""
    parser.analysis.add_argument(
        "--model",
        metavar="NAME|PATH",
        help="tissue (default), colorectal, epithelium, lung-tumour, vessels, hmrf, cytology, or a "
        "bundle's directory",
    )
    parser.analysis.add_argument(
        "--refine", metavar="STAGES", help="grid,dense (default), grid, dense or none"
    )
    parser.analysis.add_argument(
        "--solver",
        metavar="NAME",
        help="for the grid CRF or the hmrf: icm, mean-field, bp, graph-cut, mpm or annealing",
    )
    add_common_options(parser)
    add_workers_option(parser)


def add_batch_options(parser: CommandParser) -> None:
    """Add the options of every command that writes results for a batch of inputs."""
    default_directory = read_variable("out")
    parser.outputs.add_argument(
        "-o",
        "--out",
        type=Path,
        default=default_directory,
        required=not default_directory,
        help="directory for the results",
    )
    parser.execution.add_argument(
        "--decode-timeout",
        metavar="SECONDS",
        help="timeout for decoding one tile (default: 60)",
    )
    parser.execution.add_argument(
        "--dry-run",
        action="store_true",
        default=read_boolean_variable("dry_run"),
        help="check the inputs and estimate time and disk space; write nothing",
    )
    add_overwrite_option(parser, "replace results that are already there")


def add_mask_option(parser: CommandParser) -> None:
    """Add --mask."""
    parser.inputs.add_argument(
        "--mask", metavar="FILE|DIRECTORY", help="your own tissue mask, or one for each slide"
    )


def add_result_options(parser: CommandParser) -> None:
    """Add the options of the commands that analyse blocks: segment, cells and refine."""
    add_batch_options(parser)
    add_discard_edits_option(parser)
    add_roi_option(parser)
    add_mask_option(parser)
    parser.outputs.add_argument(
        "--export", metavar="FORMATS", help=f"also write any of {EXPORT_FORMATS}"
    )
    parser.analysis.add_argument(
        "--analysis-mpp", metavar="UM", help="µm per label pixel, for hmrf and refine"
    )
    parser.execution.add_argument(
        "--block-size", metavar="PX", help="side of a block (default: 1280)"
    )
    add_device_option(parser)
    parser.execution.add_argument(
        "--scheduler", metavar="ADDRESS", help="run the blocks on a Dask cluster"
    )


def add_roi_option(parser: CommandParser) -> None:
    """Add --roi."""
    parser.inputs.add_argument(
        "--roi",
        metavar="X,Y,W,H|FILE",
        help="analyse only a box in level-0 pixels, or the regions of an annotation file",
    )


def add_discard_edits_option(parser: CommandParser) -> None:
    """Add --discard-edits."""
    parser.outputs.add_argument(
        "--discard-edits",
        action="store_true",
        default=None,
        help="let --overwrite replace corrected results too",
    )


def add_device_option(parser: CommandParser) -> None:
    """Add --device."""
    parser.execution.add_argument(
        "--device", metavar="auto|cpu|cuda", help="auto is the CPU; cuda needs an NVIDIA GPU"
    )


def add_workers_option(parser: CommandParser) -> None:
    """Add --workers."""
    parser.execution.add_argument(
        "--workers", metavar="N", help="threads (default: as cores and memory allow)"
    )


def add_overwrite_option(parser: CommandParser, help_text: str) -> None:
    """Add --overwrite, described by `help_text`."""
    parser.outputs.add_argument("--overwrite", action="store_true", default=None, help=help_text)


def add_traceback_option(parser: CommandParser) -> None:
    """Add --traceback."""
    parser.execution.add_argument(
        "--traceback",
        action="store_true",
        default=read_boolean_variable("traceback"),
        help="log the traceback of each error, which may hold file paths",
    )
