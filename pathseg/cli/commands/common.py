"""What several commands share: settings from options, the start event, and a bundle's scores."""

from argparse import Namespace
from typing import TYPE_CHECKING, Any

from pathseg.cli.environment import read_environment_settings
from pathseg.cli.output.log import log_event
from pathseg.cli.output.tables import print_table
from pathseg.settings.loading import load_settings, merge_overrides
from pathseg.settings.schema import LabelSettings, Settings
from pathseg.utils.allocator import enable_memory_reuse
from pathseg.utils.resource_limits import get_default_worker_count

if TYPE_CHECKING:
    from pathseg.inference.bundle import Bundle
    from pathseg.methods.base import Method

_TRAIN_OPTIONS = ("minutes", "class_names", "start_from", "teacher", "encoder", "domain")


def load_command_settings(options: Namespace, **sections: dict[str, Any]) -> Settings:
    """Load the --config file, overridden by variables, `options` and the values in `sections`."""
    return load_settings(options.config, **collect_overrides(options, **sections))


def collect_overrides(options: Namespace, **sections: dict[str, Any]) -> dict[str, Any]:
    """Merge the environment's settings, the top-level ones in `options`, and `sections`."""
    overrides = {
        name: value for name, value in vars(options).items() if name in Settings.model_fields
    }
    overrides.pop("cells", None)  # the --cells flag belongs to [labels]
    if mask := getattr(options, "mask", None):
        overrides["tissue"] = {"mask": mask}
    return merge_overrides(read_environment_settings(), overrides | sections)


def collect_dataset_sections(options: Namespace) -> dict[str, dict[str, Any]]:
    """Return the [train] and [labels] values in the `options` of train, tune or evaluate."""
    values = vars(options)
    train = {name: values.get(name) for name in _TRAIN_OPTIONS}
    train["mpp"] = values.get("model_mpp")
    labels = {name: values.get(name) for name in LabelSettings.model_fields}
    return {"train": train, "labels": labels}


def start_method(method: Method, **fields: Any) -> None:
    """Tune the allocator for a run of `method`, and log the `start` event with `fields`."""
    enable_memory_reuse()
    sentences = [method.description]
    if method.gpu_stages:
        sentences.append(f"The GPU runs the {' and the '.join(method.gpu_stages)}.")
    sentences.append("For research use; not a medical device.")
    worker_count = method.settings.workers or get_default_worker_count()
    log_event("start", " ".join(sentences), workers=worker_count, **fields)


def print_validation_scores(bundle: Bundle, table: list[list[str]]) -> None:
    """Print the scores of a new `bundle`. The first row of `table` is its header."""
    header, *rows = table
    print_table(header, rows)
    log_event("notice", f"Wrote the model to {bundle.directory}. These are its validation scores.")
