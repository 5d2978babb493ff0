"""The fields of Aperio, HALO and ASAP XML."""

import math

import numpy as np
import pytest
import shapely
from support.annotations import (
    format_asap_object,
    format_layer,
    format_region,
    list_square_corners,
    write_asap,
    write_layers,
)

from pathseg import UsageError
from pathseg.slides.annotations import AnnotationSelection, SlidePlacement, read_annotations
from pathseg.slides.roi import read_named_rois, read_roi

SQUARE = list_square_corners(0, 0, 100)
NEGATIVE = 'Type="0" NegativeROA="1"'


def format_arc(start_degrees, stop_degrees, radius=200, attributes='Type="0"'):
    angles = np.radians(np.linspace(start_degrees, stop_degrees, 60))
    points = 500 + radius * np.column_stack([np.cos(angles), np.sin(angles)])
    return format_region(points, attributes)


def format_attribute(value):
    return f'<Attributes><Attribute Name="1" Id="0" Value="{value}"/></Attributes>'


@pytest.mark.parametrize(
    ("layer_name", "text", "value", "expected"),
    [
        ("", "", "Benign", ("Benign", "Benign")),
        ("Layer 1", "", "Benign", ("Benign", "Benign")),
        ("", "DCIS", "check again", ("DCIS", "DCIS")),
        ("Tumor", "core 2", "", ("Tumor", "core 2")),
        ("", "", "0.25", ("layer 4", "")),
    ],
)
def test_aperio_names_are_parsed(tmp_path, layer_name, text, value, expected):
    region = format_region(SQUARE, f'Type="0" Text="{text}"', content=format_attribute(value))
    path = write_layers(tmp_path, format_layer([region], f'Id="4" Name="{layer_name}"'))
    (annotation,) = read_annotations(path)
    assert (annotation.class_name, annotation.object_name) == expected


def test_a_line_colour_has_red_in_its_lowest_byte(tmp_path):
    layer = format_layer([format_region(SQUARE)], 'Name="Tumor" LineColor="33023"')
    assert read_annotations(write_layers(tmp_path, layer))[0].colour == "#ff8000"


def test_strokes_are_joined_in_any_order_and_direction(tmp_path):
    strokes = [
        format_arc(100, 200),
        format_arc(0, 180, 185, NEGATIVE),
        format_arc(358, 208),
        format_arc(201, 207),  # shorter than the largest gap
        format_arc(360, 180, 185, NEGATIVE),
        format_arc(98, 0),
    ]
    outline, hole = read_annotations(write_layers(tmp_path, format_layer(strokes)))
    assert hole.is_hole
    assert outline.geometry.area == pytest.approx(math.pi * (200**2 - 185**2), rel=0.01)
    assert outline.notice == ""


def test_adjacent_polygons_without_closing_vertices_are_not_joined(tmp_path):
    regions = [format_region(list_square_corners(0, top, 100)) for top in (0, 110, 220)]
    annotations = read_annotations(write_layers(tmp_path, format_layer(regions)))
    assert [annotation.geometry.area for annotation in annotations] == [10_000] * 3


def test_open_outlines_and_rulers_are_reported(tmp_path):
    ruler = format_region([(0, 0), (9, 9)], 'Type="4"')
    path = write_layers(tmp_path, format_layer([format_arc(0, 180), ruler]))
    selection = AnnotationSelection(path, read_annotations(path))
    (half_disc,) = selection.annotations
    assert half_disc.geometry.area == pytest.approx(math.pi * 200**2 / 2, rel=1e-3)
    assert "straight line" in selection.notices[0]
    assert "skipped rulers" in selection.notices[1]


@pytest.mark.parametrize("corners", [[(100, 100), (0, 0)], SQUARE])
def test_an_ellipse_is_spanned_by_corners(tmp_path, corners):
    path = write_layers(tmp_path, format_layer([format_region(corners, 'Type="2"')]))
    assert read_roi(str(path)).area == pytest.approx(math.pi * 50**2, rel=1e-3)


def test_a_large_negative_region_cuts_a_region_that_it_overlaps(tmp_path):
    regions = [format_region(SQUARE), format_region(list_square_corners(70, -9, 500), NEGATIVE)]
    assert read_roi(str(write_layers(tmp_path, format_layer(regions)))).area == 7_000


def test_a_negative_region_applies_to_its_layer_or_else_to_all(tmp_path):
    hole = format_region(list_square_corners(10, 10, 10), NEGATIVE)
    path = write_layers(
        tmp_path,
        format_layer([format_region(SQUARE), hole], 'Name="Stroma"'),
        format_layer([format_region(SQUARE)]),
        format_layer([format_region(list_square_corners(50, 50, 20), NEGATIVE)], 'Name="Folds"'),
    )
    areas = {name: part.area for name, part in read_named_rois(str(path)).items()}
    assert areas == {"Stroma": 9_500, "Tumor": 9_600}


def test_every_region_is_cut_only_by_the_holes_that_overlap_it(tmp_path, monkeypatch):
    regions = []
    for left in range(0, 200 * 200, 200):
        regions.append(format_region(list_square_corners(left, 0, 100)))
        regions.append(format_region(list_square_corners(left + 10, 10, 10), NEGATIVE))
    operand_counts = []
    union_all = shapely.union_all

    def count_operands(geometries):
        operand_counts.append(len(geometries))
        return union_all(geometries)

    monkeypatch.setattr(shapely, "union_all", count_operands)
    annotations = read_annotations(write_layers(tmp_path, format_layer(regions)))
    assert [annotation.geometry.area for annotation in annotations[:200]] == [9_900] * 200
    assert sum(operand_counts) == 200


def test_halo_counts_from_the_mirax_bounds_rounded_down_to_256(tmp_path):
    region = format_region([(-50, 1000), (400, 2000)], 'Type="Rectangle"', tag="V")
    path = write_layers(tmp_path, format_layer([region]))
    mirax = SlidePlacement(
        origin=(256 * 61 + 140, 256 * 317 + 59), canvas_format="mirax (OpenSlide)"
    )
    assert read_annotations(path)[0].geometry.bounds == (-50, 1000, 400, 2000)
    assert read_annotations(path, mirax)[0].geometry.bounds == (-190, 941, 260, 1941)
    with pytest.raises(UsageError, match=r"HALO's origin is unknown.*GeoJSON"):
        read_annotations(path, SlidePlacement(origin=(500, 700), canvas_format="leica (OpenSlide)"))


@pytest.mark.parametrize(
    ("group", "exclusion_group"), [("Tumor", "Exclusion"), ("_0", "_2"), ("Tumor", "fat")]
)
def test_asap_exclusions_are_holes_whose_islands_stay(tmp_path, group, exclusion_group):
    path = write_asap(
        tmp_path,
        format_asap_object(group, SQUARE, name="front"),
        format_asap_object(exclusion_group, list_square_corners(10, 10, 50)),
        format_asap_object(group, list_square_corners(20, 20, 10)),
        groups='<Group Name="fat" PartOfGroup="Exclusion"/><Group Name="Exclusion"/>',
    )
    areas = {name: part.area for name, part in read_named_rois(str(path)).items()}
    assert areas == {"front": 7_500, group: 100}


def test_asap_group_colours_and_measurements(tmp_path):
    path = write_asap(
        tmp_path,
        format_asap_object("Tumor", SQUARE),
        format_asap_object("Tumor", SQUARE[:2], shape_type="Measurement"),
        groups='<Group Name="Tumor" PartOfGroup="None" Color="#C80000"/>',
    )
    polygon, measurement = read_annotations(path)
    assert polygon.colour == "#c80000"
    assert measurement.is_skipped
