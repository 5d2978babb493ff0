"""Slides with several scenes, from the listing of inputs to the exports."""

import json
import re

import highdicom
import pydicom
import pytest
import tifffile
from support.dicom import Layout, blur_image, write_instance
from support.slides import downsample_image, make_tissue_texture, paste_on_glass

import pathseg
from pathseg.batch.runner import BatchRunner
from pathseg.batch.watcher import InputWatcher
from pathseg.cli.main import main
from pathseg.inputs.discovery import find_inputs
from pathseg.inputs.slide_locator import locate_slide
from pathseg.methods.registry import create_tissue_method
from pathseg.review.session import ReviewSession
from pathseg.settings.loading import load_settings

SMALL_SCENE = make_tissue_texture(128, 160)
LARGE_SCENE = make_tissue_texture(160, 192)
TILED = Layout(tile_shape=(128, 128))


def write_scenes(path):
    for pixels in (SMALL_SCENE, LARGE_SCENE):
        tifffile.imwrite(path, pixels, tile=(64, 64), metadata=None, append=True)
    return path


def test_every_scene_has_its_own_result(tmp_path):
    slide = write_scenes(tmp_path / "a.tif")
    with pytest.warns(UserWarning, match="2 scenes"):
        largest = pathseg.segment(slide, tmp_path / "out", mpp=1.4)
    assert largest.summary["input"]["scene"] == {"name": "scene-2", "index": 1, "count": 2}

    outcomes = pathseg.segment_batch(slide, tmp_path / "out", mpp=1.4)
    assert [outcome.folder.name for outcome in outcomes] == ["a-scene-1", "a-scene-2"]
    assert all(outcome.was_skipped for outcome in outcomes)
    for outcome, pixels in zip(outcomes, (SMALL_SCENE, LARGE_SCENE), strict=True):
        with ReviewSession(outcome.folder).require_slide() as reopened:
            assert reopened.box.shape == pixels.shape[:2]


def test_info_lists_every_scene(tmp_path, capsys):
    assert main(["info", str(write_scenes(tmp_path / "a.tif"))]) == 0
    assert re.search(r"scene +2 of 2 *\nsize +192 x 160 px", capsys.readouterr().out)


def test_result_without_a_scene_matches_only_the_largest(tmp_path):
    slide = write_scenes(tmp_path / "a.tif")
    (tmp_path / "list.csv").write_text("path,id,scene\na.tif,case,2\n")
    result = pathseg.segment(tmp_path / "list.csv", tmp_path / "out", mpp=1.4)
    assert (result.folder.name, result.summary["input"]["width"]) == ("case", 192)
    del result.summary["input"]["scene"]  # as pathseg 0.3 wrote it
    (result.folder / "summary.json").write_text(json.dumps(result.summary))
    assert locate_slide(result, slide).scene == 1

    (tmp_path / "list.csv").write_text("path,id,scene\na.tif,case,1\n")
    with pytest.raises(pathseg.SlideError, match="input file"):
        pathseg.segment(tmp_path / "list.csv", tmp_path / "out", mpp=1.4)


def test_id_replaces_the_file_name_in_every_scene(tmp_path):
    write_scenes(tmp_path / "secret.tif")
    (tmp_path / "list.csv").write_text("path,id\nsecret.tif,case\n")
    assert [
        (slide_input.name, str(slide_input.result_stem), slide_input.recorded_path)
        for slide_input in find_inputs([tmp_path / "list.csv"], None)
    ] == [("case (scene-1)", "case-scene-1", None), ("case (scene-2)", "case-scene-2", None)]


def test_watched_series_that_gains_a_region_has_one_result_per_region(tmp_path):
    runner = BatchRunner(create_tissue_method(load_settings(None, settle_time=1e-9)))
    watcher = InputWatcher(runner, [str(tmp_path / "in")], tmp_path / "out")
    for name, pixels, y_mm in (("a", SMALL_SCENE, 50), ("b", LARGE_SCENE, 40)):
        path = tmp_path / "in" / "case" / f"{name}.dcm"
        write_instance(path, [pixels], TILED, mpp=(1.4, 1.4), origin_mm=(20, y_mm))
        watcher.scan()
        watcher.scan()
        assert watcher.process_settled_inputs()
    outcomes = pathseg.segment_batch(tmp_path / "in", tmp_path / "out")
    assert [(outcome.summary["input"]["width"], outcome.was_skipped) for outcome in outcomes] == [
        (192, True),
        (160, True),
    ]
    assert len(list((tmp_path / "out").glob("*/summary.json"))) == 2


def test_dicom_exports_refer_to_the_analysed_instances(tmp_path):
    pixels = paste_on_glass(LARGE_SCENE, top=100, left=120, shape=(300, 340))
    planes = [blur_image(pixels, 4), pixels]
    padded_planes = [
        paste_on_glass(downsample_image(plane, 2), top=0, left=0, shape=(256, 256))
        for plane in planes
    ]
    series = tmp_path / "case"
    write_instance(series / "other.dcm", [make_tissue_texture(320, 350)], TILED, mpp=(1.4, 1.4))
    for plane_index in range(2):
        for name, layers, mpp in (("fine", planes, 0.25), ("coarse", padded_planes, 0.5)):
            write_instance(
                series / f"{name}-{plane_index}.dcm",
                [layers[plane_index]],
                TILED,
                mpp=(mpp, mpp),
                origin_mm=(20, 50),
                z_um=3 * plane_index,
            )
    (tmp_path / "list.csv").write_text("path,scene\ncase,2\n")
    result = pathseg.segment(tmp_path / "list.csv", tmp_path / "out", export="png")
    assert result.summary["input"]["focal_plane"] == {"index": 1, "count": 2}
    pathseg.export(result, ["dicom-seg", "dicom-ann"])

    for export_name, source_name in (("segmentation", "coarse-1"), ("annotations", "fine-1")):
        export = pydicom.dcmread(result.folder / f"{export_name}.dcm")
        references = {
            element.value
            for element in export.iterall()
            if element.keyword == "ReferencedSOPInstanceUID"
        }
        assert references == {pydicom.dcmread(series / f"{source_name}.dcm").SOPInstanceUID}
    segmentation = highdicom.seg.segread(result.folder / "segmentation.dcm")
    position = segmentation.PerFrameFunctionalGroupsSequence[0].PlanePositionSlideSequence[0]
    assert position.YOffsetInSlideCoordinateSystem == 50
    assert position.ZOffsetInSlideCoordinateSystem == 3
    labels = segmentation.get_total_pixel_matrix(combine_segments=True)
    assert labels.shape == (256, 256)
    assert labels[55:125, 65:150].all()  # the tissue spans rows 50 to 130 and columns 60 to 156
    assert not labels[150:].any()
    assert not labels[:, 170:].any()


def test_roi_for_an_unstated_scene_fails_its_input(tmp_path):
    write_scenes(tmp_path / "a.tif")
    (tmp_path / "list.csv").write_text('path,roi\na.tif,"0,0,50,50"\n')
    (slide_input,) = find_inputs([tmp_path / "list.csv"], None)
    assert "line 2" in slide_input.error_message
    assert "column named scene" in slide_input.error_message
