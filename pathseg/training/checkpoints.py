"""The state of an unfinished training, in one safetensors file.

Its keys are "history", "learner/<tensor name>", and "<parameter index>/<state name>" for the
optimiser.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from pathseg.errors import UsageError
from pathseg.training.learning_curves import CurvePoint
from pathseg.utils.atomic_files import open_atomic


def save_checkpoint(
    path: Path, learner: nn.Module, optimiser: torch.optim.Optimizer, history: Sequence[CurvePoint]
) -> None:
    """Write the state of `learner` and `optimiser`, and the learning curve, atomically."""
    tensors = {f"learner/{name}": tensor for name, tensor in learner.state_dict().items()}
    for parameter_index, state in optimiser.state_dict()["state"].items():
        tensors |= {f"{parameter_index}/{name}": tensor for name, tensor in state.items()}
    tensors["history"] = torch.tensor(history, dtype=torch.float64)
    with open_atomic(path) as file:
        file.write(save({key: tensor.contiguous() for key, tensor in tensors.items()}))


def load_checkpoint(
    path: Path, learner: nn.Module, optimiser: torch.optim.Optimizer
) -> list[CurvePoint]:
    """Restore the state of `learner` and `optimiser`, and return the learning curve."""
    try:
        tensors = load_file(path)
    except (OSError, SafetensorError) as error:
        raise UsageError(
            f"{path}: the checkpoint is corrupt. Delete it to train from the start."
        ) from error
    history = [CurvePoint(int(step), *values) for step, *values in tensors.pop("history").tolist()]
    state_by_prefix: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        prefix, name = key.split("/")
        state_by_prefix[prefix][name] = tensor
    learner.load_state_dict(state_by_prefix.pop("learner"))
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    for parameter_index, state in state_by_prefix.items():
        parameter = parameters[int(parameter_index)]
        # The fused optimiser assumes that a moment has the memory layout of its parameter.
        optimiser.state[parameter] = {
            name: tensor if name == "step" else torch.empty_like(parameter).copy_(tensor)
            for name, tensor in state.items()
        }
    return history
