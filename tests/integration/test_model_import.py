"""A network that was trained elsewhere gives its own outputs after import, or is rejected."""

import csv
import json

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from support.datasets import make_blob_image
from support.networks import build_darkness_network, export_onnx, predict_darkness
from support.slides import make_tissue_texture
from torch import nn
from torch.jit._script import script
from torch.jit._trace import trace
from torchvision import transforms

import pathseg
from pathseg.cli.main import main
from pathseg.inference.bundle import load_bundle

pytestmark = [
    pytest.mark.needs_torch,
    # The tests write their input files with TorchScript, which torch deprecates.
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
]

IMAGE = make_blob_image(0, (200, 330))[0]
NETWORK_ONLY = {"refine": "none", "tissue": {"detect": False}}
WSINFER_TRANSFORMS = {
    "Resize": {"size": 56},
    "ToTensor": None,
    "Normalize": {"mean": [0.1, 0.1, 0.1], "std": [0.9, 0.9, 0.9]},
}


class Permute(nn.Module):
    def __init__(self, *axes):
        super().__init__()
        self.axes = axes

    def forward(self, values):
        return values.permute(self.axes)


class DictionaryOutput(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = build_darkness_network()

    def forward(self, image):
        return {"out": self.layer(image), "aux": image}


def write_any_size(path):
    onnx.save(export_onnx(build_darkness_network(), (1, 3, 64, 64), [0, 2, 3]), path)


def write_external_weights(path):
    model = export_onnx(build_darkness_network(), (1, 3, 64, 64), [2, 3])
    onnx.save(model, path, save_as_external_data=True, location="x.data", size_threshold=0)


def write_fixed_shape(path):
    onnx.save(export_onnx(build_darkness_network(), (3, 3, 96, 96)), path)


def write_unpadded(path):
    network = nn.Sequential(build_darkness_network(), nn.ZeroPad2d(-32))
    onnx.save(export_onnx(network, (1, 3, 128, 128)), path)


def write_sigmoid(path):
    network = nn.Sequential(build_darkness_network(1), nn.Sigmoid())
    onnx.save(export_onnx(network, (1, 3, 64, 64), [2, 3]), path)


def write_channels_last(path):
    layers = [Permute(0, 3, 1, 2), build_darkness_network(), nn.Softmax(1), Permute(0, 2, 3, 1)]
    onnx.save(export_onnx(nn.Sequential(*layers), (1, 128, 128, 3)), path)


def write_torchscript(path):
    script(build_darkness_network()).save(path)


def write_dictionary_output(path):
    trace(DictionaryOutput().eval(), torch.rand(1, 3, 64, 64), strict=False).save(path)


def write_exported_program(path):
    program = torch.export.export(build_darkness_network(), (torch.rand(1, 3, 128, 128),))
    torch.export.save(program, path)


def write_pickle(path):
    torch.save(build_darkness_network(), path)


def write_invalid_file(path):
    path.write_text("not a model")


def measure_agreement(model, output_directory):
    """Return the fraction of labels that equal the darkness network's, and the result."""
    result = pathseg.segment(IMAGE, output_directory, model=model, mpp=1, **NETWORK_ONLY)
    return np.mean(result.labels[:] == predict_darkness(IMAGE) + 1), result


@pytest.mark.parametrize(
    ("write_source", "suffix"),
    [
        (write_any_size, ".onnx"),
        (write_external_weights, ".onnx"),
        (write_fixed_shape, ".onnx"),
        (write_unpadded, ".onnx"),
        (write_sigmoid, ".onnx"),
        (write_channels_last, ".onnx"),
        (write_torchscript, ".pt"),
        (write_dictionary_output, ".pt"),
        (write_exported_program, ".pt2"),
    ],
)
def test_imported_segmenter_gives_the_labels_of_its_source(tmp_path, write_source, suffix):
    source = tmp_path / "source" / f"network{suffix}"
    source.parent.mkdir()
    write_source(source)
    model = pathseg.import_model(source, tmp_path / "model", mpp=1, normalise="unit")
    source.parent.rename(tmp_path / "moved")
    agreement, result = measure_agreement(model, tmp_path / "out")
    assert agreement > 0.9995
    assert not result.summary["trust"]["calibrated"]


def test_coarse_scores_are_upsampled_without_a_shift(tmp_path):
    network = nn.Sequential(build_darkness_network(), nn.AvgPool2d(4))
    onnx.save(export_onnx(network, (1, 3, 128, 128)), tmp_path / "a.onnx")
    model = pathseg.import_model(tmp_path / "a.onnx", tmp_path / "model", mpp=1, normalise="unit")
    assert load_bundle(model).metadata.foreign.margin == 0
    agreement, _ = measure_agreement(model, tmp_path / "out")
    assert agreement > 0.9


@pytest.mark.parametrize(
    ("options", "expected_flag"),
    [
        ("--mpp 1", "--normalise"),
        ("--normalise unit", "--mpp"),
        ("--mpp 1 --normalise unit --class-names a,b,c", "--class-names"),
    ],
)
def test_missing_or_inconsistent_option_is_named(tmp_path, capsys, options, expected_flag):
    write_any_size(tmp_path / "a.onnx")
    command = ["import", str(tmp_path / "a.onnx"), "-o", str(tmp_path / "model")]
    assert main([*command, *options.split()]) == 2
    assert expected_flag in capsys.readouterr().err
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("write_source", "file_name", "expected_term"),
    [
        (write_invalid_file, "invalid.onnx", "ONNX Runtime"),
        (write_invalid_file, "invalid.pt", "TorchScript"),
        (write_pickle, "pickled.pt", r"torch\.save"),
    ],
)
def test_unsupported_file_is_rejected(tmp_path, write_source, file_name, expected_term):
    write_source(tmp_path / file_name)
    with pytest.raises(pathseg.UsageError, match=f"{file_name}: .*{expected_term}"):
        pathseg.import_model(tmp_path / file_name, tmp_path / "model", mpp=1, normalise="unit")
    assert not (tmp_path / "model").exists()


