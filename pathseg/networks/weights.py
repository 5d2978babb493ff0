"""`weights.safetensors`: a network's torch weights and its design, for fine-tuning and GPUs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from pathseg.errors import Parameter, UsageError
from pathseg.inference.bundle import TRAINING_WEIGHTS_FILE, Bundle
from pathseg.networks.architectures import Network
from pathseg.networks.design import NetworkDesign

_PER_CLASS_LAYERS = ("scores.", "detail.", "region.")


def save_weights(network: Network, directory: Path) -> None:
    """Write the weights and the design of `network` into a bundle's `directory`."""
    state = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
    metadata = {"design": network.design.model_dump_json(exclude_none=True)}
    (directory / TRAINING_WEIGHTS_FILE).write_bytes(save(state, metadata))


def read_design(bundle: Bundle) -> NetworkDesign:
    """Read the design of the network of `bundle`. Bundles of format 1 all have the default."""
    with _report_read_errors(bundle) as path, safe_open(path, "pt") as file:
        design_json = (file.metadata() or {}).get("design")
    if design_json:
        return NetworkDesign.model_validate_json(design_json)
    return NetworkDesign(encoder=bundle.metadata.encoder)


def load_weights(network: Network, bundle: Bundle, class_names: Sequence[str]) -> set[str]:
    """Load the tensors of `bundle` that match `network` in name and shape; return their names.

    `class_names` are the classes of `network`. If `bundle` has all of them, in any order, each
    class keeps its own output weights. Raises `UsageError` if the encoders differ.
    """
    with _report_read_errors(bundle) as path:
        stored_state = load_file(path)
    stored_state = _reorder_classes(stored_state, bundle.metadata.class_names, class_names)
    network_state = network.state_dict()
    matching_state = {
        name: tensor
        for name, tensor in stored_state.items()
        if name in network_state and network_state[name].shape == tensor.shape
    }
    if any(name.startswith("encoder.") and name not in matching_state for name in network_state):
        raise UsageError(
            t"{path}: the weights are those of a different encoder. Omit "
            t"{Parameter('train.encoder')} or {Parameter('train.start_from')}."
        )
    network.load_state_dict(matching_state, strict=False)
    return set(matching_state)


def _reorder_classes(
    state: dict[str, Tensor], old_names: Sequence[str], new_names: Sequence[str]
) -> dict[str, Tensor]:
    """Select the rows of `new_names` in the per-class layers, if `old_names` has all of them."""
    old_keys = [name.casefold() for name in old_names]
    new_keys = [name.casefold() for name in new_names]
    if not set(new_keys) <= set(old_keys):
        return state
    class_indices = [old_keys.index(key) for key in new_keys]
    return state | {
        name: tensor.unflatten(0, (len(old_keys), -1))[class_indices].flatten(0, 1)
        for name, tensor in state.items()
        if name.startswith(_PER_CLASS_LAYERS)
    }


@contextmanager
def _report_read_errors(bundle: Bundle) -> Iterator[Path]:
    """Yield the path of the weights of `bundle`, and turn a failure to read into `UsageError`."""
    path = bundle.directory / TRAINING_WEIGHTS_FILE
    try:
        yield path
    except (OSError, SafetensorError) as error:
        raise UsageError(
            f"{path}: the file is missing or corrupt. Training can start only from a complete "
            "bundle that pathseg trained.",
            parameter="train.start_from",
        ) from error
