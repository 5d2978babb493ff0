"""The viewer's edits without a GUI, and the later runs that use them."""

import json
import shutil

import numpy as np
import pytest
import shapely
from PIL import Image
from support.ihc_results import CENTRES, IS_LARGE, SHAPE, find_ihc_cells, write_ihc_image
from support.microarrays import RADIUS, draw_microarray
from support.small_results import EXPECTED_LABELS, read_files, run_refine, write_image

import pathseg
from pathseg.cells.taught_classifier import TaughtClassifier
from pathseg.data.class_mapping import UNANNOTATED
from pathseg.data.manifest import read_manifest
from pathseg.data.tissue_dataset import TissueDataset
from pathseg.inference.bundle import load_bundle
from pathseg.inference.model import Model
from pathseg.preprocessing.quality_mask import QualityClass
from pathseg.results.cores import Core, write_cores_geojson
from pathseg.review.cell_teaching import CellTeacher
from pathseg.review.core_editor import CoreEditor
from pathseg.review.live_scores import LiveScorer
from pathseg.review.marks import Mark, MarkFile
from pathseg.review.mask_editor import MaskEditor
from pathseg.review.session import ReviewSession
from pathseg.review.stored_models import find_stored_model
from pathseg.review.strokes import Stroke
from pathseg.settings.schema import Settings
from pathseg.slides.view import SlideView


def build_rectangle(left, top, right, bottom, label):
    corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
    return Stroke.from_points(corners, radius=0, label=label, is_polygon=True)


@pytest.fixture(scope="module")
def ihc_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ihc")
    find_ihc_cells(write_ihc_image(directory))
    return directory


@pytest.fixture
def ihc_session(ihc_directory, tmp_path):
    shutil.copytree(ihc_directory, tmp_path, dirs_exist_ok=True)
    return ReviewSession(tmp_path / "out" / "ki67")


def test_live_scores_equal_those_of_cells_and_of_measure(ihc_session):
    scorer = LiveScorer(ihc_session.cells, ihc_session.result)

    def compute_percent_positive(thresholds):
        scores = scorer.compute_scores(scorer.grade_cells(thresholds), *scorer.specimens)
        return scores["percent_positive"].value

    stored_scores = ihc_session.result.summary["cells"]["ihc"]
    stored_percent = compute_percent_positive(stored_scores["thresholds"])
    assert stored_percent == stored_scores["percent_positive"] == pytest.approx(50, abs=2)
    rows = pathseg.measure(ihc_session.batch_directory, thresholds=[0.5, 0.6, 0.9]).to_pylist()
    expected = next(row["value"] for row in rows if row["measure"] == "percent_positive")
    assert compute_percent_positive([0.5, 0.6, 0.9]) == pytest.approx(expected)
    assert expected == pytest.approx(25, abs=2)


def test_live_density_of_an_edited_core_equals_that_of_measure(tmp_path):
    image_path = write_ihc_image(tmp_path)
    result = pathseg.dearray(image_path, tmp_path / "out", mpp=0.5, workers=1)
    core = Core(name="A-1", geometry=shapely.Point(100, 130).buffer(40))
    write_cores_geojson(result.file("cores.geojson"), [core])
    result = find_ihc_cells(image_path, ihc={"marker": "cd8", "compartment": "nucleus"})
    editor = CoreEditor(result)
    editor.resize_core(0, 160)
    editor.add_core("A-2", (270, 130), 100)

    scorer = LiveScorer(ReviewSession(result.folder).cells, result)
    areas = [specimen.area_mm2 for specimen in scorer.specimens]
    assert areas == pytest.approx([np.pi * 0.04**2, np.pi * 0.025**2], rel=0.02)
    grades = scorer.grade_cells(scorer.protocol.thresholds)
    scores = [scorer.compute_scores(grades, specimen) for specimen in scorer.specimens]
    rows = pathseg.measure(tmp_path / "out").to_pylist()
    expected = [
        row["value"]
        for row in rows
        if row["measure"] == "positive_per_mm2" and row["region_kind"] == "core"
    ]
    assert [score["positive_per_mm2"].value for score in scores] == pytest.approx(expected)
    assert min(expected) > 0


def test_live_population_of_a_lymphocyte_marker_ignores_the_roi(tmp_path):
    result = find_ihc_cells(write_ihc_image(tmp_path), ihc={"marker": "cd8"}, roi="0,0,180,260")
    assert LiveScorer(ReviewSession(result.folder).cells, result).population == "all nuclei"


