"""The viewer shows the scene that a result was made from, and offers the others."""

import numpy as np
from support.slides import make_tissue_texture
from support.viewer_slides import write_scenes

import pathseg
from pathseg.review.segmentation_run import SegmentationRun
from pathseg.review.session import ReviewSession
from pathseg.settings.loading import load_settings

SCENES = [make_tissue_texture(96, 128), make_tissue_texture(160, 192)]


def test_slide_opens_at_its_largest_scene_and_offers_the_others(tmp_path):
    path = tmp_path / "slide.ome.tif"
    write_scenes(path, SCENES)
    session = ReviewSession(path)
    np.testing.assert_array_equal(session.slide_levels[0], SCENES[1])
    np.testing.assert_array_equal(session.open_scene(0).slide_levels[0], SCENES[0])


def test_every_scene_opens_with_its_own_result(tmp_path):
    path = tmp_path / "slide.ome.tif"
    write_scenes(path, SCENES)
    output_directory = tmp_path / "out"
    slide_input = ReviewSession(path, scene_index=0).build_slide_input()
    result_directory = SegmentationRun(
        slide_input, load_settings(), None, output_directory
    ).execute()
    first = ReviewSession(result_directory, slide=path)
    np.testing.assert_array_equal(first.slide_levels[0], SCENES[0])
    assert first.open_scene(1).result is None

    outcomes = pathseg.segment_batch(path, output_directory)
    assert [outcome.was_skipped for outcome in outcomes] == [True, False]
    second = first.open_scene(1)
    assert second.result.folder == outcomes[1].folder
    np.testing.assert_array_equal(second.slide_levels[0], SCENES[1])
