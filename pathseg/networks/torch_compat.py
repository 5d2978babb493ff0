"""Every use of a private or deprecated torch API. A contract test covers each function."""

import io
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

# torch has made TorchScript private, but WSInfer's models are published in no other format.
from torch.jit._freeze import freeze
from torch.jit._serialization import load
from torch.jit._trace import trace

_ONNX_OPSET = 17


def load_torchscript(path: Path) -> nn.Module:
    """Load the TorchScript file at `path` on the CPU, in evaluation mode. This runs its code."""
    with warnings.catch_warnings(action="ignore"):
        return load(path, map_location="cpu").eval()


def is_torchscript(module: nn.Module) -> bool:
    """Return whether `module` was scripted or traced."""
    return isinstance(module, torch.jit.ScriptModule)


def trace_and_freeze(module: nn.Module, example: Tensor) -> nn.Module:
    """Trace `module` on the input `example`, and inline its submodules and weights."""
    with warnings.catch_warnings(action="ignore"):
        return freeze(trace(module.eval(), example))


def export_traced_onnx(
    module: nn.Module,
    example: Tensor,
    *,
    input_name: str,
    output_names: Sequence[str] | None = None,
    dynamic_axes: Mapping[str, Mapping[int, str]],
) -> bytes:
    """Serialise `module` as ONNX, by tracing it on its single input, `example`.

    `dynamic_axes` names, for each input or output, the axes whose length may vary. The deprecated
    tracing exporter is ten times faster than its successor, and writes no source paths into the
    file. `pathseg.networks.node_names` depends on how it names nodes.
    """
    stream: Any = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            (example,),
            stream,
            input_names=[input_name],
            output_names=output_names,
            dynamic_axes=dynamic_axes,
            opset_version=_ONNX_OPSET,
            dynamo=False,
        )
    return stream.getvalue()


def has_native_bfloat16() -> bool:
    """Return whether the CPU has bfloat16 instructions, and so does not emulate them."""
    return torch.cpu._is_avx512_bf16_supported()


def set_module_class(module: nn.Module, subclass: type[nn.Module]) -> None:
    """Give `module` the methods of `subclass`, keeping its parameters and its name."""
    module.__class__ = subclass


@contextmanager
def preserve_denormal_mode() -> Iterator[None]:
    """Undo `torch.set_flush_denormal` in this thread on exit. torch has no getter for the mode."""
    was_flushing = sys.float_info.min / 2 == 0
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)
