"""Model bundles: directories with ONNX weights, a `model.toml` and a model card."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pathseg.errors import UsageError
from pathseg.inference.bundle_publication import finish_publication
from pathseg.inference.metadata import FORMAT_VERSION, ModelMetadata
from pathseg.settings.error_messages import suggest_choice, validate_values
from pathseg.settings.loading import get_data_directory
from pathseg.settings.schema import CYTOLOGY, HMRF, Section
from pathseg.utils.atomic_files import write_text_atomic
from pathseg.utils.text_files import read_toml

METADATA_FILE = "model.toml"
CARD_FILE = "README.md"
TRAINING_WEIGHTS_FILE = "weights.safetensors"
WEIGHTS_FILES = {"int8": "int8.onnx", "float32": "float32.onnx"}  # by precision


@dataclass(frozen=True, slots=True)
class Bundle:
    """A network's directory and its validated `model.toml`. Weights are read on demand."""

    directory: Path
    metadata: ModelMetadata

    @property
    def name(self) -> str:
        return self.directory.name

    def read_weights(self, precision: str) -> bytes:
        """Return the serialised ONNX model for `precision`, "int8" or "float32"."""
        path = self.directory / WEIGHTS_FILES[precision]
        try:
            return path.read_bytes()
        except OSError as error:
            raise UsageError(f"{path}: {error.strerror}. Copy the whole bundle again.") from error

    def compute_digest(self, precision: str) -> str:
        """Return a hash of everything in the bundle that determines the labels at `precision`."""
        return self.metadata.compute_digest(self.read_weights(precision))


def list_shipped_bundles() -> dict[str, Path]:
    """Return the directory of each bundle that is installed with pathseg, by model name."""
    metadata_paths = sorted(get_data_directory("models").glob(f"*/{METADATA_FILE}"))
    return {path.parent.name: path.parent for path in metadata_paths}


def load_bundle(model: str | Path) -> Bundle:
    """Open a network's bundle by shipped name or by path. No code in a bundle is ever executed."""
    directory, values = find_bundle(model)
    metadata = validate_values(ModelMetadata, values, str(directory / METADATA_FILE))
    return Bundle(directory, metadata)


def find_bundle(model: str | Path) -> tuple[Path, dict[str, Any]]:
    """Return the directory and the unvalidated `model.toml` of a network or a mixture.

    `model` is the name of a shipped bundle, or the path of any other. Raises `UsageError` if it is
    neither, or if the bundle's format is newer than this version of pathseg.
    """
    shipped_bundles = list_shipped_bundles()
    directory = shipped_bundles.get(str(model), Path(model)).resolve()
    finish_publication(directory)
    path = directory / METADATA_FILE
    if not path.is_file():
        suggestion = suggest_choice(str(model), [*shipped_bundles, HMRF, CYTOLOGY])
        raise UsageError(
            f"{model}: not a shipped model, nor a directory with a {METADATA_FILE}. {suggestion}",
            parameter="model",
        )
    values = read_toml(path)
    format_version = values.get("format_version", FORMAT_VERSION)
    if format_version not in range(1, FORMAT_VERSION + 1):
        raise UsageError(
            f"{path}: the bundle has format version {format_version}, and this pathseg reads "
            f"up to {FORMAT_VERSION}. Upgrade pathseg."
        )
    return directory, values


def write_metadata(metadata: Section, directory: Path) -> None:
    """Write a network's or a mixture's `metadata` to `model.toml` in `directory`.

    That file marks the directory as a complete bundle, so call this last.
    """
    values = metadata.model_dump(exclude_none=True)
    if "cells" in values:  # a cell detector uses neither CRF
        del values["grid"], values["dense"]
    write_toml(directory / METADATA_FILE, values)


def write_toml(path: Path, values: dict[str, Any]) -> None:
    """Write `values`, which may hold no None, to `path` atomically."""
    import tomli_w

    # Each number of an array gets a line, so a wide indent would take the largest mixtures past the
    # size limit of `read_toml`.
    write_text_atomic(path, tomli_w.dumps(values, indent=1))