@pytest.fixture(scope="module")
def wsinfer_import(tmp_path_factory):
    """A patch classifier, its imported bundle, and an image with one dark lesion."""
    directory = tmp_path_factory.mktemp("wsinfer")
    network = nn.Sequential(build_darkness_network(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    script(network).save(directory / "torchscript_model.pt")
    config = {
        "patch_size_pixels": 80,
        "spacing_um_px": 0.5,
        "class_names": ["normal", "tumour"],
        "transform": [
            {"name": name, "arguments": arguments} for name, arguments in WSINFER_TRANSFORMS.items()
        ],
    }
    (directory / "config.json").write_text(json.dumps(config))
    pixels = make_tissue_texture(800, 960)
    lesion = pixels[160:560, 240:720]
    lesion[:] = lesion * (0.45, 0.2, 0.6)  # a neutral darkening would be black pen
    return network, pathseg.import_model(directory, directory / "model"), pixels


def test_wsinfer_model_gives_the_probabilities_of_its_source(wsinfer_import, tmp_path):
    network, model, pixels = wsinfer_import
    result = pathseg.segment(pixels, tmp_path, model=model, mpp=0.5, **NETWORK_ONLY)
    rows = list(csv.DictReader((result.folder / "patches.csv").read_text().splitlines()))
    preprocess = transforms.Compose(
        [
            getattr(transforms, name)(**arguments or {})
            for name, arguments in WSINFER_TRANSFORMS.items()
        ]
    )
    assert len(rows) == 10 * 12
    for row in rows:
        x = int(row["x"])
        y = int(row["y"])
        patch = preprocess(Image.fromarray(pixels[y : y + 80, x : x + 80]))
        expected = network(patch[None]).softmax(1)[0, 1].item()
        assert float(row["prob_tumour"]) == pytest.approx(expected, abs=0.02)


def test_wsinfer_model_locates_a_lesion(wsinfer_import, tmp_path):
    _, model, pixels = wsinfer_import
    result = pathseg.segment(pixels, tmp_path, model=model, mpp=0.5)
    (lesion,) = (region.geometry for region in result.regions if region.name == "tumour")
    assert lesion.bounds == pytest.approx((240, 160, 720, 560), abs=25)
    heat_map = np.asarray(Image.open(result.folder / "heatmap.png"))[..., 1]
    assert heat_map[140, 190] > heat_map[300, 20] + 60
