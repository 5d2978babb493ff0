"""Pretrained encoders, given by timm name or as a directory copied from the Hugging Face hub."""

import logging
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import hf_hub_download, try_to_load_from_cache

from pathseg.errors import Parameter, UsageError
from pathseg.networks.design import NetworkDesign
from pathseg.settings.error_messages import validate_values
from pathseg.settings.schema import ArchitectureSettings
from pathseg.training.plan import ENCODER_CONFIG_FILE, ENCODER_WEIGHTS_FILE
from pathseg.utils.json_files import read_model_json

_LOGGER = logging.getLogger(__name__)

_MAX_CONFIG_MEGABYTES = 10  # it may name and describe the 21,843 classes of ImageNet


def get_architecture(encoder: str) -> str:
    """Return the timm model name of `encoder`, which is a name or a directory."""
    name = encoder.removeprefix("timm/")
    if Path(encoder).is_dir():
        name = _read_config(Path(encoder))["architecture"]
    if not timm.is_model(name):
        raise UsageError(
            f"encoder {encoder!r} is neither a directory nor a timm model. Try resnet18, or see "
            "timm.list_models().",
            parameter="train.encoder",
        )
    return name


def describe_encoder(encoder: str) -> dict[str, Any]:
    """Return the fields of a `NetworkDesign` that the configuration of `encoder` determines."""
    architecture = get_architecture(encoder)
    fields: dict[str, Any] = {"encoder": architecture}
    # The default encoder's first batch normalisation absorbs the difference from ImageNet's mean
    # and std, and its int8 graph is faster if the first convolution reads the pixels directly.
    if encoder.removeprefix("timm/") == ArchitectureSettings().encoder:
        return fields
    try:
        timm_defaults = timm.get_pretrained_cfg(architecture) or timm.models.PretrainedCfg()
    except RuntimeError as error:
        raise UsageError(
            f"encoder {encoder!r}: {error} See timm.list_pretrained().", parameter="train.encoder"
        ) from error
    config = _read_config(Path(encoder)) if Path(encoder).is_dir() else {}
    pretrained_config = config.get("pretrained_cfg") or config  # flat before timm 0.9
    fields["encoder_arguments"] = config.get("model_args") or {}
    fields["encoder_mean"] = pretrained_config.get("mean") or timm_defaults.mean
    fields["encoder_std"] = pretrained_config.get("std") or timm_defaults.std
    design = validate_values(NetworkDesign, fields, str(Path(encoder, ENCODER_CONFIG_FILE)))
    return design.model_dump(exclude_unset=True)


def fetch_encoder_weights(encoder: str) -> Path:
    """Return the safetensors file of `encoder`. It is downloaded unless it is local or cached."""
    if Path(encoder).is_dir():
        return Path(encoder, ENCODER_WEIGHTS_FILE)
    try:
        config: Any = timm.get_pretrained_cfg(get_architecture(encoder))
        cached_path = try_to_load_from_cache(config.hf_hub_id, ENCODER_WEIGHTS_FILE)
        if isinstance(cached_path, str):
            return Path(cached_path)
        _LOGGER.info("Downloading the encoder %s from huggingface.co, once.", config.hf_hub_id)
        return Path(hf_hub_download(config.hf_hub_id, ENCODER_WEIGHTS_FILE))
    except Exception as error:  # timm and the hub's client raise many exception types
        raise UsageError(
            t"the weights of {encoder!r} cannot be downloaded ({type(error).__name__}). Pass "
            t"{Parameter('train.encoder')} with a directory that holds its {ENCODER_CONFIG_FILE} "
            t"and {ENCODER_WEIGHTS_FILE}, or set {Parameter('train.pretrained', False)}."
        ) from error


def _read_config(directory: Path) -> dict[str, Any]:
    path = directory / ENCODER_CONFIG_FILE
    remedy = (
        f"Copy {ENCODER_CONFIG_FILE} and {ENCODER_WEIGHTS_FILE} from the model's page on the hub."
    )
    try:
        config = read_model_json(path, max_megabytes=_MAX_CONFIG_MEGABYTES)
    except UsageError:
        raise
    except (OSError, ValueError) as error:
        raise UsageError(f"{path}: the file cannot be read ({error}). {remedy}") from error
    if not (
        isinstance(config, dict)
        and isinstance(config.get("architecture"), str)
        and isinstance(config.get("pretrained_cfg") or {}, dict)
    ):
        raise UsageError(f"{path}: the file does not describe a timm architecture. {remedy}")
    return config
