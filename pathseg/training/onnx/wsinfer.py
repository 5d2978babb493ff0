"""WSInfer's model directories: a `config.json` beside a TorchScript file."""

from pathlib import Path
from typing import Any

from pathseg.errors import Parameter, UsageError
from pathseg.utils.json_files import read_model_json

CONFIG_FILE = "config.json"
NETWORK_FILE = "torchscript_model.pt"
_SUPPORTED_TRANSFORMS = {"Resize", "ToTensor", "Normalize"}
_MALFORMED_CONFIG_ERRORS = (
    OSError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ZeroDivisionError,
)


def read_import_options(directory: Path) -> dict[str, Any]:
    """Translate the WSInfer configuration in `directory` into fields of `ImportSettings`."""
    path = directory / CONFIG_FILE
    try:
        config = read_model_json(path, max_megabytes=1)
        arguments_by_transform = {
            transform["name"]: transform.get("arguments") or {} for transform in config["transform"]
        }
        options = _convert_config(config, arguments_by_transform)
    except UsageError:
        raise
    except _MALFORMED_CONFIG_ERRORS as error:
        raise UsageError(
            f"{path}: the file is missing or is not a WSInfer configuration "
            f"({type(error).__name__}: {error}). Pass a directory with {CONFIG_FILE} and "
            f"{NETWORK_FILE}, or a model file."
        ) from error
    if unsupported_transforms := arguments_by_transform.keys() - _SUPPORTED_TRANSFORMS:
        raise UsageError(
            t"{path}: transform {unsupported_transforms.pop()!r} is not supported. Import "
            t"{NETWORK_FILE} by itself, with {Parameter('mean')} and {Parameter('std')}."
        )
    return options


def _convert_config(
    config: dict[str, Any], arguments_by_transform: dict[str, dict[str, Any]]
) -> dict[str, Any]:
    patch_size = config["patch_size_pixels"]
    input_size = arguments_by_transform.get("Resize", {}).get("size", patch_size)
    if isinstance(input_size, list):
        (input_size,) = set(input_size)  # raises unless it is square
    class_names = list(config["class_names"])
    if len(class_names) < 2:  # the network has one output, for a sigmoid
        class_names.insert(0, f"not {class_names[0]}")
    normalisation = arguments_by_transform.get("Normalize", {})
    return {
        "size": input_size,
        "mpp": config["spacing_um_px"] * patch_size / input_size,
        "class_names": class_names,
        "mean": normalisation.get("mean", [0]),
        "std": normalisation.get("std", [1]),
        "output": "logits",
    }
