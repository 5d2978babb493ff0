"""Measure the quality mask on real images: artefacts that it misses, and tissue that it loses."""

import argparse
import csv
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from measure import print_header, print_row, print_table

from pathseg.blocks.analysis_grid import AnalysisGrid
from pathseg.blocks.slide_overview import build_overview
from pathseg.preprocessing.quality_mask import TISSUE_CLASSES, QualityClass, QualityMask
from pathseg.settings.schema import DEFAULT_BLOCK_SIZE, TissueSettings
from pathseg.slides.opening import SlideSource, open_slide
from pathseg.slides.pixel_size import PixelSize
from pathseg.slides.view import SlideView
from pathseg.typing import Mask, RgbImage
from pathseg.utils.geometry import Spacing
from pathseg.utils.sampling import sample_stratified

# The stain of each set of fields, and its µm per pixel unless `index.csv` states one.
FIELD_SETS = {
    "brca-m2c": ("H&E", 0.5),
    "camelyon": ("H&E", 1.0),
    "consep": ("H&E", 0.25),
    "ebhi-seg": ("H&E", 1.4),
    "glas": ("H&E", 0.62),
    "kather2016": ("H&E", 0.773),
    "monuseg": ("H&E", 0.25),
    "nct-crc-he": ("H&E", 1.0),
    "nuinsseg": ("H&E", 0.4),
    "pannuke": ("H&E", 0.25),
    "pcam": ("H&E", 0.97),
    "puma": ("H&E", 0.402),
    "tnbc": ("H&E", 0.333),
    "wsss4luad": ("H&E", 1.0),
    "bcdata": ("Ki-67", 0.36),
    "deepliif": ("Ki-67", 0.25),
    "her2": ("HER2", 0.5),
    "nuclick_ihc": ("CD3, CD8", 0.12),
    "herlev": ("Papanicolaou", 0.201),
    "wbc": ("blood smear", 0.2),
}
TMA_MPP = 24
MIN_CORE_COVERAGE = 0.2  # many cores are torn
SECTION_MPP = 1.4


def compute_mask(source: SlideSource, mpp: float | None) -> QualityMask:
    """Return the quality mask of `source` with the default settings."""
    with open_slide(source) as slide:
        grid = AnalysisGrid(
            view=SlideView(slide, slide.box),
            scale=PixelSize(Spacing(mpp, mpp), "option") if mpp else None,
            mpp=mpp or 1,
            tissue_settings=TissueSettings(),
            block_size=DEFAULT_BLOCK_SIZE,
        )
        return build_overview(grid, None, map, user_mask=None, measures_focus=True).quality_mask


def compute_tissue(path: Path, mpp: float | None) -> Mask:
    """Return the tissue of the image at `path`, at the image's own size."""
    tissue = compute_mask(path, mpp).select_classes(*TISSUE_CLASSES).view(np.uint8)
    size = cv2.imread(str(path)).shape[1::-1]
    return cv2.resize(tissue, size, interpolation=cv2.INTER_NEAREST_EXACT) > 0


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def measure_missed_artefacts(directory: Path, *, uses_mpp: bool) -> float:
    """Return the fraction of the labelled artefact pixels of `overviews` that are tissue."""
    missed_count = artefact_count = 0
    for row in read_rows(directory / "index.csv"):
        is_artefact = cv2.imread(str(directory / row["mask"]), cv2.IMREAD_GRAYSCALE) > 0
        tissue = compute_tissue(directory / row["image"], float(row["mpp"]) if uses_mpp else None)
        missed_count += np.count_nonzero(tissue & is_artefact)
        artefact_count += np.count_nonzero(is_artefact)
    return missed_count / artefact_count


def measure_found_cores(directory: Path) -> float:
    """Return the fraction of the cores of `tma` in which the mask has tissue."""
    is_found = []
    for row in read_rows(directory / "index.csv"):
        tissue = compute_tissue(directory / row["image"], TMA_MPP)
        rows, columns = np.ogrid[: tissue.shape[0], : tissue.shape[1]]
        for core in read_rows(directory / row["mask"]):
            squared_distances = (columns - float(core["x"])) ** 2 + (rows - float(core["y"])) ** 2
            is_inside = squared_distances < float(row["core_radius_px"]) ** 2
            is_found.append(tissue[is_inside].mean() >= MIN_CORE_COVERAGE)
    return float(np.mean(is_found))


