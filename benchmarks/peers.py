"""Measure pathseg's time, memory and labels against other tools, each in its own environment.

The tasks are a whole slide, a dense CRF and a graph cut. It prints a table and writes a plot.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import matplotlib.pyplot as plt
import numpy as np
import peer_calls
import torch
import zarr
from measure import PATHSEG, measure_command, print_header, print_row, time_warm_calls
from problems import build_mosaic, generate_noisy_scores
from torch.jit._trace import trace

import pathseg
from pathseg.fields import dense_crf, energy, grid_field, solve_grid
from pathseg.inference.bundle import Bundle, load_bundle
from pathseg.networks.architectures import build_network, normalise_pixels
from pathseg.networks.weights import load_weights, read_design

SCRIPT_DIRECTORY = Path(__file__).parent
OPENSLIDE_PACKAGES = ["openslide-python", "openslide-bin", "opencv-python-headless"]
BUILD_PACKAGES = ["cython", "setuptools"]  # pydensecrf needs newer versions than those it pins
ENVIRONMENTS = {
    "tiatoolbox": ["tiatoolbox==2.1.3", "onnxruntime"],
    "reference": ["torch", "timm", *OPENSLIDE_PACKAGES, *BUILD_PACKAGES],
    "pydensecrf": ["numpy", *BUILD_PACKAGES],
    "pymaxflow": ["pymaxflow"],
}


class Cost(NamedTuple):
    seconds: float
    peak_gb: float | None = None  # measured for commands only


class Comparison(NamedTuple):
    task: str
    peer: str
    peer_cost: Cost
    cost: Cost
    agreement: str

    @property
    def speedup(self) -> float:
        return self.peer_cost.seconds / self.cost.seconds


def ensure_environment(parent_directory: Path, name: str) -> Path:
    """Install the virtual environment `name` unless it exists, and return its interpreter."""
    directory = parent_directory / name
    interpreter = directory / "bin" / "python"
    marker_path = directory / "installed"
    if not marker_path.exists():
        subprocess.run([sys.executable, "-m", "venv", directory], check=True)
        install_command = [interpreter, "-m", "pip", "install", "-q"]
        subprocess.run([*install_command, *ENVIRONMENTS[name]], check=True)
        if "cython" in ENVIRONMENTS[name]:
            subprocess.run([*install_command, "--no-build-isolation", "pydensecrf2"], check=True)
        marker_path.touch()
    return interpreter


class ScoreNetwork(torch.nn.Module):
    """A bundle's network with class scores as its only output, so tracing omits the CRF heads."""

    def __init__(self, bundle: Bundle) -> None:
        super().__init__()
        self.network = build_network(read_design(bundle), class_count=2)
        load_weights(self.network, bundle, bundle.metadata.class_names)

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        return self.network(normalise_pixels(batch))["scores"].permute(0, 2, 3, 1)


def compare_on_slide(
    slide_path: Path, interpreters: Mapping[str, Path], scratch_directory: Path
) -> Iterator[Comparison]:
    bundle = load_bundle("epithelium")
    onnx_path = bundle.directory / "int8.onnx"
    torchscript_path = scratch_directory / "network.pt"
    example_batch = torch.zeros(1, 256, 256, 3, dtype=torch.uint8)
    trace(ScoreNetwork(bundle).eval(), example_batch).save(torchscript_path)
    measure_command(PATHSEG, "demo", "-o", scratch_directory / "demo")  # compiles the kernels
    command = (PATHSEG, "segment", slide_path, "-o", scratch_directory, "--overwrite")

    def measure_model(model: str) -> Cost:
        median_run = sorted(measure_command(*command, "--model", model) for _ in range(3))[1]
        return Cost(median_run.seconds, median_run.peak_gb)

    tissue_cost = measure_model("tissue")
    cost = measure_model("epithelium")
    labels = np.asarray(pathseg.open_result(scratch_directory / slide_path.stem).labels[::4, ::4])
    is_tissue = labels > 0

    variants = [
        ("torch", torchscript_path, "2048"),
        ("our int8 graph", onnx_path, "2048"),
        ("int8, small patches", onnx_path, "1024"),
    ]
    peer_command = (interpreters["tiatoolbox"], SCRIPT_DIRECTORY / "tiatoolbox_peer.py", slide_path)
    for index, (title, network_path, output_side) in enumerate(variants):
        output_directory = scratch_directory / str(index)
        run = measure_command(*peer_command, network_path, output_directory, "--kept", output_side)
        predictions = zarr.open(output_directory / f"{slide_path.stem}.zarr")["predictions"]
        peer_labels = 1 + cv2.resize(
            predictions[::4, ::4], labels.shape[::-1], interpolation=cv2.INTER_NEAREST
        )
        agreement = f"{np.mean(peer_labels[is_tissue] == labels[is_tissue]):.1%} equal labels"
        peer_cost = Cost(run.seconds, run.peak_gb)
        yield Comparison("whole slide", f"TIAToolbox, {title}", peer_cost, cost, agreement)

    reference_command = (interpreters["reference"], SCRIPT_DIRECTORY / "reference_stack.py")
    run = measure_command(*reference_command, slide_path, scratch_directory / "reference.npy")
    reference_cost = Cost(run.seconds, run.peak_gb)
    yield Comparison("whole slide", "reference stack", reference_cost, cost, "")
    yield Comparison("whole slide, tissue", "reference stack", reference_cost, tissue_cost, "")


