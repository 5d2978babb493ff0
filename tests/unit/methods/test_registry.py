"""Every setting is either accepted or rejected, by name, by each method."""

import numpy as np
import pytest

from pathseg.errors import UsageError
from pathseg.methods.base import COMMON_SETTINGS
from pathseg.methods.registry import (
    create_cell_method,
    create_maps_method,
    create_network_method,
    create_tissue_method,
    is_cell_task,
)
from pathseg.settings.loading import load_settings
from pathseg.settings.schema import Settings

# A valid value, other than the default, of every setting but `model`.
CHANGED_VALUES = {
    "refine": "dense",
    "solver": "icm",
    "classes": 3,
    "analysis_mpp": 2.0,
    "export": "png",
    "mpp": 0.5,
    "roi": "0,0,10,10",
    "core_diameter_um": 600,
    "core_map": "map.csv",
    "overwrite": True,
    "discard_edits": True,
    "workers": 1,
    "device": "cpu",
    "scheduler": "scheduler-address",  # creating a method connects to nothing
    "decode_timeout": 5,
    "settle_time": 5,
    "precision": "float32",
    "block_size": 256,
    "tissue": {"drop_ink": False},
    "grid": {"iterations": 3},
    "dense": {"iterations": 3},
    "hmrf": {"seed": 1},
    "maps": {"confidence": 0.9},
    "stain": "ihc",
    "cells": {"threshold": 0.4},
    "ihc": {"hot_spots": 1},
    "dicom": {"codes": {"tumour": {"scheme": "SCT", "value": "108369006", "meaning": "Neoplasm"}}},
    "labels": {"instances": True},
    "datasets": {"glands": {"weight": 2}},
    "outliers": {"lung": {"weight": 2}},
    "measurement": {"margin_um": 250},
    "train": {"seed": 1},
}


def create_refine_method(settings):
    return create_maps_method([np.zeros((4, 4))], settings)


# For each method: its factory, the settings that select it, and those that it rejects.
# `ihc` is rejected for cells only because it needs `stain="ihc"` as well.
METHODS = {
    "network": (create_tissue_method, {}, "classes analysis_mpp hmrf maps stain cells ihc"),
    "evaluated-network": (create_network_method, {}, "classes analysis_mpp hmrf maps"),
    "hmrf": (
        create_tissue_method,
        {"model": "hmrf"},
        "refine grid dense precision maps stain cells ihc",
    ),
    "fuzzy-hmrf": (
        create_tissue_method,
        {"config": "fuzzy-mrf"},
        "refine solver grid dense precision maps stain cells ihc",
    ),
    "cytology": (
        create_tissue_method,
        {"model": "cytology"},
        "refine solver classes grid dense hmrf maps stain cells ihc",
    ),
    "refine": (create_refine_method, {}, "solver classes grid hmrf precision"),
    "network-cells": (
        create_cell_method,
        {},
        "refine solver classes analysis_mpp grid dense hmrf maps ihc",
    ),
    "hmrf-cells": (
        create_cell_method,
        {"model": "hmrf"},
        "refine solver classes grid dense hmrf maps ihc",
    ),
    "cytology-cells": (
        create_cell_method,
        {"model": "cytology"},
        "refine solver classes grid dense hmrf maps ihc",
    ),
}


def test_every_setting_has_a_test_value():
    assert {"model", *CHANGED_VALUES} == set(Settings.model_fields)
    assert set(Settings.model_fields) >= COMMON_SETTINGS


@pytest.mark.parametrize("method_name", METHODS)
def test_method_rejects_exactly_the_settings_that_it_does_not_use(method_name):
    create_method, base_settings, expected_names = METHODS[method_name]
    rejected_names = set()
    for name, value in CHANGED_VALUES.items():
        settings = load_settings(**base_settings, **{name: value})
        try:
            create_method(settings)
        except UsageError as error:
            assert error.parameter.partition(".")[0] == name
            rejected_names.add(name)
    assert rejected_names == {*expected_names.split(), "core_diameter_um", "core_map"}


@pytest.mark.parametrize(
    ("create_method", "settings", "parameter"),
    [
        (create_refine_method, {"model": "vessels"}, "model"),
        (create_network_method, {"model": "hmrf"}, "model"),
        (create_network_method, {"model": "cytology"}, "model"),
        (create_cell_method, {"model": "epithelium"}, "model"),
        (create_tissue_method, {"model": "nuclei"}, "model"),
        (create_tissue_method, {"model": "hmrf", "device": "cuda"}, "device"),
        (create_cell_method, {"model": "cytology", "device": "cuda"}, "device"),
        (create_tissue_method, {"config": "fuzzy-mrf", "hmrf": {"field": "hidden"}}, "hmrf.field"),
        (
            create_tissue_method,
            {"config": "hidden-fields", "hmrf": {"contrast": True}},
            "hmrf.contrast",
        ),
    ],
)
def test_unsuitable_combination_is_named(create_method, settings, parameter):
    with pytest.raises(UsageError) as error:
        create_method(load_settings(**settings))
    assert error.value.parameter == parameter


def test_hidden_mrf_accepts_an_empty_list_of_stages():
    assert create_tissue_method(load_settings(model="hmrf", refine="none")).settings.refine == []


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"model": "nuclei"}, True),
        ({"model": "epithelium"}, False),
        ({"model": "hmrf"}, False),
        ({"model": "hmrf", "labels": {"cells": True}}, True),
    ],
)
def test_cell_task_follows_the_model_or_the_label_setting(settings, expected):
    assert is_cell_task(load_settings(**settings)) is expected
