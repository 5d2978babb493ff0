"""Settings and data sets that keep a training short."""

import numpy as np
import shapely
from PIL import Image

from support.cells import draw_discs, generate_centres, render_nuclei
from support.datasets import write_geojson

BLOB_TRAIN_SETTINGS = {
    "pretrained": False,
    "crop_size": 64,
    "batch_size": 8,
    "class_names": ["pale", "dark"],
}
CELL_IMAGE_SHAPE = (200, 240)
CELL_CLASS_NAMES = ["small", "tumour"]


def reduce_sample_sizes(monkeypatch):
    """Draw fewer crops for the learning curve, the OOD detector and the int8 calibration."""
    monkeypatch.setattr("pathseg.training.task.VALIDATION_PIXEL_COUNT", 100_000)
    monkeypatch.setattr("pathseg.training.time_budget._OOD_PATCH_COUNT_RANGE", (32, 32))
    monkeypatch.setattr("pathseg.training.ood.fitting.MAX_PATCH_COUNT", 32)
    monkeypatch.setattr("pathseg.training.time_budget._CALIBRATION_PIXEL_RANGE", (0, 100_000))


def make_cell_instances(seed):
    """Return the centres, the class indices and the instance mask of small and large discs."""
    centres = generate_centres(CELL_IMAGE_SHAPE, gap=28, seed=seed)
    class_indices = np.random.default_rng(seed).integers(2, size=len(centres))
    radii = np.array([4.5, 9])[class_indices]
    return centres, class_indices, draw_discs(CELL_IMAGE_SHAPE, centres, radii)


def write_cell_dataset(directory, label_format, splits=("train", "train", "val", "test")):
    """Label the cells with masks ("png"), points on every second one ("csv"), or "geojson"."""
    lines = ["image,mask,classes,patient,split"]
    for seed, split in enumerate(splits):
        centres, class_indices, instances = make_cell_instances(seed)
        Image.fromarray(render_nuclei(instances)).save(directory / f"{seed}.png")
        cells = list(zip(class_indices, centres, strict=True))
        mask_path = directory / f"{seed}-mask.{label_format}"
        class_mask_name = ""
        if label_format == "png":
            Image.fromarray(instances).save(mask_path)
            class_mask_name = f"{seed}-classes.png"
            class_mask = np.r_[0, class_indices + 1][instances].astype(np.uint8)
            Image.fromarray(class_mask).save(directory / class_mask_name)
        elif label_format == "csv":
            rows = [f"{x};{y};{CELL_CLASS_NAMES[index]}" for index, (x, y) in cells[::2]]
            mask_path.write_text("\n".join(["X;Y;Class", *rows]))
        else:
            outlines = [
                (CELL_CLASS_NAMES[index], shapely.Point(centre).buffer(4.9 + 4.5 * index))
                for index, centre in cells
            ]
            write_geojson(mask_path, *outlines)
        lines.append(f"{seed}.png,{mask_path.name},{class_mask_name},p{seed},{split}")
    (directory / "index.csv").write_text("\n".join(lines))
    return directory / "index.csv"
