"""A trained model's classes keep the colours of their annotations."""

import json
import math

import shapely
from support.datasets import write_geojson
from support.slides import write_tissue_image

from pathseg.inference.classes import build_classes
from pathseg.settings.loading import load_settings
from pathseg.training.tissue.plan import TissueTrainingPlan


def test_stated_colours_override_the_qupath_defaults(tmp_path):
    write_tissue_image(tmp_path / "a.png")
    names = ["Tumor", "Stroma", "DCIS", "Vessel"]
    boxes = [shapely.box(0, 20 * index, 100, 20 * index + 20) for index in range(4)]
    path = write_geojson(tmp_path / "a.geojson", *zip(names, boxes, strict=True))
    content = json.loads(path.read_text())
    content["features"][2]["properties"]["classification"]["color"] = [1, 2, 3]
    path.write_text(json.dumps(content))
    settings = load_settings(mpp=1, labels={"rename": "DCIS=in situ"})
    classes = {
        item.name: item for item in TissueTrainingPlan.read(tmp_path, settings).coloured_classes
    }
    assert classes["Tumor"].rgb == [200, 0, 0]
    assert classes["Stroma"].rgb == [150, 200, 150]
    assert classes["in situ"].rgb == [1, 2, 3]
    assert math.dist(classes["Vessel"].rgb, classes["Tumor"].rgb) > 60


def test_classes_with_one_stated_colour_stay_distinguishable():
    classes = build_classes(["Gland", "Tumor"], {"Gland": "#C80000", "Tumor": "#c80000"})
    assert [item.colour for item in classes] == ["#66ffe5", "#c80000"]
