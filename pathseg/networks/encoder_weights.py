"""Strict loading of pretrained encoder weights. timm skips keys that do not match, silently."""

import sys
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from pathseg.errors import UsageError

# Top-level modules that no feature map depends on: classifiers with their pooling and final
# normalisation, and the mask token of self-supervised training.
_HEAD_NAMES = {
    "attn_pool",
    "classifier",
    "fc",
    "fc_norm",
    "head",
    "head_dist",
    "last_linear",
    "mask_token",
    "norm",
}
_MAX_LISTED_KEYS = 3


def load_encoder_weights(extractor: nn.Module, path: Path, model: Any) -> None:
    """Load the tensors in `path` into `extractor`, timm's feature extractor of `model`."""
    # An extractor wraps the model as `model` or `body`, or joins its nested names with "_".
    stored_state = _read_state(path, model)
    stored = {key.replace(".", "_"): tensor for key, tensor in stored_state.items()}
    state = extractor.state_dict()
    for key in state:
        name = key.removeprefix("model.").removeprefix("body.").replace(".", "_")
        if name in stored or not name.endswith("num_batches_tracked"):
            state[key] = stored[name]
    extractor.load_state_dict(state)


def _read_state(path: Path, model: Any) -> dict[str, Tensor]:
    """Read the tensors in `path` under the names of the whole timm `model`.

    A common prefix, such as `module.` or `backbone.`, is removed, and tensors outside it are left
    out. Raises `UsageError` unless all other names match, except those of the head.
    """
    try:
        stored = load_file(path)
    except (OSError, SafetensorError) as error:
        raise UsageError(f"{path}: the file cannot be read ({error}). Copy it again.") from error
    classifiers = model.pretrained_cfg.get("classifier") or ()
    classifiers = [classifiers] if isinstance(classifiers, str) else classifiers
    head_names = _HEAD_NAMES | {name.partition(".")[0] for name in classifiers}

    def select_required_keys(keys: Collection[str]) -> set[str]:
        return {
            key
            for key in keys
            if key.partition(".")[0] not in head_names and not key.endswith("num_batches_tracked")
        }

    initial_state = model.state_dict()
    expected_keys = select_required_keys(initial_state)
    prefix = _find_prefix(path, stored, expected_keys)
    state = {
        key.removeprefix(prefix): tensor for key, tensor in stored.items() if key.startswith(prefix)
    }
    # timm translates the key names of some original releases, and resamples position embeddings.
    translate_keys = getattr(sys.modules[type(model).__module__], "checkpoint_filter_fn", None)
    is_native = select_required_keys(state) == expected_keys and all(
        state[key].shape == initial_state[key].shape for key in expected_keys
    )
    if translate_keys and not is_native:
        state = translate_keys(state, model)
    actual_keys = select_required_keys(state)
    if actual_keys != expected_keys:
        raise UsageError(
            f"{path}: the tensors are not those of {model.pretrained_cfg['architecture']}. "
            f"Missing: {_format_keys(expected_keys - actual_keys)}. "
            f"Unexpected: {_format_keys(actual_keys - expected_keys)}. Correct `architecture` or "
            '`model_args` in config.json; LayerScale, for one, needs {"init_values": 1e-5}.'
        )
    return {**initial_state, **state}


def _find_prefix(path: Path, keys: Collection[str], expected_keys: set[str]) -> str:
    """Return the prefix with which most of `expected_keys` occur in `keys`. It may be empty."""
    match_counts = Counter({"": 0})
    for key in keys:
        starts = [0, *(index + 1 for index, character in enumerate(key) if character == ".")]
        match_counts.update(key[:start] for start in starts if key[start:] in expected_keys)
    best_count = max(match_counts.values())
    prefixes = [prefix for prefix, count in match_counts.items() if count == best_count]
    if len(prefixes) > 1 and "" not in prefixes:
        raise UsageError(
            f"{path}: the file holds several encoders, under {_format_keys(prefixes)}. Save the "
            "tensors of one."
        )
    return prefixes[0]


def _format_keys(keys: Collection[str]) -> str:
    listed = ", ".join(sorted(keys)[:_MAX_LISTED_KEYS]) or "none"
    return f"{listed}, ... ({len(keys):,} in all)" if len(keys) > _MAX_LISTED_KEYS else listed