def compare_on_arrays(
    data_directory: Path, interpreters: Mapping[str, Path], scratch_directory: Path
) -> Iterator[Comparison]:
    def run_peer(environment: str, name: str, *arrays: np.ndarray | int) -> tuple[np.ndarray, Cost]:
        input_path = scratch_directory / "input.npz"
        output_path = scratch_directory / "labels.npy"
        np.savez(input_path, *arrays)
        interpreter = interpreters[environment]
        run = measure_command(interpreter, peer_calls.__file__, name, input_path, output_path)
        return np.load(output_path), Cost(float(run.output))

    rgb = build_mosaic(data_directory, 1024)
    for class_count in (2, 5):
        scores = generate_noisy_scores(rgb, class_count)
        peer_labels, peer_cost = run_peer("pydensecrf", "dense", scores, rgb)
        probabilities, seconds = time_warm_calls(
            partial(dense_crf, scores, rgb, **peer_calls.CRF_PARAMETERS)
        )
        agreement = f"{np.mean(probabilities.argmax(axis=2) == peer_labels):.2%} equal labels"
        task = f"dense CRF, {class_count} classes"
        yield Comparison(task, "pydensecrf", peer_cost, Cost(seconds), agreement)
    for class_count in (2, 5):
        unary_costs = -np.log(generate_noisy_scores(rgb, class_count), dtype=float)
        peer_labels, peer_cost = run_peer("pymaxflow", "cut", unary_costs, 1)
        labels, seconds = time_warm_calls(partial(solve_grid, unary_costs, weight=1))
        field = grid_field(unary_costs, weight=1)
        agreement = f"{energy(field, labels) / energy(field, peer_labels):.6f} of its energy"
        task = f"graph cut, {class_count} classes"
        yield Comparison(task, "PyMaxflow", peer_cost, Cost(seconds), agreement)


def format_cost(cost: Cost) -> str:
    if cost.peak_gb:
        return f"{cost.seconds:.3g} s, {cost.peak_gb:.2f} GB"
    return f"{cost.seconds:.3g} s"


def print_comparison(comparison: Comparison) -> None:
    task, peer, peer_cost, cost, agreement = comparison
    ratio = f"{comparison.speedup:.1f}×"
    if cost.peak_gb and peer_cost.peak_gb:
        ratio += f"; {cost.peak_gb / peer_cost.peak_gb:.2f} of the memory"
    print_row(task, peer, format_cost(peer_cost), format_cost(cost), ratio, agreement)


def plot_speedups(comparisons: Sequence[Comparison], output_path: Path) -> None:
    figure, axes = plt.subplots(figsize=(7.5, 3), layout="constrained")
    titles = [f"{comparison.task}: {comparison.peer}" for comparison in comparisons]
    speedups = [comparison.speedup for comparison in comparisons]
    bars = axes.barh(titles, speedups, color="#4a90d9")
    axes.bar_label(bars, [f"{speedup:.1f}×" for speedup in speedups], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="the peer's time, as a multiple of pathseg's")
    axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    figure.savefig(output_path, dpi=110, metadata={"Software": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory that contains glas/")
    parser.add_argument("slide", type=Path, help="an 80,000 x 60,000 px slide")
    parser.add_argument(
        "--environments",
        type=Path,
        default=Path(".venv-peers"),
        help="directory for 13 GB of peers",
    )
    parser.add_argument("--plot", type=Path, default=SCRIPT_DIRECTORY.parent / "docs" / "peers.png")
    arguments = parser.parse_args()
    interpreters = {name: ensure_environment(arguments.environments, name) for name in ENVIRONMENTS}
    comparisons = []
    print_header("task", "peer", "its time", "pathseg", "ratio", "agreement")
    with tempfile.TemporaryDirectory() as scratch_directory:
        for comparison in itertools.chain(
            compare_on_slide(arguments.slide, interpreters, Path(scratch_directory)),
            compare_on_arrays(arguments.data, interpreters, Path(scratch_directory)),
        ):
            comparisons.append(comparison)
            print_comparison(comparison)
    plot_speedups(comparisons, arguments.plot)


if __name__ == "__main__":
    main()
