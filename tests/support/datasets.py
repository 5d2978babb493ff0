"""Small labelled data sets, written at test time."""

import json

import numpy as np
import shapely
from PIL import Image
from scipy import ndimage

from support.slides import make_tissue_texture


def make_blob_image(seed, shape=(150, 170), sigma=12, gains=(0.4, 0.4, 0.4)):
    """Return tissue with dark blobs, which a network learns in seconds, and the blobs' mask.

    `gains` multiply the blobs' channels. A large blob that is darkened neutrally is black pen.
    """
    mask = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), sigma) > 0
    pixels = make_tissue_texture(*shape) * np.where(mask[..., None], gains, 1)
    return pixels.astype(np.uint8), mask.astype(np.uint8)


def write_blob_dataset(directory, splits=("train",) * 4 + ("val", "test")):
    """Write one image, mask and patient for each of `splits`, and return the manifest's path."""
    lines = ["image,mask,patient,split"]
    for index, split in enumerate(splits):
        pixels, mask = make_blob_image(index)
        Image.fromarray(pixels).save(directory / f"{index}.png")
        Image.fromarray(mask).save(directory / f"{index}-mask.png")
        lines.append(f"{index}.png,{index}-mask.png,p{index},{split}")
    (directory / "index.csv").write_text("\n".join(lines))
    return directory / "index.csv"


def write_geojson(path, *objects):
    """Write `objects`, each a class name or None with a geometry, and return `path`."""
    features = [
        {
            "type": "Feature",
            "geometry": shapely.geometry.mapping(geometry),
            "properties": {"classification": {"name": name}} if name else {},
        }
        for name, geometry in objects
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def predict_dark_blobs(rgb):
    """Return the (H, W) logits that each pixel of `rgb` lies in a blob. It serves as a model."""
    return (75 - ndimage.uniform_filter(rgb.mean(axis=2), 5)) / 8
