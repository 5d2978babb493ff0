"""The report in a real browser, after its output directory has been zipped and moved."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image
from selenium.webdriver import ActionChains
from selenium.webdriver.support.wait import WebDriverWait
from support import browser
from support.slides import write_tissue_image

import pathseg

pytestmark = [
    pytest.mark.gui,
    pytest.mark.skipif(not browser.IS_INSTALLED, reason="needs chromium and its driver"),
]
NAMES = ["<script>alert(1)<", "=1+1", "a\"b'c&amp;", "слайд 標本 #2"]
CORRUPT_FILE_NAME = "<img src=x onerror=alert(1)>.svs"
INPUT_COLUMN = 1
STATUS_COLUMN = 2
FRACTIONS_COLUMN = 4
TISSUE_AREA_COLUMN = 6


@pytest.fixture(scope="module")
def report_path(slide, tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    for shift, name in enumerate(NAMES):
        write_tissue_image(directory / "in" / f"{name}.png", shift=shift)
    (directory / "in" / CORRUPT_FILE_NAME).write_text("broken")
    pathseg.segment_batch(directory / "in", directory / "out", mpp=1.4, model="epithelium")
    pathseg.refine(slide, np.eye(11, 15, dtype=np.uint8), directory / "out", class_names=NAMES[:2])
    archive = shutil.make_archive(directory / "archive", "zip", directory / "out")
    shutil.rmtree(directory / "out")
    shutil.unpack_archive(archive, directory / "moved #1")
    return directory / "moved #1" / "report.html"


@pytest.fixture(scope="module")
def driver():
    with browser.start_chromium() as driver:
        yield driver


@pytest.fixture
def page(driver, report_path):
    driver.get(report_path.as_uri())
    yield driver
    assert not driver.get_log("browser")


def read_column(page, column_number):
    cells = page.find_elements("css selector", f"tbody td:nth-child({column_number})")
    return [cell.text for cell in cells if cell.is_displayed()]


def test_markup_in_names_is_displayed_as_text(page):
    file_names = {path.rpartition("\n")[2] for path in read_column(page, INPUT_COLUMN)}
    assert {f"{name}.png" for name in NAMES} < file_names
    assert NAMES[0] in page.find_element("id", "compositions").text
    assert f"{CORRUPT_FILE_NAME}: " in page.find_element("tag name", "tbody").text
    assert len(page.find_elements("tag name", "script")) == 1


def open_slide_page(page, name):
    page.find_element("link text", name).click()
    WebDriverWait(page, 30, 0.05).until(
        lambda _: page.find_elements("css selector", "[data-ready]")
    )


def read_map(page):
    page.execute_async_script("requestAnimationFrame(arguments[0])")
    content = page.find_element("tag name", "canvas").screenshot_as_png
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"), float)


def read_screen_mpp(page):
    length, unit = page.find_element("id", "scale").text.split()
    bar_width = page.find_element("css selector", "#scale b").rect["width"]
    return float(length) * {"µm": 1, "mm": 1000}[unit] / bar_width


def test_thumbnails_are_embedded(page):
    sources = [image.get_attribute("src") for image in page.find_elements("css selector", "td img")]
    assert [source[:15] for source in sources] == ["data:image/jpeg"] * 5


def test_plot_has_a_bar_with_the_fractions_of_each_slide(page):
    bars = page.find_elements("css selector", "#compositions a")
    texts = list(filter(None, read_column(page, FRACTIONS_COLUMN)))
    assert len(bars) == len(texts) == 5
    for bar, text in zip(bars, texts, strict=True):
        heights = [
            float(part.get_attribute("height")) for part in bar.find_elements("tag name", "rect")
        ]
        expected = [float(line[:-1]) for line in text.splitlines() if line.endswith("%")]
        np.testing.assert_allclose(100 * np.divide(heights, sum(heights)), expected, atol=0.06)


def test_slide_page_zooms_to_scale_and_switches_its_overlay_off(page, tissue):
    open_slide_page(page, "section.svs")
    assert NAMES[0] in page.find_element("id", "layers").text
    tinted = read_map(page)
    page.find_element("id", "overlay").click()
    plain = read_map(page)
    centre_y, centre_x = len(plain) // 2, plain.shape[1] // 2
    centre = np.s_[centre_y - 100 : centre_y + 100, centre_x - 100 : centre_x + 100]
    screen_mpp = read_screen_mpp(page)
    radius = round(100 * screen_mpp / 1.4)
    tissue_colour = tissue[550 - radius : 550 + radius, 750 - radius : 750 + radius].mean(
        axis=(0, 1)
    )
    assert np.abs(plain[centre].mean(axis=(0, 1)) - tissue_colour).max() < 4
    assert np.abs(tinted[centre] - plain[centre]).mean() > 15
    is_stained = np.ptp(plain[centre_y - 20 : centre_y + 20], axis=2).mean(axis=0) > 15
    assert np.ptp(np.flatnonzero(is_stained)) * screen_mpp == pytest.approx(1200 * 1.4, rel=0.02)
    ActionChains(page).double_click(page.find_element("tag name", "canvas")).perform()
    assert np.abs(read_map(page) - plain).mean() > 5
    assert read_screen_mpp(page) == pytest.approx(screen_mpp / 2, rel=0.02)


def test_heading_sorts_its_column_with_empty_cells_last(page):
    heading = page.find_element("css selector", f"th:nth-child({TISSUE_AREA_COLUMN}) button")
    for is_descending in (False, True):
        heading.click()
        *areas, failed_input_area = read_column(page, TISSUE_AREA_COLUMN)
        assert areas == sorted(areas, key=float, reverse=is_descending)
        assert not failed_input_area


def test_details_show_the_provenance(page):
    open_slide_page(page, f"{NAMES[-1]}.png")
    assert NAMES[-1] in page.find_element("tag name", "h1").text
    page.find_element("tag name", "summary").click()
    assert "fingerprint" in page.find_element("tag name", "pre").text


def test_search_box_filters_rows(page):
    page.find_element("tag name", "input").send_keys("failed")
    assert read_column(page, STATUS_COLUMN) == ["failed"]
