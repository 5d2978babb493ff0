"""What `weights.safetensors` records in order to build its network again."""

from pydantic import Field, JsonValue

from pathseg.settings.schema import ArchitectureSettings, Positive


class NetworkDesign(ArchitectureSettings):
    """The architecture settings, and what the pretrained encoder's own configuration states.

    `encoder_mean` and `encoder_std` are for values of 0 to 1. Without them, the encoder takes the
    network's input as it is.
    """

    encoder_arguments: dict[str, JsonValue] = Field(default_factory=dict)  # timm's `model_args`
    encoder_mean: tuple[float, float, float] | None = None
    encoder_std: tuple[Positive, Positive, Positive] | None = None
