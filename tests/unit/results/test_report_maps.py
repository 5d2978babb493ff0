"""The report's maps and pages, without a browser."""

import shutil

import numpy as np
import pytest
from PIL import Image
from support.slides import measure_difference
from support.small_results import STORED_DIRECTORY, run_refine, write_image

import pathseg
from pathseg.results.batch_files import write_batch_files
from pathseg.results.rendering.legends import KeyEntry, PixelLength, add_legend
from pathseg.results.rendering.map_file import select_windows
from pathseg.results.rendering.map_layers import decode_tile
from pathseg.results.rendering.slide_map import read_slide_map
from pathseg.slides.slide import Level, Slide
from pathseg.slides.view import SlideView
from pathseg.utils.geometry import PixelBox, Spacing


def test_legend_has_a_swatch_and_a_bar_of_its_stated_length():
    image = np.full((600, 800, 3), 200, np.uint8)
    key = [KeyEntry("shown", "#ff0000"), KeyEntry("hidden", "#0000ff", is_visible=False)]
    drawn = add_legend(image, key, PixelLength(4.0, is_micrometres=True))
    assert (drawn == (255, 0, 0)).all(axis=2).any()
    assert not (drawn == (0, 0, 255)).all(axis=2).any()
    is_black = (drawn == 0).all(axis=2)
    bar_row = is_black[is_black.sum(axis=1).argmax()]
    assert bar_row[bar_row.argmax() :].argmin() == 500 / 4


@pytest.mark.parametrize("tissue_fraction", [0.002, 0.05, 1])
def test_windows_cover_the_tissue_within_a_fixed_budget(tissue_fraction):
    box = PixelBox(right=100_000, bottom=200_000)
    level = Level(box=box, downsample=Spacing(1, 1), tile=None, read_tile=lambda *_: None)
    view = SlideView(Slide(format="test", levels=[level]), box.resize_by(0.25))
    has_tissue = np.zeros((1600, 800), np.bool_)
    tissue_box = PixelBox(right=800, bottom=1600).resize_by(tissue_fraction**0.5)
    has_tissue[tissue_box.slices] = True
    windows = select_windows(view, has_tissue, [])
    assert 0.5e6 < sum(window.box.area for window in windows) < 13e6
    covered_area = sum(window.extent.width * window.extent.height for window in windows)
    assert covered_area == pytest.approx(tissue_fraction * box.area, rel=0.15)


def test_slide_is_recovered_from_the_overlay_of_a_stored_result():
    result = pathseg.open_result(STORED_DIRECTORY / "edited-0.3" / "case-1")
    slide_map = read_slide_map(result.folder, result.summary)
    image = decode_tile(slide_map["tiles"][0])
    with Image.open(STORED_DIRECTORY / "input-0.3.png") as original:
        expected = np.asarray(original.convert("RGB").resize(image.shape[1::-1], Image.BOX))
    assert measure_difference(image, expected) < 8
    labels, _, cells = slide_map["layers"]
    np.testing.assert_array_equal(decode_tile(labels["tiles"][0]), result.labels[:])
    assert cells["title"] == "Cells"


def test_pages_follow_the_results_and_spare_other_files(tmp_path):
    output_directory = tmp_path / "out"
    results = [
        run_refine(write_image(tmp_path, name), output_directory) for name in ("a.png", "b.png")
    ]
    first_page, second_page = sorted((output_directory / "report-pages").iterdir())
    user_file = second_page.with_name(f"notes-{'0' * 12}.html")
    user_file.write_text("mine")
    first_page.unlink()
    shutil.rmtree(results[1].folder)
    write_batch_files(output_directory, [], is_final=True)
    assert sorted(first_page.parent.iterdir()) == [first_page, user_file]
    run_refine(tmp_path / "a.png", output_directory, class_names=["x", "gland"], overwrite=True)
    assert "gland" in first_page.read_text()
