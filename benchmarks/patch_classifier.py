"""Measure the time and memory of a WSInfer model on one slide, in WSInfer and in pathseg."""

import argparse
import csv
import json
import tempfile
from pathlib import Path

import timm
import torch
from measure import PATHSEG, CommandRun, measure_command, print_table
from torch.jit._script import script

MODEL_CONFIG = {
    "spec_version": "1.0",
    "architecture": "resnet18",
    "num_classes": 2,
    "class_names": ["other", "tumour"],
    "patch_size_pixels": 350,
    "spacing_um_px": 0.25,
    "transform": [
        {"name": "Resize", "arguments": {"size": 224}},
        {"name": "ToTensor"},
        {"name": "Normalize", "arguments": {"mean": [0.72, 0.57, 0.68], "std": [0.11, 0.12, 0.1]}},
    ],
}


def write_model(directory: Path) -> None:
    """Write a model in WSInfer's format. Its weights are random, which does not affect speed."""
    torch.manual_seed(0)
    directory.mkdir()
    network = timm.create_model(str(MODEL_CONFIG["architecture"]), num_classes=2).eval()
    script(network).save(directory / "torchscript_model.pt")
    (directory / "config.json").write_text(json.dumps(MODEL_CONFIG))


def run_wsinfer(executable: str, slide_path: Path, scratch_directory: Path) -> CommandRun:
    """Run the model in `scratch_directory / "model"`, with outputs in its sibling "wsinfer"."""
    slide_directory = scratch_directory / "slides"
    slide_directory.mkdir()
    (slide_directory / slide_path.name).symlink_to(slide_path.resolve())
    # WSInfer starts by fetching its model registry, unless it is offline and has a copy.
    registry_path = scratch_directory / ".wsinfer-zoo" / "wsinfer-zoo-registry.json"
    registry_path.parent.mkdir()
    registry_path.write_text('{"models": {}}')
    return measure_command(
        *("env", f"HOME={scratch_directory}", "HF_HUB_OFFLINE=1", executable, "run"),
        *("--wsi-dir", slide_directory),
        *("--results-dir", scratch_directory / "wsinfer"),
        *("--model-path", scratch_directory / "model" / "torchscript_model.pt"),
        *("--config", scratch_directory / "model" / "config.json"),
        "--speedup",
    )


def describe_run(run: CommandRun, patch_table_path: Path) -> str:
    with patch_table_path.open(newline="") as file:
        probabilities = [float(row["prob_tumour"]) for row in csv.DictReader(file)]
    return f"{run.seconds:.1f} s for {len(probabilities):,} patches, {run.peak_gb:.2f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slide", type=Path)
    parser.add_argument("wsinfer", help="the wsinfer executable, in a separate environment")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory:
        scratch_directory = Path(directory)
        model_directory = scratch_directory / "model"
        bundle_directory = scratch_directory / "bundle"
        write_model(model_directory)
        peer_run = run_wsinfer(arguments.wsinfer, arguments.slide, scratch_directory)
        import_run = measure_command(PATHSEG, "import", model_directory, "-o", bundle_directory)
        options = ["--model", bundle_directory, "-o", scratch_directory / "pathseg"]
        run = measure_command(PATHSEG, "segment", arguments.slide, *options)
        peer_table_path = next(scratch_directory.glob("wsinfer/*csv/*.csv"))
        table_path = next(scratch_directory.glob("pathseg/*/patches.csv"))
        print_table(
            [
                ("WSInfer", describe_run(peer_run, peer_table_path), ""),
                ("pathseg", describe_run(run, table_path), ""),
                ("`pathseg import`, once", f"{import_run.seconds:.1f} s", ""),
            ]
        )


if __name__ == "__main__":
    main()