def test_stored_model_is_found_by_its_digest():
    model = Model.from_bundle(load_bundle("nuclei"), "int8")
    summary = {
        "model": {"name": "nuclei", "sha256": model.digest},
        "settings": {"precision": "int8"},
    }
    assert find_stored_model(summary, ["hmrf", "missing/nuclei", "nuclei"]) == "nuclei"
    summary["model"]["sha256"] = "0" * 64
    assert find_stored_model(summary, ["hmrf", "nuclei"]) is None


def test_clicks_do_not_reach_the_previous_slide_after_a_read_error(ihc_session, tmp_path):
    first_file = MarkFile(tmp_path / "first.geojson", "first")
    teacher = CellTeacher()
    teacher.set_slide(ihc_session.cells, first_file)
    teacher.add_class("a")
    teacher.mark_cells(Stroke.from_points(CENTRES[0], radius=2), "a")
    expected_marks = first_file.read_marks()

    (tmp_path / "second.geojson").write_text("{")
    second_table = ReviewSession(ihc_session.result.folder).cells
    with pytest.raises(pathseg.PathsegError, match=r"second\.geojson"):
        teacher.set_slide(second_table, MarkFile(tmp_path / "second.geojson", "second"))
    with pytest.raises(pathseg.UsageError, match="not loaded"):
        teacher.mark_cells(Stroke.from_points(CENTRES[1], radius=2), "a")
    assert teacher.marks == []
    assert first_file.read_marks() == expected_marks
    assert teacher.count_examples() == [1]


def test_clicks_are_kept_and_cells_reproduces_the_taught_classes(ihc_session, tmp_path):
    mark_file = ihc_session.build_mark_file(tmp_path, "cell-clicks.geojson")
    teacher = CellTeacher()
    teacher.set_slide(ihc_session.cells, mark_file)
    for name, centres in {"tumour": CENTRES[IS_LARGE], "other": CENTRES[~IS_LARGE]}.items():
        teacher.add_class(name)
        for centre in centres[::8]:
            teacher.mark_cells(Stroke.from_points(centre, radius=2), name)
    with pytest.raises(pathseg.UsageError, match="no cell here"):
        teacher.mark_cells(Stroke.from_points((1, 1), radius=2), "other")
    labels = teacher.classify_cells().labels
    is_large = ihc_session.cells.points[:, 0] < SHAPE[1] / 2
    np.testing.assert_array_equal(labels, np.where(is_large, 1, 2))

    restored_teacher = CellTeacher()
    restored_teacher.set_slide(ihc_session.cells, mark_file)
    assert restored_teacher.fit_classifier() == teacher.fit_classifier()

    classifier = {"classifier": str(teacher.save_classifier(tmp_path / "my-cells.json"))}
    result = find_ihc_cells(tmp_path / "ki67.png", cells=classifier, overwrite=True)
    assert result.cells["class"].to_pylist() == np.where(is_large, "tumour", "other").tolist()
    assert result.summary["cells"]["ihc"]["over"] == "tumour cells"
    with pytest.raises(pathseg.ResultError, match="classifier"):
        find_ihc_cells(tmp_path / "ki67.png")
    with pytest.raises(pathseg.UsageError, match="another stain"):
        find_ihc_cells(tmp_path / "ki67.png", cells=classifier, ihc={})


@pytest.mark.parametrize("content", [None, "", "{}", '{"class_names": ["a", "b"], "bias": [0]}'])
def test_invalid_classifier_is_refused(content, tmp_path):
    path = tmp_path / "a.json"
    if content is not None:
        path.write_text(content)
    with pytest.raises(pathseg.UsageError, match=r"a\.json"):
        TaughtClassifier.read(path)


def test_marks_of_another_slide_are_ignored_and_backed_up(tmp_path):
    path = tmp_path / "scribbles.geojson"
    marks = [Mark("a", Stroke.from_points([(1, 2), (9, 2)], radius=1))]
    MarkFile(path, "first").write_marks(marks)
    assert MarkFile(path, "second").read_marks() == []
    MarkFile(path, "second").write_marks(marks * 2)
    assert MarkFile(tmp_path / "scribbles.geojson.backup", "first").read_marks() == marks