def draw_sections(field: RgbImage) -> dict[str, RgbImage]:
    """Return an elliptical section of `field` on glass, as a control and with each fault."""
    height, width = 1800, 2400
    inside = cv2.ellipse(
        np.zeros((height, width), np.uint8), (650, 900), (400, 300), 0, 0, 360, 1, -1
    )
    texture = np.pad(field, [(0, height), (0, width), (0, 0)], "symmetric")[:height, :width]
    section = np.where(inside[..., None], texture, 255) / np.float32(255)
    rim = cv2.circle(np.zeros((height, width), np.float32), (1750, 900), 450, 0.6, 14)
    is_scanned = np.zeros((height, width, 1))
    is_scanned[300:, :1500] = 1
    rows, columns = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    illuminations = {
        "control": 243,
        "an air bubble": 243 * (1 - cv2.GaussianBlur(rim, (0, 0), 3)[..., None]),
        "black padding": 243 * is_scanned,
        "bluish glass": np.array([219, 222, 234]),
        "cream glass": np.array([240, 228, 205]),
        "vignetting": 243 * (1 - 0.15 * (rows**2 + columns**2))[..., None],
    }
    return {name: (section * light).astype(np.uint8) for name, light in illuminations.items()}


def measure_targets(data_directory: Path) -> Iterator[tuple[str, str, str]]:
    """Yield each quantity, its measured value and its target."""
    for uses_mpp in (True, False):
        missed = measure_missed_artefacts(data_directory / "overviews", uses_mpp=uses_mpp)
        scale = "with" if uses_mpp else "without"
        yield f"artefact pixels called tissue, {scale} a pixel size", f"{missed:.1%}", "5%"
    yield "microarray cores found", f"{measure_found_cores(data_directory / 'tma'):.1%}", "98%"

    regions = data_directory / "regions"
    for row in read_rows(regions / "index.csv"):
        mask = compute_mask(regions / row["image"], float(row["mpp"]))
        fractions = {value.key: mask.compute_fraction(value) for value in QualityClass}
        text = ", ".join(f"{key} {value:.1%}" for key, value in fractions.items() if value)
        yield Path(row["image"]).stem, text, ""

    field = cv2.imread(str(data_directory / "consep/images/test_10.jpg"))[..., ::-1]
    field = cv2.resize(
        field, None, fx=0.25 / SECTION_MPP, fy=0.25 / SECTION_MPP, interpolation=cv2.INTER_AREA
    )
    areas = {
        name: compute_mask(image, SECTION_MPP).compute_fraction(*TISSUE_CLASSES)
        for name, image in draw_sections(field).items()
    }
    control_area = areas.pop("control")
    for name, area in areas.items():
        yield f"change of area with {name}", f"{area / control_area - 1:+.1%}", "3%"


def benchmark_fields(data_directory: Path, split: str, max_count: int) -> None:
    """Print, for each set, the fractions of its fields that are kept, artefacts, and blurred."""
    print_header("set", "stain", "fields", "kept", "least kept", "artefacts", "out of focus")
    for name, (stain, mpp) in FIELD_SETS.items():
        rows = read_rows(data_directory / name / "index.csv")
        rows = [row for row in rows if row["split"] == split and row.get("label") != "glass"]
        masks = [
            compute_mask(data_directory / name / row["image"], float(row.get("mpp") or mpp))
            for row in sample_stratified(rows, max_count)
        ]
        if masks:
            kept, glass, blurred = np.transpose(
                [
                    [
                        mask.compute_fraction(*TISSUE_CLASSES),
                        mask.compute_fraction(QualityClass.GLASS),
                        mask.compute_fraction(QualityClass.OUT_OF_FOCUS),
                    ]
                    for mask in masks
                ]
            )
            values = (kept.mean(), kept.min(), abs(1 - kept - glass).mean(), blurred.mean())
            print_row(name, stain, str(len(masks)), *(f"{value:.1%}" for value in values))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory of data sets")
    parser.add_argument("--split", default="test", help="of the sets of fields")
    parser.add_argument("--count", type=int, default=60, help="most fields of each set")
    arguments = parser.parse_args()
    print_table(measure_targets(arguments.data))
    print()
    benchmark_fields(arguments.data, arguments.split, arguments.count)


if __name__ == "__main__":
    main()
