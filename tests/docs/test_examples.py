"""The manual's commands and examples, as they are printed, on small files of the names they use.

Python that needs a cluster or a DICOM slide is fenced as `py`, and is only compiled.
"""

import json
import re
import shlex
import shutil
import tomllib
import warnings
from pathlib import Path

import numpy as np
import pyarrow.csv
import pytest
import shapely
import tifffile
import torch
from PIL import Image
from support.cells import draw_discs, generate_centres, render_nuclei, render_smear
from support.datasets import make_blob_image, write_blob_dataset, write_geojson
from support.slides import write_svs
from support.training import reduce_sample_sizes
from torch.jit._script import script

from pathseg.cli.main import main
from pathseg.cli.parser import parse_arguments
from pathseg.inference.bundle import load_bundle
from pathseg.settings.loading import load_settings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
QUICK_TRAINING = {"PRETRAINED": "false", "STEPS": 2, "CROP_SIZE": 64, "BATCH_SIZE": 4}
QUICK_TRAINING |= {"COARSEST_STRIDE": 8, "CRF_LAYERS": "none"}
pytestmark = [pytest.mark.slow, pytest.mark.needs_torch]
MARKS = {"pydensecrf": pytest.mark.pydensecrf}


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def find_commands(page):
    lines = (
        "".join(find_code_blocks(page, "sh")).replace("\\\n", "").replace("&&", "\n").splitlines()
    )
    return [shlex.split(line, comments=True) for line in lines if line.strip()]


def write_study_files(directory):
    """Write the slide lists of the studies, and a microarray of 2 x 3 cores with its map."""
    for name, slide in {"cohort": "a.svs", "ki67": "ki67.svs", "cd8": "ki67.svs"}.items():
        (directory / f"{name}.csv").write_text(f"path,patient\n{slide},P-001\n")
    y, x = np.ogrid[:400, :600]
    radii = np.hypot(x % 200 - 100, y % 200 - 100)
    centres = generate_centres(radii.shape, gap=18)
    ids = draw_discs(radii.shape, centres, 4) * (radii < 66)
    pixels = render_nuclei(ids, dab=np.zeros(len(centres)), around=0.5)
    pixels[radii < 72] = pixels[radii < 72] * (0.85, 0.8, 0.8)
    write_svs(directory / "tma.svs", pixels, mpp=0.7)
    (directory / "core-map.csv").write_text("P-001,P-001,P-002\nP-002,P-003,P-003\n")


