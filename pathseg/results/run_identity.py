"""The identity of a run: the values of a summary that must be equal for results to be equal."""

import hashlib
import json

from pathseg.results.summary import Provenance
from pathseg.settings.schema import DEFAULT_EXPANSION_UM

type RunIdentity = dict[str, object]

# The keys of an identity are hashed into stored results, and appear in messages.
INPUT_FILE_KEY = "input file"
MASK_EDITS_KEY = "mask_edits"
CLASSIFIER_KEY = "classifier_sha256"
INPUT_KEYS = (INPUT_FILE_KEY, "mpp")  # those that all components of a result share
# These are recorded only if they differ from their defaults, so results without them stay current.
OPTIONAL_TISSUE_SETTINGS = ("mask", "drop_artefacts", "drop_blur")
OPTIONAL_TISSUE_KEYS = tuple(f"tissue.{name}" for name in OPTIONAL_TISSUE_SETTINGS)

# Hashes of shipped models, and the first hash of the same weights, which stored results may name.
# They differ only in the graph's layout or in the halo.
_EQUIVALENT_MODEL_HASHES: dict[str | None, str] = {
    "3c5d03ad09be92c38755751c8fa35c335eb9ce1f76bb9249b32f7c5f6eab12b2":
        "ce6f84e04473df4ff9d376561bc477f0b98bd2bc13b6ab5b01415308f14ac044",  # epithelium
    "6eb0781668dcd57cd0ee3efb30ae683f1925d8dab3bd304486d8990ee7b6e5b6":
        "45499af6f1492cd05c8c7fe31c9e1f3d790c3c3c35ec801bec6f457ec28f73fc",  # in float32
    "61340c5a66416cda699ddf3962d6a2c5d0a97151f09460d47a99bafef2cd2b92":
        "ce6f84e04473df4ff9d376561bc477f0b98bd2bc13b6ab5b01415308f14ac044",  # epithelium of 0.3
    "1c106affb87003c45f54be58d791b98fb8dba1cc2052ffa080019c5e0917e842":
        "04d4c8dc16e2873bb318ed31dfac3d3dd32c68b0ce495f0d4e97bd96e618c635",  # vessels
}  # fmt: skip


def normalise_model_hash(model_hash: str | None) -> str | None:
    """Return one value for all of the hashes that a shipped model's weights have had."""
    return _EQUIVALENT_MODEL_HASHES.get(model_hash, model_hash)


def get_run_identity(summary: Provenance) -> RunIdentity:
    """Return the input, pixel size, model and settings of `summary` as one flat dictionary.

    A setting in a section has a dotted key, such as "dense.iterations".
    """
    input_info = summary["input"]
    input_file = input_info["fingerprint"]
    if "scene" in input_info:
        input_file += f"/{input_info['scene']['index']}"
    identity: RunIdentity = {
        INPUT_FILE_KEY: input_file,
        "mpp": input_info["mpp"],
        "model": normalise_model_hash(summary["model"]["sha256"]),
    }
    if "focal_plane" in input_info:
        identity["focal plane"] = input_info["focal_plane"]["index"]
    for name, value in summary["settings"].items():
        if isinstance(value, dict):
            identity |= {f"{name}.{key}": value[key] for key in value}
        else:
            identity[name] = value
    if "cells" in summary["settings"]:  # 0.3 did not expand nuclei, which changes no count
        identity.setdefault("cells.expansion_um", DEFAULT_EXPANSION_UM)
    return identity


def compute_run_digest(summary: Provenance, *dependencies: object) -> str:
    """Return the SHA-256, in hex, of the identity of `summary` and of further JSON values."""
    content = json.dumps([get_run_identity(summary), *dependencies])
    return hashlib.sha256(content.encode()).hexdigest()
