"""Correcting, comparing, teaching and running, as the viewer does, but without a GUI."""

import csv
import gc
import json
import shutil

import numpy as np
import psutil
import pytest
import shapely
from PIL import Image
from support.datasets import make_blob_image

import pathseg
from pathseg.cli.main import main
from pathseg.review.marks import Mark
from pathseg.review.review_queue import find_uncertain_regions
from pathseg.review.scribble_classifier import ScribbleClassifier
from pathseg.review.segmentation_run import SegmentationRun
from pathseg.review.session import ReviewSession
from pathseg.review.stage_comparison import STAGES, StageComparison
from pathseg.review.strokes import Stroke
from pathseg.settings.loading import load_settings
from pathseg.utils.geometry import PixelBox
from pathseg.utils.threads import ThreadPool

ROWS, COLUMNS = np.mgrid[:1100, :300]
DISC = np.hypot(COLUMNS - 150, ROWS - 201) < 45
STROKE = np.array([[130.0, 201], [170, 201]])  # through the middle of `DISC`


@pytest.fixture
def flawed_result(tmp_path):
    """The result of `a.png`, in which a dark disc wrongly has label 1 rather than 2."""
    texture, _ = make_blob_image(0, DISC.shape, sigma=0.1)
    pixels = texture * 0.1 + np.where(DISC[..., None], (80, 40, 120), (210, 150, 190))
    Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / "a.png")
    np.save(tmp_path / "a.npy", np.where(ROWS > 900, 0.9, np.where(DISC, 0.35, 0.1)))
    return refine_image(tmp_path)


@pytest.fixture
def session(flawed_result):
    return ReviewSession(flawed_result.folder)


def refine_image(directory, **settings):
    return pathseg.refine(
        directory / "a.png", directory / "a.npy", directory / "out", mpp=1, export="png", **settings
    )


def read_labels(session):
    return np.asarray(session.labels.levels[0])


def test_tile_cache_is_copied_only_for_the_same_file(flawed_result, tmp_path):
    previous = ReviewSession(tmp_path / "a.png")
    pixels = np.asarray(previous.slide_levels[0])
    same_slide = ReviewSession(flawed_result.folder)
    same_slide.copy_tile_cache(previous)
    assert same_slide.slide_levels is previous.slide_levels
    for name in ("b.png", "a.png"):
        Image.fromarray(255 - pixels).save(tmp_path / name)
        other_slide = ReviewSession(tmp_path / name)
        other_slide.copy_tile_cache(previous)
        np.testing.assert_array_equal(other_slide.slide_levels[0], 255 - pixels)


def test_slide_file_stays_open_until_its_last_user_is_released(slide, tmp_path):
    path = shutil.copy(slide, tmp_path / "a.svs")

    def is_file_open():
        gc.collect()
        return any(file.path == str(path) for file in psutil.Process().open_files())

    levels = ReviewSession(path).slide_levels
    assert is_file_open()
    del levels
    assert not is_file_open()


def test_stroke_spreads_to_the_edges_of_an_object(session, flawed_result):
    changed_count = session.apply_stroke(STROKE, radius=2, label=2)
    assert changed_count == pytest.approx(DISC.sum(), rel=0.06)
    corrected = read_labels(session)
    is_changed = corrected != flawed_result.labels[:]
    assert np.count_nonzero(is_changed != DISC) < 0.06 * DISC.sum()
    np.testing.assert_array_equal(session.labels.levels[1][:, :], corrected[::2, ::2])


def test_undo_and_redo_persist_when_reopened(session, flawed_result):
    session.apply_stroke(STROKE, radius=2, label=2)
    corrected = read_labels(session)
    assert session.labels.undo()
    np.testing.assert_array_equal(read_labels(session), flawed_result.labels[:])
    assert not ReviewSession(flawed_result.folder).labels.edits
    assert session.labels.redo()
    np.testing.assert_array_equal(read_labels(ReviewSession(flawed_result.folder)), corrected)


def test_stroke_leaves_earlier_strokes_unchanged(session):
    session.apply_stroke(STROKE, radius=2, label=2)
    session.apply_stroke([[150.0, 225]], radius=2, label=1)
    labels = read_labels(session)
    assert (labels[201, 130:170] == 2).all()
    assert labels[225, 150] == 1