def test_next_run_follows_the_mask_edits_without_overwrite(ihc_session, tmp_path):
    result = ihc_session.result
    editor = MaskEditor(result, result.folder)
    editor.paint_stroke(build_rectangle(0, 0, 168, SHAPE[0], QualityClass.FOLD))
    edited_result = find_ihc_cells(tmp_path / "ki67.png")
    assert len(edited_result.cells) == np.count_nonzero(CENTRES[:, 0] > 168)
    editor.undo()
    assert len(find_ihc_cells(tmp_path / "ki67.png").cells) == len(CENTRES)


def test_mask_edits_never_replace_corrected_labels(tmp_path):
    image_path = write_image(tmp_path)
    session = ReviewSession(run_refine(image_path, tmp_path / "out").folder)
    session.solve_edit(session.record_stroke(build_rectangle(10, 10, 20, 20, 2)))
    editor = MaskEditor(session.result, session.result.folder)
    editor.paint_stroke(build_rectangle(0, 0, 50, 48, QualityClass.GLASS))
    with pytest.raises(pathseg.ResultError, match="corrected"):
        run_refine(image_path, tmp_path / "out")


def test_core_edits_reach_the_tables(tmp_path):
    image, centres = draw_microarray((3, 3))
    Image.fromarray(image).save(tmp_path / "tma.png")
    result = pathseg.dearray(tmp_path / "tma.png", tmp_path / "out", mpp=24, workers=1)
    editor = CoreEditor(result)
    editor.move_core(editor.find_core(centres[0, 0]), (-5, 0))
    editor.toggle_missing(editor.find_core(centres[1, 1]))
    editor.remove_core(editor.find_core(centres[2, 2]))
    editor.add_core("c03", centres[2, 2], RADIUS)
    with pytest.raises(pathseg.UsageError, match="2 cores are named 'A-2'"):
        editor.rename_core(0, "a2")
    ReviewSession(result.folder).update_core_tables()

    result = pathseg.open_result(result.folder)
    cores = {core.name: core for core in result.cores}
    assert result.summary["cores"]["missing_count"] == 1
    assert cores["B-2"].is_missing
    assert cores["A-1"].geometry.centroid.x == pytest.approx(centres[0, 0][0] - 5, abs=1.5)
    assert cores["C-3"].geometry.area == pytest.approx(np.pi * RADIUS**2 / 4, rel=0.02)


def read_training_truth(source):
    """Return the class names, the ground truth and the notices of the one sample in `source`."""
    dataset = TissueDataset(source, *read_manifest(source), Settings(workers=1), is_fundus=False)
    (item,) = dataset.items
    with dataset.open_item(item) as (slide, truth):
        return dataset.class_names, truth.read(SlideView(slide, slide.box), slide.box), item.notices


def test_training_reads_saved_corrections_and_writes_nothing(tmp_path):
    output_directory = tmp_path / "out"
    session = ReviewSession(run_refine(write_image(tmp_path), output_directory).folder)
    with pytest.raises(pathseg.UsageError, match="model-labelled"):
        read_manifest(output_directory)
    session.solve_edit(session.record_stroke(build_rectangle(10.5, 10.5, 29.5, 19.5, 2)))
    session.save()
    (feature,) = json.loads(session.result.file("edits.geojson").read_bytes())["features"]
    assert shapely.geometry.shape(feature["geometry"]).area == 19 * 9
    assert ReviewSession(session.result.folder).labels.strokes[0].is_polygon

    files = read_files(output_directory)
    _, truth, notices = read_training_truth(output_directory)
    expected_labels = EXPECTED_LABELS.copy()
    expected_labels[10:20, 10:30] = 2
    assert np.mean(truth + 1 != expected_labels) < 0.002  # traced polygons have cut corners
    assert "model-labelled" in notices[0]
    assert read_files(output_directory) == files


def test_training_reads_scribbles_if_nothing_is_corrected(tmp_path):
    session = ReviewSession(run_refine(write_image(tmp_path), tmp_path / "out").folder)
    marks = [Mark("b", build_rectangle(0, 0, 9, 9, 0)), Mark("a", build_rectangle(20, 0, 29, 9, 0))]
    session.build_mark_file(tmp_path, "scribbles.geojson").write_marks(marks)
    class_names, truth, _ = read_training_truth(tmp_path / "out")
    assert class_names == ["a", "b"]
    assert truth[4, [4, 14, 24]].tolist() == [1, UNANNOTATED, 0]
