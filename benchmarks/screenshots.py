"""Write the figures of the README and the manual, from the demo slide. Use `xvfb-run`."""

import argparse
import sys
import tempfile
from pathlib import Path

import napari
from PIL import Image

import pathseg
from pathseg.batch.demo import write_demo_slide

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.viewer_driver import ViewerDriver

PANEL_SIDE = 448  # pixels
PANEL_GAP = 8
# Points are (x, y) in level-0 pixels.
CORRECTIVE_STROKE = [(305, 40), (325, 100), (355, 165)]
SCRIBBLES = {
    "gland": [
        [(60, 60), (120, 150), (150, 230)],
        [(260, 40), (270, 120)],
        [(430, 40), (440, 200)],
        [(300, 380), (350, 440)],
        [(70, 280), (90, 400), (150, 480)],
    ],
    "stroma": [
        [(170, 310), (260, 280), (340, 285)],
        [(480, 300), (470, 480)],
        [(210, 380), (235, 480)],
    ],
}


def save_screenshot(driver: ViewerDriver, output_path: Path) -> None:
    driver.wait(500)
    rgba = driver.viewer.window.screenshot(flash=False)
    Image.fromarray(rgba[..., :3]).save(output_path, quality=78)


def save_demo_figure(slide_path: Path, output_path: Path) -> None:
    """Save the sample beside the overlays of its tissue classes and of its graded cells."""
    output_directory = slide_path.parent / "demo"
    pathseg.segment(slide_path, output_directory)
    result = pathseg.find_cells(
        slide_path, output_directory, stain="ihc", ihc={"compartment": "cytoplasm"}
    )
    paths = [slide_path, result.file("overlay.png"), result.file("cells-overlay.png")]
    figure = Image.new("RGB", (3 * PANEL_SIDE + 2 * PANEL_GAP, PANEL_SIDE), "white")
    for index, path in enumerate(paths):
        panel = Image.open(path).convert("RGB").resize((PANEL_SIDE, PANEL_SIDE))
        figure.paste(panel, (index * (PANEL_SIDE + PANEL_GAP), 0))
    figure.save(output_path, quality=85)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("docs", type=Path, help="directory to write the figures to")
    docs_directory = parser.parse_args().docs
    viewer = napari.Viewer()
    viewer.window.resize(1280, 700)
    _, dock = viewer.window.add_plugin_dock_widget("pathseg")
    driver = ViewerDriver(viewer, dock)

    with tempfile.TemporaryDirectory() as output_directory:
        slide_path = Path(output_directory, "colon.tiff")
        write_demo_slide(slide_path)
        pathseg.segment(slide_path, output_directory)
        result = pathseg.find_cells(slide_path, output_directory)
        overlay = Image.open(result.folder / "cells-overlay.png")
        overlay.save(docs_directory / "cells.jpg", quality=85)

        save_demo_figure(slide_path, docs_directory / "result.jpg")

        driver.open(result.folder)
        dock.run_controls.output_directory_edit.setText("out")
        save_screenshot(driver, docs_directory / "viewer-result.jpg")

        driver.controller.find_layer("cells").visible = False
        driver.press("c")
        save_screenshot(driver, docs_directory / "viewer-compare.jpg")

        driver.select_tab(dock.correct)
        dock.correct.class_list.setCurrentRow(0)
        driver.drag(*CORRECTIVE_STROKE)
        save_screenshot(driver, docs_directory / "viewer-correct.jpg")

        driver.select_tab(dock.teach)
        for class_name, scribbles in SCRIBBLES.items():
            driver.submit_text(dock.teach.class_name_edit, class_name)
            for points in scribbles:
                driver.drag(*points)
        save_screenshot(driver, docs_directory / "viewer-teach.jpg")

        driver.select_tab(dock.cells)
        driver.choose_item(dock.cells.stain_selector, "IHC: haematoxylin and DAB")
        driver.choose_item(dock.cells.compartment_selector, "cytoplasm")
        dock.run_controls.overwrite_box.setChecked(True)
        dock.run_controls.output_directory_edit.setText(output_directory)
        driver.click(dock.cells, "Run on slide")
        driver.controller.find_layer("labels").visible = False
        points = driver.controller.require_session().require_cells().points
        driver.hover(points[len(points) // 2])
        save_screenshot(driver, docs_directory / "viewer-score.jpg")
        viewer.close()


if __name__ == "__main__":
    main()
