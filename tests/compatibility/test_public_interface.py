"""The released Python API, commands, settings and stored names, against a snapshot.

A release may add to them, so the snapshot must be a subset. To record additions, run this file.
"""

import argparse
import inspect
import json
from annotationlib import Format
from pathlib import Path

import onnx
import pytest
from safetensors import safe_open

import pathseg
from pathseg.cli.parser import build_parser
from pathseg.settings.loading import load_settings

ROOT = Path(__file__).parents[2]
SNAPSHOT_PATH = Path(__file__).with_name("public_interface.json")


def describe_parameters(function):
    """Map each parameter's name to its kind and default, and a positional one to its index too."""
    descriptions = {}
    signature = inspect.signature(function, annotation_format=Format.STRING)
    for index, parameter in enumerate(signature.parameters.values()):
        if parameter.kind is parameter.VAR_KEYWORD:
            descriptions["**"] = "any setting"
            continue
        position = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else f"position {index}"
        default = "required" if parameter.default is parameter.empty else repr(parameter.default)
        descriptions[parameter.name] = f"{position}, {default}"
    return descriptions


def describe_python_api():
    descriptions = {}
    for module in (pathseg, pathseg.cells, pathseg.fields):
        for name in module.__all__:
            value = getattr(module, name)
            parameters = describe_parameters(value) if inspect.isfunction(value) else {}
            descriptions[f"{module.__name__}.{name}"] = parameters
    return descriptions


def describe_commands():
    (subparsers,) = (
        action
        for action in build_parser()._actions
        if isinstance(action, argparse._SubParsersAction)
    )
    return {
        command: {
            flag: "required" if action.required else "optional"
            for action in parser._actions
            for flag in action.option_strings
        }
        for command, parser in subparsers.choices.items()
    }


def describe_settings():
    return load_settings().model_dump(mode="json")


def describe_shipped_tensors():
    """Map each shipped model to its ONNX inputs and outputs, and its torch modules."""
    descriptions = {}
    for directory in sorted((ROOT / "models").iterdir()):
        graph = onnx.load(directory / "float32.onnx").graph
        tensor_names = [tensor.name for tensor in (*graph.input, *graph.output)]
        with safe_open(directory / "weights.safetensors", "numpy") as weights:
            module_names = sorted({key.split(".")[0] for key in weights.keys()})  # noqa: SIM118
        descriptions[directory.name] = {"onnx": tensor_names, "torch": module_names}
    return descriptions


DESCRIBERS = {
    "python": describe_python_api,
    "commands": describe_commands,
    "settings": describe_settings,
    "tensors": describe_shipped_tensors,
}


def assert_contains(actual, expected, location):
    if not isinstance(expected, dict):
        assert actual == expected, location
        return
    for key, expected_value in expected.items():
        assert key in actual, f"{location}: {key} is missing"
        assert_contains(actual[key], expected_value, f"{location}: {key}")


@pytest.mark.parametrize("section", DESCRIBERS)
def test_released_interface_is_unchanged(section):
    expected = json.loads(SNAPSHOT_PATH.read_text())[section]
    assert_contains(DESCRIBERS[section](), expected, section)


@pytest.mark.parametrize(
    ("owner", "names"),
    [
        (pathseg.Result, "summary labels pyramid uncertainty regions cells original_labels"),
        (pathseg.Result, "file folder"),
        (pathseg.fields.Mixture, "means covariances biases coupling costs probabilities field"),
    ],
)
def test_documented_attributes_exist(owner, names):
    declared = {*dir(owner), *owner.__static_attributes__, *owner.__annotations__}
    assert set(names.split()) <= declared


if __name__ == "__main__":
    snapshot = {section: describe() for section, describe in DESCRIBERS.items()}
    SNAPSHOT_PATH.write_text(json.dumps(snapshot, indent=1, ensure_ascii=False) + "\n")