def test_saving_updates_every_derived_file(flawed_result, tmp_path):
    pathseg.find_cells(tmp_path / "a.png", tmp_path / "out", mpp=1)
    original = flawed_result.labels[:]
    session = ReviewSession(flawed_result.folder)
    for stroke, label in [(STROKE, 2), (STROKE + np.array([0, 800]), 0)]:
        session.apply_stroke(stroke, radius=2, label=label)
        expected = read_labels(session)
        assert session.save()

    result = pathseg.open_result(flawed_result.folder)
    np.testing.assert_array_equal(result.labels[:], expected)
    np.testing.assert_array_equal(result.pyramid[1][:], expected[::2, ::2])
    np.testing.assert_array_equal(result.original_labels[:], original)
    with Image.open(result.folder / "labels.png") as image:
        np.testing.assert_array_equal(image, expected)
    class_areas = result.summary["classes"]
    assert [area["pixels"] for area in class_areas] == np.bincount(expected.ravel())[1:].tolist()
    point_in_disc = shapely.Point(150, 230)
    assert any(
        region.label == 2 and region.geometry.contains(point_in_disc) for region in result.regions
    )
    with (tmp_path / "out" / "summary.csv").open() as file:
        (row,) = csv.DictReader(file)
    tabulated_area = float(row[f"{class_areas[1]['name']}_mm2"])
    assert tabulated_area == pytest.approx(np.sum(expected == 2) / 1e6)
    features = json.loads((result.folder / "edits.geojson").read_text())["features"]
    assert features[0]["geometry"]["coordinates"] == STROKE.tolist()
    assert "`pathseg cells`" in result.summary["warnings"][-1]
    file_names = {path.name for path in result.folder.iterdir()}
    assert file_names == {"summary.json", *result.summary["files"]}


@pytest.mark.parametrize("is_saved", [False, True])
def test_rerun_discards_edits_only_with_discard_edits(session, flawed_result, tmp_path, is_saved):
    original = flawed_result.labels[:]
    session.apply_stroke(STROKE, radius=2, label=2)
    if is_saved:
        session.save()
    refine_image(tmp_path)
    pathseg.find_cells(tmp_path / "a.png", tmp_path / "out", mpp=1, overwrite=True)
    with pytest.raises(pathseg.SlideError) as raised:
        refine_image(tmp_path, overwrite=True)
    assert raised.value.parameter == "discard_edits"
    assert read_labels(ReviewSession(flawed_result.folder))[201, 150] == 2

    rerun = refine_image(tmp_path, overwrite=True, discard_edits=True)
    np.testing.assert_array_equal(read_labels(ReviewSession(rerun.folder)), original)
    assert not (rerun.folder / "edits.geojson").exists()


def test_second_viewer_does_not_reapply_a_saved_stroke(session, flawed_result):
    session.apply_stroke(STROKE, radius=2, label=2)
    first = ReviewSession(flawed_result.folder)
    second = ReviewSession(flawed_result.folder)
    first.apply_stroke(STROKE, radius=2, label=1)
    first.save()
    second.save()
    assert pathseg.open_result(flawed_result.folder).labels[201, 150] == 1


def test_strokes_on_a_replaced_result_are_not_applied(session, flawed_result, tmp_path):
    read_labels(session)
    refine_image(tmp_path, overwrite=True, discard_edits=True, refine="none")
    session.apply_stroke(STROKE, radius=2, label=2)
    with pytest.raises(pathseg.ResultError, match="replaced"):
        session.save()
    assert not ReviewSession(flawed_result.folder).labels.edits


def test_moved_slide_opens_only_with_a_search_path(flawed_result, tmp_path):
    (tmp_path / "moved").mkdir()
    shutil.move(tmp_path / "a.png", tmp_path / "moved")
    session = ReviewSession(tmp_path / "out")
    assert session.slide is None
    assert "a.png" in session.notices[0]
    with pytest.raises(pathseg.SlideError, match="Find slide"):
        session.apply_stroke(STROKE, radius=2, label=2)
    assert ReviewSession(flawed_result.folder, slide=tmp_path / "moved").slide


def test_replaced_slide_is_not_opened(flawed_result, tmp_path):
    Image.new("RGB", (300, 1100)).save(tmp_path / "a.png")
    session = ReviewSession(flawed_result.folder)
    assert session.slide is None
    assert str(tmp_path / "a.png") in session.notices[0]


@pytest.mark.usefixtures("flawed_result")
def test_run_reuses_the_result_of_a_slide_with_an_id(tmp_path):
    (tmp_path / "list.csv").write_text("path,id,mpp\na.png,case-1,1")
    result = pathseg.segment(tmp_path / "list.csv", tmp_path / "listed")
    assert "a.png" not in json.dumps(result.summary)
    session = ReviewSession(result.folder, slide=tmp_path / "a.png")
    slide_input = session.build_slide_input()
    run = SegmentationRun(slide_input, load_settings(), None, session.output_directory)
    assert run.execute() == result.folder


