"""The error, time and memory of `pathseg measure`, on results with known geometry.

    python benchmarks/endpoints.py [--out DIRECTORY]

The large result is that of a 100,000 x 200,000 px slide at 0.25 µm/px, with labels at 1 µm/px:
620 mm² of tissue, a lobed tumour of nests with an irregular front, and two million cells.
"""

import argparse
import resource
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from math import pi
from pathlib import Path

import numpy as np
import pyarrow.csv
import shapely
from measure import PATHSEG, Row, format_run, measure_command, print_table

import pathseg

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.datasets import write_geojson
from support.drawn_results import (
    STROMA,
    TUMOUR,
    add_cells,
    generate_lattice,
    index_rows,
    write_result,
)

CELL_COUNT = 2_000_000
SLIDE_CENTRE_UM = np.array([12_500, 25_000])
TISSUE_RADII_UM = np.array([11_000, 18_000])


def draw_resection(x: np.ndarray, y: np.ndarray) -> np.ndarray | int:
    """Return the labels of the large slide at a row `x` and a column `y`, in µm."""
    u, v = (
        ((values - centre) / radius).astype(np.float32)
        for values, centre, radius in zip((x, y), SLIDE_CENTRE_UM, TISSUE_RADII_UM, strict=True)
    )
    if np.abs(u).min() ** 2 + np.abs(v).min() ** 2 > 1:
        return 0
    squared_radii = u**2 + v**2
    texture = np.sin(x / 47, dtype="f4") * np.sin(y / 61, dtype="f4")
    lobes = np.sin(x / 900, dtype="f4") * np.sin(y / 1300, dtype="f4")
    is_tumour = (squared_radii + 0.2 * lobes + 0.03 * texture < 0.5) & (texture > 0.15)
    return np.where(is_tumour, np.uint8(TUMOUR), np.uint8(STROMA)) * (squared_radii < 1)


def write_large_result(directory: Path) -> None:
    """Write the large result, with its cells in the order of blocks, as `cells` stores them."""
    options = {"size": (100_000, 200_000), "mpp": (0.25, 0.25), "downsample": 4}
    write_result(directory, draw_resection, chunk_size=1280, **options)
    generator = np.random.default_rng(0)
    angles = generator.uniform(0, 2 * pi, CELL_COUNT)
    offsets = np.sqrt(generator.random((CELL_COUNT, 1))) * np.c_[np.cos(angles), np.sin(angles)]
    points = (SLIDE_CENTRE_UM + offsets * TISSUE_RADII_UM).round(2)
    points = points[np.lexsort((points[:, 1], *(points // 640).T))]
    classes = generator.integers(0, 2, CELL_COUNT)
    add_cells(directory, points, classes=classes, dab=generator.random(CELL_COUNT), marker="ki67")


def measure_errors(directory: Path) -> Iterator[Row]:
    """Compare a disc of radius 1.5 mm, on pixels of 1 x 2 µm, with its analytic measures."""

    def draw_disc(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.where(np.hypot(x - 2503, y - 2497) < 1500, TUMOUR, STROMA)

    options = {"size": (20_000, 10_000), "mpp": (0.25, 0.5), "downsample": 4, "chunk_size": 1280}
    result = write_result(directory / "disc", draw_disc, **options)
    points = generate_lattice(5000, 5000, 12.5)
    add_cells(result, points, classes=1)
    rows = index_rows(pathseg.measure(directory, objects="tumour"))
    expected_values = {
        ("slide", "tumour", "area"): pi * 2.25,
        ("slide", "all", "tumour_stroma_ratio"): 1 - pi * 2.25 / 25,
        ("tumour_bed", "all", "area"): pi * 2.25,
        ("inner_margin", "all", "area"): pi * 1.25,
        ("outer_margin", "all", "area"): pi * 1.75,
        ("inner_margin", "immune", "cell_density"): 6400,
        ("outer_margin", "all", "stromal_lymphocyte_density"): 6400,
        ("slide", "tumour", "object_mean_area"): pi * 2.25e6,
        ("slide", "tumour", "object_mean_circularity"): 1,
    }
    error = max(abs(rows[key]["value"] / value - 1) for key, value in expected_values.items())
    yield f"largest error of {len(expected_values)} measures of a disc", f"{error:.2%}", "1%"
    distances = pyarrow.csv.read_csv(result / "cell-distances.csv")["distance_um"].to_numpy()
    errors = np.abs(distances - np.hypot(*(points - (2503, 2497)).T) + 1500)
    yield "error of a distance: mean, largest", f"{errors.mean():.1f}, {errors.max():.1f} µm", ""


def time_measure(*arguments: str | Path) -> str:
    """Run `pathseg measure`; return its wall time, its peak memory and its CPU time."""
    start_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    run = measure_command(PATHSEG, "measure", *arguments)
    cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_seconds
    return f"{format_run(run)}; {cpu_seconds:.1f} CPU s"


def measure_speed(directory: Path) -> Iterator[Row]:
    """Time the large result in `directory`, which is written unless it is there."""
    if not directory.exists():
        write_large_result(directory / "slide")
    yield "two million cells, with margins", time_measure(directory), "26 s, 2 GB"
    for roi_count in (100, 1000):
        centres = np.random.default_rng(0).uniform((2e4, 5e4), (8e4, 15e4), (roi_count, 2))
        discs = shapely.buffer(shapely.points(centres), 1000)
        roi_path = write_geojson(directory / "rois.geojson", *((None, disc) for disc in discs))
        yield f"with {roi_count} ROIs", time_measure(directory, "--roi", roi_path), "linear"


def measure_scaling(directory: Path) -> Iterator[Row]:
    """Time cohorts of copies of a small result."""
    source = write_result(
        directory / "0", lambda x, _: np.where(x < 600, TUMOUR, STROMA), size=(600, 500)
    )
    add_cells(source, generate_lattice(1200, 1000, 20))
    for slide_count in (20, 200):
        for index in range(1, slide_count):
            shutil.copytree(source, directory / str(index), dirs_exist_ok=True)
        start = time.process_time()
        pathseg.measure(directory)
        yield f"{slide_count} small slides", f"{time.process_time() - start:.1f} CPU s", "linear"


def iterate_rows(directory: Path, large_directory: Path) -> Iterator[Row]:
    """Yield all rows. The first also compiles the kernels for the others."""
    yield from measure_errors(directory / "errors")
    yield from measure_speed(large_directory)
    yield from measure_scaling(directory / "cohort")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="keeps the large result, to measure it again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        print_table(iterate_rows(Path(name), options.out or Path(name, "large")))


if __name__ == "__main__":
    main()
