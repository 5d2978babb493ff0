"""The contract with torch's private and deprecated APIs, which a new release may break."""

import re
import sys
from pathlib import Path

import onnx
import pytest
import torch
from torch import nn

import pathseg
from pathseg.networks import torch_compat

pytestmark = pytest.mark.needs_torch


def test_frozen_module_survives_saving_and_loading(tmp_path):
    layer = nn.Conv2d(3, 2, 1)
    image = torch.rand(1, 3, 4, 4)
    (tmp_path / "a.pt").write_bytes(torch_compat.trace_and_freeze(layer, image).save_to_buffer())
    loaded = torch_compat.load_torchscript(tmp_path / "a.pt")
    assert torch_compat.is_torchscript(loaded)
    assert not torch_compat.is_torchscript(layer)
    assert list(loaded.parameters()) == []
    torch.testing.assert_close(loaded(image), layer(image))


def test_traced_graph_names_nodes_after_their_modules():
    module = nn.Sequential()
    module.add_module("scores", nn.Conv2d(3, 2, 1))
    serialised_model = torch_compat.export_traced_onnx(
        module,
        torch.rand(1, 3, 4, 4),
        input_name="image",
        output_names=["logits"],
        dynamic_axes={"image": {2: "height"}},
    )
    graph = onnx.load_from_string(serialised_model).graph
    (node,) = graph.node
    assert (node.name, node.input[0], node.output[0]) == ("/scores/Conv", "image", "logits")
    assert graph.input[0].type.tensor_type.shape.dim[2].dim_param == "height"
    assert b".py" not in serialised_model


def test_bfloat16_support_is_a_boolean():
    assert isinstance(torch_compat.has_native_bfloat16(), bool)


def test_module_keeps_its_state_when_its_class_changes():
    class NegatedLinear(nn.Linear):
        def forward(self, values):
            return -super().forward(values)

    layer = nn.Linear(2, 2)
    expected = -layer(torch.ones(2))
    torch_compat.set_module_class(layer, NegatedLinear)
    torch.testing.assert_close(layer(torch.ones(2)), expected)
    assert list(layer.state_dict()) == ["weight", "bias"]


@pytest.mark.parametrize("initial_mode", [False, True])
def test_denormal_mode_is_restored(initial_mode):
    with torch_compat.preserve_denormal_mode():
        if not torch.set_flush_denormal(initial_mode):
            pytest.skip("the CPU cannot flush denormal numbers")
        with torch_compat.preserve_denormal_mode():
            torch.set_flush_denormal(not initial_mode)
        is_flushing = sys.float_info.min / 2 == 0
    assert is_flushing == initial_mode


def test_no_other_module_uses_private_or_deprecated_torch_apis():
    pattern = re.compile(r"\btorch(\.\w+)*\._[a-z]|\btorch\.jit\b|torch\.onnx\.export\(")
    paths = Path(pathseg.__file__).parent.rglob("*.py")
    users = [path.name for path in paths if pattern.search(path.read_text("utf-8"))]
    assert users == ["torch_compat.py"]
