"""`pathseg import`: making a bundle of a network that was trained elsewhere."""

import tempfile
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from pathseg.errors import Parameter, UsageError, build_missing_extra_error
from pathseg.inference.bundle import WEIGHTS_FILES, Bundle, write_metadata
from pathseg.inference.metadata import UNSTATED_DOMAIN, ExternalModelSpec, ModelKind, ModelMetadata
from pathseg.inference.onnx_runtime import import_onnxruntime, open_session, wrap_external_session
from pathseg.inference.probing import probe_model
from pathseg.settings.error_messages import validate_values
from pathseg.settings.schema import ClassNames, Mpp, Positive, Section, split_at_commas
from pathseg.training.model_card import write_model_card
from pathseg.training.onnx import wsinfer
from pathseg.training.staging import stage_bundle

type NormalisationName = Literal["imagenet", "unit", "signed", "raw"]

_NORMALISATIONS: dict[NormalisationName, dict[str, tuple[float, float, float]]] = {
    "imagenet": {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
    "unit": {"mean": (0, 0, 0), "std": (1, 1, 1)},
    "signed": {"mean": (0.5, 0.5, 0.5), "std": (0.5, 0.5, 0.5)},
    "raw": {"mean": (0, 0, 0), "std": (1 / 255, 1 / 255, 1 / 255)},
}


def _expand_to_channels(value: Any) -> Any:
    """Accept one number for all three channels, as well as a list or "a,b,c"."""
    values = split_at_commas(value)
    values = list(values) if isinstance(values, list | tuple) else [values]
    return values * 3 if len(values) == 1 else values


_PER_CHANNEL = BeforeValidator(_expand_to_channels)


class ImportSettings(Section):
    """The options of `pathseg import`. `pathseg.import_model` documents them."""

    mpp: Mpp | None = None
    class_names: ClassNames = Field(default_factory=list)
    normalise: NormalisationName | None = None
    mean: Annotated[tuple[float, float, float], _PER_CHANNEL] | None = None
    std: Annotated[tuple[Positive, Positive, Positive], _PER_CHANNEL] | None = None
    size: Annotated[int, Field(ge=8, le=4096)] | None = None
    output: Literal["logits", "probabilities"] | None = None
    domain: str = UNSTATED_DOMAIN
    overwrite: bool = False


def import_bundle(source: Path, output_directory: Path, **options: Any) -> tuple[Bundle, str]:
    """Convert `source`, a model file or a WSInfer directory, into a bundle in `output_directory`.

    `options` are fields of `ImportSettings`; those that are None are ignored. Returns the bundle,
    and a sentence that describes the network as it was probed.
    """
    values = {name: value for name, value in options.items() if value is not None}
    if "normalise" in values and values.keys() & {"mean", "std"}:
        raise UsageError(
            t"{Parameter('normalise')} conflicts with {Parameter('mean')} and {Parameter('std')}. "
            t"Pass only one of the two forms."
        )
    if source.is_dir():
        values = wsinfer.read_import_options(source) | values
        source /= wsinfer.NETWORK_FILE
    if not source.is_file():
        raise UsageError(f"{source}: no such file. Check the path.")
    settings = validate_values(ImportSettings, values, str(source))
    if settings.mpp is None:
        raise UsageError(
            t"{source}: the file states no pixel size. Pass {Parameter('mpp')} with the µm per "
            t"pixel of the network's input."
        )
    with stage_bundle(output_directory, overwrite=settings.overwrite, inputs=[source]) as staging:
        if source.suffix.lower() == ".onnx":
            graph = _read_onnx(source)
        else:
            graph = _convert_torch_model(source, settings)
        metadata = _probe_graph(graph, source, settings, settings.mpp)
        description = _describe_network(metadata)
        (staging.directory / WEIGHTS_FILES["float32"]).write_bytes(graph)
        write_model_card(
            staging.directory,
            output_directory.resolve().name,
            metadata,
            {"network": description},
            credit=f"Imported from {source.name}. Its makers' licence holds.",
            limits="Not studied.",
        )
        write_metadata(metadata, staging.directory)
        return staging.publish(), description


def _read_onnx(source: Path) -> bytes:
    """Return the graph in `source` as one file, including any weights in external data files."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    with tempfile.TemporaryDirectory() as directory:
        merged_path = Path(directory, "merged.onnx")
        options.optimized_model_filepath = str(merged_path)
        # Requesting an external file for weights above a size that none reaches embeds them all.
        key_prefix = "session.optimized_model_external_initializers"
        options.add_session_config_entry(f"{key_prefix}_file_name", "unused")
        options.add_session_config_entry(f"{key_prefix}_min_size_in_bytes", str(2**40))
        try:
            onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
            return merged_path.read_bytes()
        except Exception as error:  # ONNX Runtime's errors have no common base class
            raise UsageError(
                f"{source}: ONNX Runtime cannot load the file ({error}). Export or copy it again."
            ) from error


def _convert_torch_model(source: Path, settings: ImportSettings) -> bytes:
    _resolve_normalisation(source, settings)  # fails before the slow import of torch
    try:
        from pathseg.training.onnx.torch_conversion import convert_to_onnx
    except ImportError as error:
        raise build_missing_extra_error("importing a torch model", "train") from error
    return convert_to_onnx(source, size=settings.size)


def _resolve_normalisation(source: Path, settings: ImportSettings) -> dict[str, Any]:
    """Return `mean` and `std`. They have no default: a wrong guess gives wrong labels silently."""
    if settings.normalise:
        return dict(_NORMALISATIONS[settings.normalise])
    if settings.mean and max(settings.mean) > 1:
        raise UsageError(
            t"{Parameter('mean')} and {Parameter('std')} are for pixel values from 0 to 1. "
            t"Divide both by 255."
        )
    if settings.mean and settings.std:
        return {"mean": settings.mean, "std": settings.std}
    raise UsageError(
        t"{source}: the file states no input normalisation. Pass {Parameter('normalise')} with "
        t"imagenet, unit (0 to 1), signed (-1 to 1) or raw (0 to 255); or pass "
        t"{Parameter('mean')} and {Parameter('std')}."
    )


def _probe_graph(graph: bytes, source: Path, settings: ImportSettings, mpp: float) -> ModelMetadata:
    """Infer the metadata of `graph` from its input's type and from its outputs on probe images."""
    session = open_session(graph)
    inputs = session.get_inputs()
    is_channels_last, fixed_size = _parse_input_shape(inputs, source)
    if settings.size and fixed_size not in {None, settings.size}:
        raise UsageError(
            t"{source}: the network accepts only inputs of {fixed_size} px. Omit "
            t"{Parameter('size')}."
        )
    spec_fields: dict[str, Any] = {"channels_last": is_channels_last}
    if inputs[0].type != "tensor(uint8)":
        spec_fields |= _resolve_normalisation(source, settings)
    # The probe reads the raw output, so its type and its class axis are placeholders here.
    input_spec = ExternalModelSpec(output="logits", class_axis=1, **spec_fields)
    if settings.output:
        spec_fields["output"] = settings.output
    return probe_model(
        wrap_external_session(session, input_spec),
        spec_fields,
        name=str(source),
        size=fixed_size or settings.size,
        mpp=mpp,
        class_names=settings.class_names,
        domain=settings.domain,
    )[0]


def _parse_input_shape(inputs: list[Any], source: Path) -> tuple[bool, int | None]:
    """Return whether the only one of a session's `inputs` is channels-last, and its fixed size."""
    shape = [length if isinstance(length, int) else None for length in inputs[0].shape]
    if len(inputs) == 1 and len(shape) == 4:
        is_channels_last = shape[3] == 3
        if is_channels_last:
            _, height, width, channel_count = shape
        else:
            _, channel_count, height, width = shape
        if channel_count in {3, None} and height == width:
            return is_channels_last, height
    shapes = ", ".join(str(graph_input.shape) for graph_input in inputs)
    raise UsageError(
        f"{source}: the network's inputs have the shapes {shapes}. Export it with one input: a "
        "batch of RGB images that are square or of any size."
    )


def _describe_network(metadata: ModelMetadata) -> str:
    if metadata.kind is ModelKind.PATCH_CLASSIFIER:
        kind = f"A classifier of {metadata.patch_size} px patches"
    elif metadata.tile_size:
        kind = f"A segmenter of {metadata.tile_size} px tiles"
    else:
        kind = "A segmenter of any size"
    output = metadata.foreign.output if metadata.foreign else "scores"
    class_names = ", ".join(metadata.class_names)
    return f"{kind} at {metadata.network_mpp:.4g} µm/px, which gives {output} of {class_names}."
