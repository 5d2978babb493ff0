import json
import uuid

import numpy as np

from pathseg.inference.classes import build_classes
from pathseg.results.vector.cell_geojson import encode_cell_features


def test_features_hold_ids_classes_and_finite_measurements():
    triangle = np.array([[0, 5], [2_000_005, 0], [10, 10]], np.int32)
    names = ["tumour", 'µ "cell"\\']
    text = encode_cell_features(
        ids=np.array([7, 30_000_000]),
        measurements={"angle": np.array([-0.25, np.nan]), "área": np.array([0, 1234.5])},
        measurement_decimals=2,
        nucleus_outlines=np.array([triangle, triangle]),
        cell_outlines=None,
        outline_decimals=1,
        classes=build_classes(names),
        class_indices=np.array([1, 0]),
    )
    features = json.loads(b"[" + text[1:].tobytes() + b"]")
    properties = [feature["properties"] for feature in features]
    assert [entry["measurements"] for entry in properties] == [
        {"id": 7, "angle": -0.25, "área": 0},
        {"id": 30_000_000, "área": 1234.5},
    ]
    assert [entry["classification"]["name"] for entry in properties] == names[::-1]
    assert {entry["objectType"] for entry in properties} == {"detection"}
    assert len({uuid.UUID(feature["id"]) for feature in features}) == 2
    assert features[0]["geometry"]["coordinates"] == [[[0, 0.5], [200_000.5, 0], [1, 1], [0, 0.5]]]