def test_review_queue_starts_with_the_most_uncertain_region(session):
    first, *others = find_uncertain_regions(session)
    assert DISC[first.box.slices].sum() > 0.9 * DISC.sum()
    for region in others:
        assert not (first.box & region.box).area
        assert region.error_fraction <= first.error_fraction


@pytest.mark.usefixtures("flawed_result")
def test_adjacent_results_follow_the_batch_table(tmp_path):
    shutil.copy(tmp_path / "a.png", tmp_path / "b.png")
    second = pathseg.segment(tmp_path / "b.png", tmp_path / "out", model="hmrf", classes=2)
    session = ReviewSession(tmp_path / "out")
    assert session.find_adjacent_result(1) == second.folder
    with pytest.raises(pathseg.ResultError, match="first"):
        session.find_adjacent_result(-1)


def test_saved_config_reproduces_the_preview(slide, tmp_path):
    visible_box = PixelBox(left=1500, top=333, right=2900, bottom=1700)
    with ThreadPool() as pool:
        comparison = StageComparison(ReviewSession(slide), load_settings(), pool)
        comparison.overrides = {"dense.edge_weight": 15.0, "grid.sigma_um": 50.0}
        previews = {stage: comparison.render_preview(visible_box, stage) for stage in STAGES}
    assert len({preview.labels.tobytes() for preview in previews.values()}) == 3

    config_path = tmp_path / "config.toml"
    comparison.save_config(config_path)
    assert main(["segment", str(slide), "-o", str(tmp_path), "--config", str(config_path)]) == 0
    stored_labels = pathseg.open_result(tmp_path / "section").labels
    expected = previews["dense"]
    np.testing.assert_array_equal(stored_labels[expected.box.slices], expected.labels)


def test_taught_model_reproduces_the_preview(tmp_path):
    pixels, ground_truth = make_blob_image(1, (400, 500), sigma=30, gains=(0.55, 0.4, 0.7))
    image_path = tmp_path / "a.png"
    Image.fromarray(pixels).save(image_path)
    session = ReviewSession(image_path, mpp=1.4)
    classifier = ScribbleClassifier()
    class_names = ["pale", "<dark>"]
    with ThreadPool() as pool:
        mark_file = session.build_mark_file(tmp_path / "out", "scribbles.geojson")
        classifier.set_slide(session, "hmrf", pool, mark_file)
        for class_index, name in enumerate(class_names):
            assert isinstance(classifier.render_preview(session.box), str)
            classifier.add_class(name)
            grid_points = np.argwhere(ground_truth[::50, ::50] == class_index)[::3, ::-1] * 50.0
            for point in grid_points:
                classifier.add_scribble(Mark(name, Stroke.from_points(point, radius=3)))
        preview = classifier.render_preview(session.box)
        restored_classifier = ScribbleClassifier()
        restored_classifier.set_slide(session, "hmrf", pool, mark_file)
        restored_preview = restored_classifier.render_preview(session.box)
    np.testing.assert_array_equal(restored_preview.labels, preview.labels)
    assert np.mean(preview.labels == ground_truth + 1) > 0.9

    model_directory = classifier.save_model(tmp_path / "taught")
    for precision, min_agreement in [("int8", 0.999), ("float32", 0.97)]:
        result = pathseg.segment(
            image_path, tmp_path / precision, model=model_directory, mpp=1.4, precision=precision
        )
        assert np.mean(result.labels[:] == preview.labels) > min_agreement
        assert [area["name"] for area in result.summary["classes"]] == class_names
    with pytest.raises(pathseg.UsageError) as raised:
        classifier.save_model(model_directory)
    assert raised.value.parameter == "output_directory"


class SelfCancellingRun(SegmentationRun):
    def on_block_progress(self, input_name, done_count, total_count):
        if done_count == 3:
            self.cancel()


def test_cancelled_run_resumes_with_the_remaining_blocks(slide, tmp_path):
    slide_input = ReviewSession(slide).build_slide_input()
    settings = load_settings(model="epithelium", block_size=256, workers=1)
    cancelled_run = SelfCancellingRun(slide_input, settings, None, tmp_path)
    assert cancelled_run.execute() is None
    assert 0 < np.mean(cancelled_run.preview.labels > 0) < 0.5
    with pytest.raises(pathseg.ResultError, match="unfinished"):
        ReviewSession(tmp_path / "section")

    resumed_run = SegmentationRun(slide_input, settings, None, tmp_path)
    labels = pathseg.open_result(resumed_run.execute()).labels[:]
    previewed = resumed_run.preview.labels
    np.testing.assert_array_equal(previewed[previewed > 0], labels[previewed > 0])
    assert 0 < np.count_nonzero(previewed) < np.count_nonzero(labels)
