"""The design of a network that is about to be trained, and the source of its initial weights."""

from pathlib import Path

import torch

from pathseg.inference.bundle import Bundle
from pathseg.networks.design import NetworkDesign
from pathseg.networks.weights import read_design
from pathseg.settings.schema import ArchitectureSettings, TrainSettings
from pathseg.training.pretrained import describe_encoder, fetch_encoder_weights, get_architecture
from pathseg.utils.process_state import record_torch_state

_ARCHITECTURE_FIELDS = set(ArchitectureSettings.model_fields)


def choose_design(
    parent: Bundle | None, settings: TrainSettings
) -> tuple[NetworkDesign, Path | None]:
    """Return the design of `parent`, or the default, with the fields that `settings` sets.

    Also returns the path of the pretrained encoder's weights, which may be downloaded first. It is
    None if the weights come from `parent`, or if `settings.pretrained` is false.
    """
    overrides = settings.model_dump(include=_ARCHITECTURE_FIELDS, exclude_unset=True)
    if parent:
        design = read_design(parent).model_copy(update=overrides)
        return design.model_copy(update={"encoder": get_architecture(design.encoder)}), None
    design = NetworkDesign().model_copy(update=overrides)
    encoder_fields = describe_encoder(design.encoder)
    encoder_weights = fetch_encoder_weights(design.encoder) if settings.pretrained else None
    return design.model_copy(update=encoder_fields), encoder_weights


def apply_design(settings: TrainSettings, design: NetworkDesign) -> TrainSettings:
    """Return a copy of `settings` with the architecture fields of `design`."""
    return settings.model_copy(update=design.model_dump(include=_ARCHITECTURE_FIELDS))


def seed_torch(seed: int) -> None:
    """Seed the generator of initial weights. `preserve_process_state` restores its state."""
    record_torch_state(torch)
    torch.default_generator.manual_seed(seed)
