"""Converting a TorchScript or `torch.export` file to ONNX. This runs the code in the file."""

import logging
import warnings
import zipfile
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from pathseg.errors import Parameter, UsageError
from pathseg.inference.onnx_runtime import open_session
from pathseg.inference.probing import DEFAULT_PROBE_SIDE
from pathseg.networks.torch_compat import (
    export_traced_onnx,
    is_torchscript,
    load_torchscript,
    trace_and_freeze,
)
from pathseg.utils.process_state import record_torch_state

_INPUT_NAME = "image"
_TOLERANCE = 1e-3  # of the scores' range
_AXIS_INCREMENTS = (1, 0, 32, 32)  # by which each dynamic axis is enlarged, to test the graph
_MAX_QUOTED_CHARACTERS = 300


def convert_to_onnx(source: Path, *, size: int | None) -> bytes:
    """Return an ONNX graph with the outputs of the model in `source`.

    The batch axis is dynamic if the model allows it; so are the height and the width, unless
    `size` fixes them, in pixels.
    """
    record_torch_state(torch)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        model, fixed_lengths = _load_model(source)
        side = size or DEFAULT_PROBE_SIDE
        shape = [
            fixed_length or default_length
            for fixed_length, default_length in zip(fixed_lengths, (2, 3, side, side), strict=True)
        ]
        example = torch.rand(shape, generator=torch.Generator().manual_seed(0))
        try:
            graph = _export_most_dynamic_graph(model, example, has_fixed_size=bool(size))
        except Exception as error:  # the model's own code may raise anything
            cause = str(error).strip()[-_MAX_QUOTED_CHARACTERS:]
            raise UsageError(
                t"{source}: the model cannot be run and converted for an input of shape {shape} "
                t"({cause}). Pass its input size as {Parameter('size')}, or export it as ONNX."
            ) from error
    if graph is None:
        raise UsageError(
            f"{source}: the model's outputs change when it is converted to ONNX. Save it in eval "
            "mode."
        )
    return graph


def _export_most_dynamic_graph(
    model: nn.Module, example: Tensor, *, has_fixed_size: bool
) -> bytes | None:
    """Try ever fewer dynamic axes, and return the first graph that agrees with `model`."""
    if isinstance(model(example), dict) and is_torchscript(model):
        # ONNX has no dictionaries. Freezing inlines the model, and then optimises them away.
        model = trace_and_freeze(_FirstOutput(model), example)
    batch_axis = {0: "batch"}
    spatial_axes = {} if has_fixed_size else {2: "height", 3: "width"}
    for dynamic_axes in (batch_axis | spatial_axes, spatial_axes, batch_axis, {}):
        graph = export_traced_onnx(
            model, example, input_name=_INPUT_NAME, dynamic_axes={_INPUT_NAME: dynamic_axes}
        )
        larger_shape = list(example.shape)
        for axis in dynamic_axes:
            larger_shape[axis] += _AXIS_INCREMENTS[axis]
        if _has_same_output(model, graph, example) and _has_same_output(
            model, graph, torch.rand(larger_shape)
        ):
            return graph
    return None


def _load_model(source: Path) -> tuple[nn.Module, list[int | None]]:
    """Return the model in `source`, and the length of each input axis; None if it is dynamic."""
    logging.getLogger("torch.export").setLevel(logging.ERROR)
    try:
        with zipfile.ZipFile(source) as archive:
            member_names = {Path(name).name for name in archive.namelist()}
        if "constants.pkl" in member_names:
            return load_torchscript(source), [None] * 4
        if "data.pkl" not in member_names:
            return _load_exported_program(source)
    except Exception as error:  # torch's loaders raise many exception types
        raise UsageError(
            f"{source}: the file is not an ONNX, TorchScript or exported model with one image "
            f"input ({type(error).__name__}). Check the file, or export the model as ONNX."
        ) from error
    raise UsageError(
        f"{source}: the file was written by torch.save, and needs its author's code. With that "
        "code, save the model by torch.onnx.export or torch.export.save."
    )


def _load_exported_program(source: Path) -> tuple[nn.Module, list[int | None]]:
    """Raises `ValueError` unless the program has exactly one input, with four axes."""
    with source.open("rb") as file:
        program = torch.export.load(file)
    (input_name,) = program.graph_signature.user_inputs
    input_node = next(node for node in program.graph.nodes if node.name == input_name)
    shape = input_node.meta["val"].shape
    if len(shape) != 4:
        raise ValueError(f"expected an input with 4 axes; got {len(shape)}")
    fixed_lengths = [length if isinstance(length, int) else None for length in shape]
    return _ExportedModule(program.module()), fixed_lengths


class _ExportedModule(nn.Module):
    """Hides an exported module from `eval` and `train`, which it rejects and the exporter calls."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def train(self, mode: bool = True) -> Self:
        return self

    def forward(self, image: Tensor) -> Any:
        return self.module(image)


class _FirstOutput(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, image: Tensor) -> Tensor:
        return _get_first_tensor(self.module(image))


def _get_first_tensor(output: Any) -> Tensor:
    """Return the first tensor of nested tuples, lists and dictionaries: ONNX's first output."""
    if isinstance(output, Tensor):
        return output
    elements = output.values() if isinstance(output, dict) else output
    return _get_first_tensor(next(iter(elements)))


def _has_same_output(model: nn.Module, graph: bytes, image: Tensor) -> bool:
    try:
        expected = _get_first_tensor(model(image)).numpy()
        actual = open_session(graph).run(None, {_INPUT_NAME: image.numpy()})[0]
    except Exception:  # either may reject this shape
        return False
    tolerance = _TOLERANCE * max(1, np.abs(expected).max())
    return actual.shape == expected.shape and bool(np.abs(actual - expected).max() <= tolerance)
