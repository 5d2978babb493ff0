"""An encoder from a directory computes what timm computes from the same files, or is rejected."""

import json

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from support.datasets import make_blob_image

import pathseg
from pathseg.inference.bundle import Bundle, load_bundle
from pathseg.networks.architectures import build_network, normalise_pixels
from pathseg.networks.encoders import Encoder
from pathseg.networks.weights import load_weights, read_design, save_weights
from pathseg.settings.schema import TrainSettings
from pathseg.training.initialisation import choose_design

pytestmark = pytest.mark.needs_torch

MEAN = [0.7, 0.55, 0.8]
STD = [0.2, 0.3, 0.1]
LAYER_SCALE = {"init_values": 0.5, "depth": 3}


def write_encoder(directory, architecture, arguments, prefixes=("",), **config):
    model = timm.create_model(architecture, **arguments).eval()
    tensors = {
        prefix + key: tensor.clone()
        for prefix in prefixes
        for key, tensor in model.state_dict().items()
    }
    save_file(tensors, directory / "model.safetensors")
    config = {
        "architecture": architecture,
        "model_args": arguments,
        "pretrained_cfg": {"mean": MEAN, "std": STD},
    } | config
    (directory / "config.json").write_text(json.dumps(config))
    return model


def build_from_directory(directory):
    design, weights = choose_design(None, TrainSettings(encoder=str(directory)))
    return build_network(design, class_count=2, encoder_weights=weights).eval()


@pytest.mark.parametrize(
    ("architecture", "arguments", "prefix"),
    [
        ("test_resnet", {}, "module.backbone."),
        ("test_efficientnet", {"num_classes": 0}, "encoder."),
        ("test_convnext", {"use_grn": True}, ""),
        ("test_vit", LAYER_SCALE, ""),
        ("test_vit", {"img_size": 96, "reg_tokens": 4, "num_classes": 0}, "model."),
    ],
)
def test_features_equal_those_of_timm(tmp_path, architecture, arguments, prefix):
    reference = write_encoder(tmp_path, architecture, arguments, [prefix])
    design, weights = choose_design(None, TrainSettings(encoder=str(tmp_path)))
    encoder = Encoder(design, coarsest_stride=32, weights_path=weights)
    encoder.module.eval()
    pixels = make_blob_image(0, (encoder.tile_size or 64,) * 2)[0][None]
    standardised = torch.from_numpy(((pixels / 255 - MEAN) / STD).astype(np.float32))
    expected = reference.forward_intermediates(standardised.permute(0, 3, 1, 2))[1][-1]
    actual = encoder(normalise_pixels(pixels))
    torch.testing.assert_close(actual[max(actual)], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model_args": {"depth": 3}}, r"Unexpected: blocks\.0\.ls1\.gamma"),
        ({"model_args": LAYER_SCALE | {"depth": 4}}, r"Missing: blocks\.3"),
        ({"model_args": LAYER_SCALE | {"embed_dim": 32}}, "size mismatch"),
        ({"architecture": "test_resnet", "model_args": {}}, "not those of test_resnet"),
        ({"pretrained_cfg": {"std": [0, 0, 0]}}, "encoder_std"),
        ({"prefixes": ["student.", "teacher."]}, "several encoders"),
    ],
)
def test_weights_that_do_not_match_are_rejected(tmp_path, options, cause):
    write_encoder(tmp_path, "test_vit", LAYER_SCALE, options.pop("prefixes", [""]))
    config_path = tmp_path / "config.json"
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | options))
    with pytest.raises(pathseg.UsageError, match=cause):
        build_from_directory(tmp_path)


def test_stored_weights_rebuild_the_same_network(tmp_path):
    write_encoder(tmp_path, "test_vit", LAYER_SCALE)
    network = build_from_directory(tmp_path)
    save_weights(network, tmp_path)
    bundle = Bundle(tmp_path, load_bundle("epithelium").metadata)
    rebuilt = build_network(read_design(bundle), class_count=2).eval()
    load_weights(rebuilt, bundle, bundle.metadata.class_names)
    image = normalise_pixels(make_blob_image(0, (network.tile_size,) * 2)[0][None])
    torch.testing.assert_close(rebuilt(image), network(image))


def test_design_names_the_architecture_of_a_directory(tmp_path):
    weights = timm.create_model("test_resnet").state_dict()
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "test_resnet"}))
    save_file(weights, tmp_path / "model.safetensors")
    network = build_from_directory(tmp_path)
    assert network.design.encoder == "test_resnet"
    torch.testing.assert_close(network.encoder.conv1[0].weight, weights["conv1.0.weight"])


def test_missing_directory_is_rejected(tmp_path):
    with pytest.raises(pathseg.UsageError, match="missing") as raised:
        build_from_directory(tmp_path / "missing")
    assert raised.value.parameter == "train.encoder"