def write_networks(directory):
    layer = torch.nn.Conv2d(3, 2, 8, stride=8).eval()
    torch.nn.init.constant_(layer.weight[0], 0.01)
    torch.nn.init.constant_(layer.weight[1], -0.01)
    sides = {"x": {2: "height", 3: "width"}}
    example = (torch.rand(1, 3, 64, 64),)
    options = {"input_names": ["x"], "dynamo": False}
    torch.onnx.export(layer, example, directory / "unet.onnx", dynamic_axes=sides, **options)
    classifier = torch.nn.Sequential(layer, torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    script(classifier).save(directory / "classifier.pt")
    (wsinfer := directory / "breast-tumor-resnet34").mkdir()
    shutil.copy(directory / "classifier.pt", wsinfer / "torchscript_model.pt")
    config = {"class_names": ["other", "tumour"], "patch_size_pixels": 64, "spacing_um_px": 0.5}
    (wsinfer / "config.json").write_text(json.dumps(config | {"transform": [{"name": "ToTensor"}]}))


def write_images(directory):
    pixels, mask = make_blob_image(0, (320, 384))
    for name in ("slides", "data", "fields", "marked", "smears"):
        (directory / name).mkdir()
    for name in ("slides/a.svs", "a.svs", "slide.svs"):
        write_svs(directory / name, pixels, mpp=0.5)
    boxes = [shapely.box(0, 0, 150, 320), shapely.box(200, 0, 384, 320)]
    write_geojson(directory / "slides/a.geojson", *zip(("Tumor", "DCIS"), boxes, strict=True))
    write_geojson(directory / "tumour.geojson", ("Tumor", boxes[0]))
    write_blob_dataset(directory / "data")
    np.save(directory / "probabilities.npy", probabilities := 0.1 + 0.8 * mask[::4, ::4])
    tifffile.imwrite(directory / "unet.tiff", probabilities.astype(np.float32))
    tifffile.imwrite(
        directory / "cube.ome.tiff", np.moveaxis(np.tile(pixels, 2), 2, 0).astype("u2")
    )
    colours = np.array([(255, 0, 0), (0, 255, 0)], np.uint8)
    centres = generate_centres((320, 384))
    ids = draw_discs((320, 384), centres)
    for name, image in {
        **dict.fromkeys(["field.png", "b.png", "fields/a.png"], pixels),
        **dict.fromkeys(["ilastik.png", "mask.png"], mask),
        "fields/a_mask.png": colours[mask],
        "smears/blood.png": render_smear()[0],
        "marked/a_mask.png": ids,
    }.items():
        Image.fromarray(image).save(directory / name)
    write_svs(directory / "marked/a.svs", render_nuclei(ids), mpp=0.5)
    write_svs(
        directory / "ki67.svs", render_nuclei(ids, dab=np.linspace(0, 1, len(centres))), mpp=0.5
    )
    for name, copy in {"slides": ["annotated", "new-slides"], "marked": ["marked-test"]}.items():
        for copy_name in copy:
            shutil.copytree(directory / name, directory / copy_name)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("manual")
    write_images(directory)
    write_study_files(directory)
    with warnings.catch_warnings(action="ignore"):  # torch deprecates formats that users bring
        write_networks(directory)
    return directory


def has_examples(page):
    has_command = any(words[0] == "pathseg" for words in find_commands(page))
    return has_command or bool(find_code_blocks(page, "python"))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=MARKS.get(page.stem, ()))
        for page in filter(has_examples, PAGES)
    ],
)
def test_commands_and_examples_write_their_outputs(page, files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "here"))
    reduce_sample_sizes(monkeypatch)
    for name, value in QUICK_TRAINING.items():
        monkeypatch.setenv(f"PATHSEG_TRAIN__{name}", str(value))
    for program, *words in find_commands(page):
        if program == "export":
            for pair in words:
                monkeypatch.setenv(*pair.split("="))
        elif program == "cp":
            shutil.copytree(next(Path(words[1]).parent.iterdir()), words[2])
        elif program == "pathseg" and words[0] == "view":  # the viewer's own tests open a window
            assert parse_arguments(words).source
        elif program == "pathseg":
            options = parse_arguments(words)
            prepare_assumed_files(options)
            assert main(words) == 0, words
            assert_outputs_exist(options)
    if page.stem == "studies":
        assert_endpoints_exist(page)
    shutil.rmtree("out", ignore_errors=True)
    names = {"rgb": make_blob_image(0)[0], "probabilities": np.load("probabilities.npy")}
    for example in find_code_blocks(page, "python"):
        exec(shorten_training(example), names)


def test_examples_that_cannot_run_here_are_valid():
    toml_examples = [text for page in PAGES for text in find_code_blocks(page, "toml")]
    assert toml_examples
    for text in toml_examples:
        assert load_settings(**tomllib.loads(text)) != load_settings(), text
    for page in PAGES:
        for text in find_code_blocks(page, "py"):
            compile(text, page.name, "exec")


def assert_outputs_exist(options):
    """Check that a command has written a finished result or a bundle where it was told to."""
    if options.command in {"train", "import"}:
        assert load_bundle(options.out).metadata.class_names
    elif options.command in {"segment", "cells", "refine", "demo"} and not getattr(
        options, "dry_run", False
    ):
        summaries = [json.loads(path.read_text()) for path in options.out.rglob("summary.json")]
        assert "done" in {summary["status"] for summary in summaries}


def assert_endpoints_exist(page):
    """Check that each study's table by patient has the columns that the page's table names."""
    studies = re.findall(r"^\| \[.*\| `(\w+)` \| (`.*`) \|$", page.read_text(), re.MULTILINE)
    assert len(studies) == 5
    for directory, endpoints in studies:
        table = pyarrow.csv.read_csv(f"{directory}/measurements-by-patient.csv")
        assert table["patient"][0].as_py() == "P-001"
        assert table["area_mm2"][0].as_py() > 0
        assert set(re.findall(r"`(\w+)`", endpoints)) <= set(table.column_names)


def prepare_assumed_files(options):
    """A page's lines are alternatives, and may speak of a model that another page has made."""
    if options.command == "train":
        shutil.rmtree(options.out, ignore_errors=True)
    if getattr(options, "model", None) == "my-model" and not Path("my-model").exists():
        shutil.copytree(ROOT / "models" / "epithelium", "my-model")


def shorten_training(example):
    """The API reads no variables."""
    quick = {name.lower(): value for name, value in QUICK_TRAINING.items()}
    return example.replace('train={"minutes": 3}', f"train={quick}")
