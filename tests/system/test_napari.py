"""A real napari on a virtual display, driven by mouse and key events."""

import logging
import os
import shutil
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from PIL import Image
from support.cells import draw_discs, render_nuclei
from support.ihc_results import CENTRES, IS_LARGE, SHAPE, find_ihc_cells, write_ihc_image
from support.microarrays import draw_microarray
from support.slides import make_tissue_texture
from support.viewer_slides import write_scenes

import pathseg
from pathseg.review.session import ReviewSession
from pathseg.utils.geometry import PixelBox

pytestmark = [
    pytest.mark.gui,
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("Xvfb"), reason="needs Xvfb; see .ci/run"),
]

DETAIL_BOX = PixelBox(left=1000, top=700, right=1800, bottom=1500)  # on the tissue of `slide`


@pytest.fixture(scope="session")
def display(tmp_path_factory):
    """Start one X server for each process, since Qt connects only once."""
    # Qt needs the server until Python exits, which closes the shell's standard input.
    server = subprocess.Popen(
        ["sh", "-c", "Xvfb -displayfd 1 -screen 0 1280x800x24 -noreset & read line; kill $!"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )
    with server.stdout:
        os.environ["DISPLAY"] = f":{server.stdout.readline().strip()}"
    threading.Thread(target=server.wait, daemon=True).start()
    os.environ["NAPARI_CONFIG"] = str(tmp_path_factory.mktemp("napari") / "settings.yaml")
    os.environ |= {"NAPARI_ASYNC": "1", "QT_QPA_PLATFORM": "xcb"}


@pytest.fixture(scope="module")
def shared_driver(display):
    import napari
    from support.viewer_driver import ViewerDriver

    viewer = napari.Viewer()
    viewer.window.resize(1200, 700)
    _, dock = viewer.window.add_plugin_dock_widget("pathseg")
    yield ViewerDriver(viewer, dock)
    viewer.close()


@pytest.fixture
def driver(shared_driver, tmp_path):
    segment_panel = shared_driver.dock.segment
    shared_driver.select_tab(segment_panel)
    shared_driver.viewer.layers.clear()
    shared_driver.dock.stroke_tool.brush_button.click()
    shared_driver.dock.stroke_tool.width_box.setValue(6)
    segment_panel.select_model("epithelium")
    shared_driver.dock.run_controls.output_directory_edit.setText(str(tmp_path))
    return shared_driver


@pytest.fixture
def result_copy(result, tmp_path):
    return shutil.copytree(result.folder, tmp_path / "copy")


@pytest.fixture
def unscaled_image(tmp_path):
    path = tmp_path / "a.png"
    Image.new("RGB", (200, 200), "purple").save(path)
    return path


def read_label_layer(driver):
    return np.asarray(driver.controller.find_layer("labels").data[0])


def test_dropped_result_is_aligned_with_its_slide_in_micrometres(driver, tmp_path):
    instances = draw_discs((2400, 3000), np.array([[2000.0, 1500]]), 14)
    image_path = tmp_path / "a.png"
    Image.fromarray(render_nuclei(instances)).save(image_path)
    labels = np.zeros(instances.shape, np.uint8)
    labels[1400:, 1900:] = 1
    settings = {"mpp": 0.25, "tissue": {"detect": False}}  # the image is nearly blank
    pathseg.refine(image_path, labels, tmp_path / "out", analysis_mpp=1, refine="none", **settings)
    pathseg.find_cells(image_path, tmp_path / "out", **settings)

    driver.viewer.open(tmp_path / "out" / "a", plugin="pathseg")
    driver.wait(100)
    assert [layer.name for layer in driver.viewer.layers] == ["a", "labels", "uncertainty", "cells"]
    assert driver.viewer.canvas.overlays.scale_bar.visible
    for layer in driver.viewer.layers:
        np.testing.assert_allclose(layer._extent_world_augmented, [[0, 0], [600, 750]], atol=1e-6)

    driver.controller.zoom_to(PixelBox(left=1880, top=1380, right=2040, bottom=1540))
    driver.wait(500)
    left_of_edge, right_of_edge, above_edge, below_edge, nucleus, beside_nucleus = (
        driver.read_screen_colours(
            (1898, 1450), (1902, 1450), (1950, 1398), (1950, 1402), (2000, 1500), (2025, 1500)
        )
    )
    red, blue = 0, 2  # the first class is blue, and the second yellow
    assert left_of_edge[blue] > right_of_edge[blue] + 50
    assert above_edge[blue] > below_edge[blue] + 50
    assert nucleus[red] < beside_nucleus[red] - 50
    y, x = np.nonzero(driver.controller.find_layer("cells").data[0][1480:1520, 1980:2020])
    assert np.hypot(x - 19.5, y - 19.5) == pytest.approx(14, abs=2)
    status = driver.controller.find_layer("labels").get_status((375, 500), world=True)
    assert "class: class 1" in status["value"]


def test_run_on_slide_displays_the_stored_labels(driver, slide, tmp_path):
    driver.open(slide)
    driver.click(driver.dock.segment, "Run on slide")
    expected = pathseg.open_result(tmp_path / "section").labels[:]
    np.testing.assert_array_equal(read_label_layer(driver), expected)


def test_compare_tab_previews_all_stages(driver, result):
    driver.open(result.folder)
    driver.controller.zoom_to(DETAIL_BOX)
    previews = []
    for title in ["network + grid + dense", "network.", "network + grid."]:
        driver.press("c")
        assert title in driver.message
        previews.append(driver.controller.find_layer("preview").data)
    np.testing.assert_array_equal(previews[0], result.labels[driver.controller.preview.box.slices])

    driver.dock.compare.sliders["dense.edge_weight"].setValue(20)
    driver.wait()
    previews.append(driver.controller.find_layer("preview").data)
    assert len({labels.tobytes() for labels in previews}) == 4


def test_stroke_survives_undo_redo_reopening_until_saved(driver, result, result_copy):
    panel = driver.dock.correct
    driver.open(result_copy)
    driver.controller.zoom_to(DETAIL_BOX)
    driver.select_tab(panel)
    original = result.labels[:]
    other_label = 3 - int(original[550, 700])
    panel.class_list.setCurrentRow(other_label - 1)
    driver.drag((1340, 1100), (1400, 1100), (1460, 1100))
    corrected = read_label_layer(driver)
    assert (corrected[550, 672:728] == other_label).all()

    driver.press("u")
    np.testing.assert_array_equal(read_label_layer(driver), original)
    driver.click(panel, "Redo")
    driver.open(result_copy)
    assert "restored: 1" in driver.message
    driver.click(panel, "Save")
    np.testing.assert_array_equal(pathseg.open_result(result_copy).labels[:], corrected)


def test_only_shift_drag_pans_while_correcting(driver, result_copy):
    driver.open(result_copy)
    driver.controller.zoom_to(DETAIL_BOX)
    driver.select_tab(driver.dock.correct)
    camera = driver.viewer.scene.camera
    centre = camera.center
    driver.drag((1340, 1100), (1400, 1100), (1460, 1100))
    assert camera.center == centre
    driver.drag((1400, 1100), (1300, 1100), modifier=driver.SHIFT)
    assert camera.center[-1] == pytest.approx(centre[-1] + 70, abs=2)
    assert len(driver.controller.session.labels.edits) == 1


def test_n_key_zooms_to_an_uncertain_region(driver, result):
    driver.open(result.folder.parent)
    driver.press("n")
    assert driver.controller.get_visible_box().width < 1500


def test_drawn_region_gets_a_separate_result(driver, slide, tmp_path):
    panel = driver.dock.segment
    driver.open(slide)
    panel.select_model("hmrf")
    panel.class_count_box.setValue(3)
    driver.click(panel, "Draw region")
    driver.drag((600, 500), (900, 800), (1200, 1000))
    driver.click(panel, "Run on region")
    result = driver.controller.session.result
    assert result.folder.parent.parent == tmp_path
    total_area = sum(area["area_mm2"] for area in result.summary["classes"])
    assert total_area == pytest.approx(0.42 * 0.35, rel=0.05)


@pytest.fixture
def taught_driver(driver, slide):
    """The Teach tab, with one scribble for each of two classes."""
    panel = driver.dock.teach
    driver.open(slide)
    driver.select_tab(panel)
    driver.click(panel, "Start again")
    scribbles = {"one": [(500, 400), (700, 420)], "two": [(1500, 1250), (1600, 1500)]}
    for class_name, points in scribbles.items():
        driver.submit_text(panel.class_name_edit, class_name)
        driver.drag(*points)
    return driver


def test_teach_tab_previews_only_while_two_classes_have_scribbles(taught_driver):
    controller = taught_driver.controller
    assert [label_class.name for label_class in controller.preview.classes] == ["one", "two"]
    assert controller.find_layer("preview").data[205, 300] == 1
    taught_driver.press("u")
    assert not controller.find_layer("preview").visible


def test_teach_tab_keeps_an_error_on_display(driver, unscaled_image):
    driver.open(unscaled_image)
    driver.wait(400)  # until the camera has stopped
    driver.select_tab(driver.dock.teach)
    assert "'µm/px'" in driver.message


def test_taught_models_are_saved_side_by_side(taught_driver, tmp_path, monkeypatch):
    panel = taught_driver.dock.teach
    monkeypatch.chdir(tmp_path)
    dialog_name = "pathseg.napari.panels.teach.QFileDialog.getSaveFileName"
    monkeypatch.setattr(dialog_name, lambda _parent, _title, suggestion: (suggestion, ""))
    taught_driver.click(panel, "Save model...")
    taught_driver.click(panel, "Save model...")
    monkeypatch.setattr(dialog_name, lambda *_: (str(tmp_path / "my-model/inner"), ""))
    taught_driver.click(panel, "Save model...")
    assert str(tmp_path / "my-model/inner") in taught_driver.message
    model_names = sorted(path.parent.name for path in tmp_path.rglob("model.toml"))
    assert model_names == ["my-model", "my-model-2"]


def test_stroke_keeps_its_path_while_numba_compiles(driver, result_copy):
    from numba.core.compiler_lock import global_compiler_lock

    driver.open(result_copy)
    driver.select_tab(driver.dock.correct)
    driver.controller.zoom_to(DETAIL_BOX)
    points = [(1300, 1000), (1400, 1100), (1500, 1000), (1500, 1200)]
    is_drawn = threading.Event()

    def wait_with_compiler_lock():
        with global_compiler_lock:
            return is_drawn.wait(timeout=30)

    wait_results = []
    driver.controller.task_runner.submit(wait_with_compiler_lock, wait_results.append)
    release_button = driver.begin_drag(*points, interval=0)
    release_button()
    displacements = driver.controller.find_layer("strokes").data[:, 1]
    outline_length = np.linalg.norm(displacements, axis=1).sum()
    assert outline_length == pytest.approx(2 * (200 * 2**0.5 + 200), rel=0.1)  # of both sides
    (unsolved_edit,) = ReviewSession(result_copy).labels.edits  # what a crash would leave
    assert unsolved_edit.changed.any()
    is_drawn.set()
    driver.wait()
    assert wait_results == [True]
    (edit,) = ReviewSession(result_copy).labels.edits
    np.testing.assert_allclose(np.multiply(edit.stroke.points, 2), points, atol=4)


def test_stroke_is_displayed_at_every_pyramid_level(driver, result_copy):
    driver.open(result_copy)
    driver.select_tab(driver.dock.correct)
    driver.dock.correct.class_list.setCurrentRow(2)
    layer = driver.controller.find_layer("labels")
    overview_box = driver.controller.session.box.expand_by(1000)
    close_box = PixelBox(left=1300, top=1000, right=1500, bottom=1200)
    for box, expected_level in [(overview_box, 1), (close_box, 0)]:
        driver.controller.zoom_to(box)
        labelled_colour = driver.read_screen_colours((1400, 1100))
        driver.drag((1340, 1100), (1460, 1100))
        assert np.abs(driver.read_screen_colours((1400, 1100)) - labelled_colour).max() > 15
        assert layer.data_level == expected_level
        driver.press("u")
        np.testing.assert_array_equal(driver.read_screen_colours((1400, 1100)), labelled_colour)


def test_scene_selector_opens_another_scene(driver, tmp_path):
    from qtpy.QtCore import Qt
    from qtpy.QtTest import QTest

    scenes = [make_tissue_texture(96, 128), make_tissue_texture(160, 192)]
    write_scenes(tmp_path / "a.ome.tif", scenes)
    driver.open(tmp_path / "a.ome.tif")
    assert driver.dock.scene_selector.isVisible()
    assert driver.dock.scene_selector.currentText() == "scene-2"
    QTest.keyClick(driver.dock.scene_selector, Qt.Key.Key_Up)
    driver.wait()
    np.testing.assert_array_equal(driver.controller.find_layer("slide").data, scenes[0])


# Sends itself SIGTERM from a thread while a stroke is still queued.
TERMINATED_VIEWER = """
import os, signal, time
from pathseg.cli.main import run
from pathseg.napari.controller import ViewerController

def terminate_slowly():
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(0.5)

def queue_stroke(controller):
    session = controller.session
    controller.task_runner.submit(terminate_slowly)
    controller.task_runner.submit(lambda: session.apply_stroke([[900, 900]], radius=6, label=0))

initialise_controller = ViewerController.__init__

def initialise_and_connect(controller, viewer):
    initialise_controller(controller, viewer)
    controller.session_opened.connect(lambda: queue_stroke(controller))

ViewerController.__init__ = initialise_and_connect
run()
"""


@pytest.mark.usefixtures("display")
def test_sigterm_keeps_a_queued_stroke(result_copy):
    command = [sys.executable, "-c", TERMINATED_VIEWER, "view", result_copy]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert process.returncode == 128 + signal.SIGTERM, process.stderr
    assert len(ReviewSession(result_copy).labels.edits) == 1


def test_missing_pixel_size_error_names_the_control_that_sets_it(driver, unscaled_image):
    panel = driver.dock.segment
    driver.open(unscaled_image)
    driver.click(panel, "Run on slide")
    assert "a.png" in driver.message
    assert "'µm/px'" in driver.message
    driver.dock.run_controls.mpp_box.setValue(1)
    driver.click(panel, "Run on view")
    assert driver.controller.session.result, driver.message


def test_dock_offers_to_find_a_missing_slide(driver, unscaled_image, tmp_path):
    result = pathseg.segment(unscaled_image, tmp_path, mpp=1)
    unscaled_image.unlink()
    driver.open(result.folder)
    assert "a.png" in driver.message
    assert driver.dock.find_slide_button.isVisible()


def test_dock_reports_an_unfinished_result(driver, tmp_path):
    workspace_directory = tmp_path / "a" / "unfinished"
    workspace_directory.mkdir(parents=True)
    (workspace_directory / "lock").touch()
    driver.open(tmp_path / "a")
    assert "unfinished" in driver.message


def test_dock_displays_notices_logged_on_other_threads(driver):
    logger = logging.getLogger("pathseg.jobs")
    driver.controller.task_runner.submit(lambda: logger.warning("%d tiles are damaged.", 2))
    driver.wait()
    assert driver.message == "2 tiles are damaged."


def test_sample_menu_opens_a_result_with_cells(driver):
    driver.viewer.open_sample("pathseg", "colon")
    driver.wait(100)
    assert driver.controller.session.result.summary["cells"]["count"] > 100


def test_ki67_is_run_inspected_and_scored_at_new_thresholds(driver, tmp_path):
    dock = driver.dock
    driver.open(write_ihc_image(tmp_path), mpp=0.5)
    driver.select_tab(dock.cells)
    driver.choose_item(dock.cells.model_selector, "hmrf")
    driver.choose_item(dock.cells.marker_selector, "Ki-67")
    driver.click(dock.cells, "Run on slide")
    assert dock.score.is_current, driver.message
    assert "Positive: 49.6%" in dock.score.score_label.text()  # 58 of 117 have DAB

    weak_cell = CENTRES[2]
    driver.hover(weak_cell)
    assert "nucleus, 1+" in dock.score.cell_label.text()
    driver.drag_slider(dock.score.sliders[0], 0.25)
    assert "Positive: 24.8%" in dock.score.score_label.text()  # 29 have a density over 0.5
    assert dock.cells.collect_settings()["ihc"]["thresholds"].startswith("0.5")

    driver.choose_item(dock.score.colour_selector, "area_um2")
    large_colour, small_colour = driver.read_screen_colours(CENTRES[0], CENTRES[-1])
    assert large_colour[1] > 180 > 80 > small_colour[1]  # the green of viridis
    driver.choose_item(dock.score.colour_selector, "class and grade")


def test_cell_classes_are_taught_by_clicks(driver, tmp_path):
    panel = driver.dock.classify
    driver.open(find_ihc_cells(write_ihc_image(tmp_path)).folder)
    driver.select_tab(panel)
    for name, centres in {"large": CENTRES[IS_LARGE], "small": CENTRES[~IS_LARGE]}.items():
        driver.submit_text(panel.class_name_edit, name)
        for centre in centres[::16]:
            driver.drag(centre)
    assert driver.message == f"Cells: {IS_LARGE.sum()} large, {(~IS_LARGE).sum()} small"


def test_missing_model_and_classifier_of_a_result_are_requested(driver, tmp_path):
    panel = driver.dock.cells
    driver.open(find_ihc_cells(write_ihc_image(tmp_path)).folder)
    assert panel.collect_settings()["model"] == "hmrf"

    summary = driver.controller.session.cells.summary
    summary["model"] |= {"name": "my-model", "sha256": "0" * 64}
    summary["settings"] |= {"precision": "int8", "classifier_sha256": "0" * 64}
    panel.classifier_edit.setText(str(tmp_path / "other.json"))
    driver.controller.session_opened.emit()
    assert "'my-model'" in driver.message
    assert "taught classes" in driver.message
    assert panel.classifier_edit.text() == panel.model_selector.currentText() == ""
    with pytest.raises(pathseg.UsageError, match="No model is selected"):
        panel.collect_settings()


def test_score_tab_outlines_the_analysed_region(driver, tmp_path):
    driver.open(find_ihc_cells(write_ihc_image(tmp_path), roi="10,20,100,80").folder)
    driver.select_tab(driver.dock.score)
    corners = driver.controller.find_layer("analysed region").data[:, 0] + 0.5
    assert {tuple(corner) for corner in corners} == {(20, 10), (20, 110), (100, 10), (100, 110)}


def test_segment_tab_restores_a_listed_model_and_requests_another(driver, result_copy):
    panel = driver.dock.segment
    driver.open(result_copy)
    summary = driver.controller.session.result.summary
    stored_model = summary["model"]["name"]
    panel.select_model("hmrf")
    driver.controller.session_opened.emit()
    assert panel.model_selector.currentText() == stored_model

    summary["model"] |= {"name": "my-model", "sha256": "0" * 64}
    driver.controller.session_opened.emit()
    assert "'my-model'" in driver.message

    del summary["settings"]["precision"]
    summary["model"]["name"] = "hmrf-0123"
    driver.controller.session_opened.emit()
    assert panel.model_selector.currentText() == "hmrf"
    assert "hmrf-0123" not in driver.message


def test_core_diameter_is_reset_and_passed_in_micrometres(driver, tmp_path, monkeypatch):
    panel, run_controls = driver.dock.cores, driver.dock.run_controls
    image, centres = draw_microarray((3, 3))
    Image.fromarray(image).save(tmp_path / "a.png")
    driver.open(pathseg.dearray(tmp_path / "a.png", tmp_path / "out", mpp=24, workers=1).folder)
    driver.select_tab(panel)
    driver.drag(centres[0, 0])
    assert panel.diameter_box.value() > 0
    driver.drag((centres[0, 0] + centres[1, 1]) / 2)
    assert panel.diameter_box.text() == "automatic"

    driver.drag(centres[0, 0])
    driver.open(tmp_path / "a.png")
    assert panel.diameter_box.text() == "automatic"
    runs = []
    monkeypatch.setattr(run_controls, "start_run", lambda _, settings: runs.append(settings))
    run_controls.mpp_box.setValue(24)
    panel.diameter_box.setValue(25)
    driver.click(panel, "Find cores")
    assert runs == [{"core_diameter_um": 600}]


def test_mask_is_painted_with_a_polygon_and_a_wide_brush(driver, tmp_path):
    tool = driver.dock.stroke_tool
    result = find_ihc_cells(write_ihc_image(tmp_path))
    driver.open(result.folder)
    driver.select_tab(driver.dock.mask_panel)
    driver.click_row(driver.dock.mask_panel.class_list, 4)
    tool.width_box.setValue(40)
    driver.drag((250, 60), (250, 200))
    zoom = driver.viewer.scene.camera.zoom
    tool.polygon_button.click()
    for corner in [(20, 20), (120, 20), (120, 220)]:
        driver.drag(corner)
    driver.double_click((20, 220))
    assert driver.viewer.scene.camera.zoom == zoom

    with Image.open(result.folder / "qc-mask-edits.png") as image:
        is_fold = np.asarray(image.resize(SHAPE[::-1], Image.Resampling.NEAREST)) == 4
    assert is_fold[:, :180].sum() == pytest.approx(100 * 200, rel=0.08)
    assert is_fold[130, 180:].sum() == pytest.approx(40 / zoom / 0.5, abs=4)


def test_core_is_dragged_and_another_slide_opens_from_the_list(driver, tmp_path):
    image, centres = draw_microarray((3, 3))
    for name in ("a", "b"):
        Image.fromarray(image).save(tmp_path / f"{name}.png")
        pathseg.dearray(tmp_path / f"{name}.png", tmp_path / "out", mpp=24)
    driver.open(tmp_path / "out")
    driver.select_tab(driver.dock.cores)
    driver.drag(centres[0, 0], centres[0, 0] - (8, 0))
    assert driver.dock.cores.name_edit.text() == "A-1"

    driver.select_tab(driver.dock.slides)
    driver.click_row(driver.dock.slides.slide_list, 1)
    assert driver.controller.session.name == "b"
    result = pathseg.open_result(tmp_path / "out" / "a")
    assert result.summary["cores"]["is_corrected"]
    assert result.cores[0].geometry.centroid.x == pytest.approx(centres[0, 0][0] - 8, abs=1.5)
