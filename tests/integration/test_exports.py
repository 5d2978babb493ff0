"""Each export format, read back by an independent library."""

import shutil
import subprocess
from xml.etree import ElementTree

import highdicom
import numpy as np
import pydicom
import pytest
import shapely
import tifffile
import wsidicom
from support.jobs import read_result_contents
from support.slides import (
    downsample_image,
    make_tissue_texture,
    paste_on_glass,
    write_dicom,
    write_leica,
    write_tissue_image,
)

import pathseg
from pathseg.cli.main import main

CLASS_NAMES = ['=<script>"it\'s"&', "間質\\é"]
ALL_FORMATS = "png,ome-tiff,asap-xml,dicom-seg,dicom-ann"
SMALL_ROI = "300,500,400,400"  # of the DICOM series, inside its tissue


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    """A DICOM series with levels of 0.5, 1 and 2 µm/px, and a label image."""
    directory = tmp_path_factory.mktemp("in") / "case"
    series_uid = pydicom.uid.generate_uid()
    pixels = paste_on_glass(make_tissue_texture(900, 1300), top=500, left=300, shape=(1500, 1900))
    for factor in (1, 2, 4):
        level_pixels = downsample_image(pixels, factor)
        write_dicom(directory / f"{factor}.dcm", level_pixels, mpp=factor / 2, series=series_uid)
    write_dicom(
        directory / "label.dcm", pixels[:99, :99], mpp=9, series=series_uid, image_flavour="LABEL"
    )
    return directory


@pytest.fixture(scope="module")
def exported(series, tmp_path_factory):
    """A result in every format, with cells, nested holes, and class names that need escaping."""
    output_directory = tmp_path_factory.mktemp("out")
    speckles = (np.random.default_rng(0).random((75, 95)) > 0.7).astype(np.uint8)
    pathseg.refine(series, speckles, output_directory, class_names=CLASS_NAMES, analysis_mpp=1.4)
    pathseg.find_cells(series, output_directory)
    assert main(["export", str(output_directory), "--export", ALL_FORMATS]) == 0
    return pathseg.open_result(output_directory / "case")


def rasterise_polygons(labelled_rings, result):
    """Return the label under each label pixel's centre, from (label, level-0 points) pairs."""
    height, width = result.labels.shape
    input_info = result.summary["input"]
    y, x = (np.mgrid[:height, :width] + 0.5).reshape(2, -1)
    centres = shapely.points(x * input_info["width"] / width, y * input_info["height"] / height)
    polygons = [shapely.Polygon(points) for _, points in labelled_rings]
    assert shapely.is_valid(polygons).all()
    polygon_indices, pixel_indices = shapely.STRtree(centres).query(polygons, predicate="contains")
    assert len(set(pixel_indices)) == len(pixel_indices)
    labels = np.zeros(height * width, np.uint8)
    labels[pixel_indices] = np.array([label for label, _ in labelled_rings])[polygon_indices]
    return labels.reshape(height, width)


def read_asap_polygons(path):
    """Return a (group name, points) pair for each annotation."""
    return [
        (
            annotation.get("PartOfGroup"),
            [(float(vertex.get("X")), float(vertex.get("Y"))) for vertex in annotation[0]],
        )
        for annotation in ElementTree.parse(path).iter("Annotation")
    ]


def test_dicom_segmentation_is_aligned_with_a_source_level(exported, series):
    segmentation = highdicom.seg.segread(exported.file("segmentation.dcm"))
    level = highdicom.imread(series / "2.dcm")
    assert [uids[2] for uids in segmentation.get_source_image_uids()] == [level.SOPInstanceUID]
    assert np.allclose(
        segmentation.get_volume_geometry().affine[:, 1:], level.get_volume_geometry().affine[:, 1:]
    )
    position = segmentation.PerFrameFunctionalGroupsSequence[-1].PlanePositionSlideSequence[0]
    row = position.RowPositionInTotalImagePixelMatrix - 1
    assert position.XOffsetInSlideCoordinateSystem == pytest.approx(20 - row / 1000)


def test_dicom_segmentation_holds_the_nearest_labels(exported):
    segmentation = highdicom.seg.segread(exported.file("segmentation.dcm"))
    actual = segmentation.get_total_pixel_matrix(combine_segments=True)
    labels = exported.labels[:]
    rows = ((np.arange(750) + 0.5) * labels.shape[0] / 750).astype(int)
    columns = ((np.arange(950) + 0.5) * labels.shape[1] / 950).astype(int)
    np.testing.assert_array_equal(actual, labels[np.ix_(rows, columns)])
    assert set(np.unique(actual)) == {0, 1, 2}
    assert segmentation.PatientName == "Secret^Patient"
    segment_labels = [segment.SegmentLabel for segment in segmentation.SegmentSequence]
    assert segment_labels == [CLASS_NAMES[0], "間質/é"]


def test_dicom_annotations_hold_every_polygon(exported):
    path = exported.file("annotations.dcm")
    *region_groups, cell_group = highdicom.ann.annread(path).get_annotation_groups()
    regions = [
        (group.number, ring) for group in region_groups for ring in group.get_graphic_data("2D")
    ]
    np.testing.assert_array_equal(rasterise_polygons(regions, exported), exported.labels[:])

    outlines = [shapely.Polygon(ring) for ring in cell_group.get_graphic_data("2D")]
    centres = shapely.get_coordinates(shapely.centroid(outlines))
    assert np.allclose(centres, np.c_[exported.cells["x"], exported.cells["y"]], atol=0.02)
    assert np.allclose(cell_group.get_measurements()[1][:, 0], exported.cells["area_um2"])
    assert cell_group.annotated_property_type.meaning == "Nucleus"

    rings = [shapely.LinearRing(points) for _, points in regions]
    rings += list(shapely.get_exterior_ring(outlines))
    assert shapely.is_ccw(rings).all()  # with y up, so clockwise on the screen
    (wsidicom_instance,) = wsidicom.AnnotationInstance.open([path])
    assert sum(map(len, wsidicom_instance.groups)) == len(rings) > 100


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dicom3tools")
@pytest.mark.parametrize(
    ("file_name", "object_type"),
    [("segmentation.dcm", "Segmentation"), ("annotations.dcm", "MicroscopyBulkSimpleAnnotations")],
)
def test_dciodvfy_reports_no_error(exported, file_name, object_type):
    process = subprocess.run(["dciodvfy", exported.file(file_name)], capture_output=True)
    lines = process.stderr.decode(errors="replace").splitlines()
    assert object_type in lines
    # Its 2022 release reports this of any group in 2D, although the attribute is absent.
    false_positive = "<CommonZCoordinateValue> = <>"
    assert [line for line in lines if "Error" in line and false_positive not in line] == []


def test_asap_xml_holds_the_labels(exported):
    polygons = read_asap_polygons(exported.file("regions.xml"))
    regions = [(CLASS_NAMES.index(name) + 1, points) for name, points in polygons]
    np.testing.assert_array_equal(rasterise_polygons(regions, exported), exported.labels[:])


def test_asap_xml_holds_the_cell_outlines(exported):
    outlines = [np.ravel(points) for _, points in read_asap_polygons(exported.file("cells.xml"))]
    assert np.allclose(outlines, exported.cells["outline"].to_pylist())


def test_asap_coordinates_are_relative_to_the_scanner_canvas(tmp_path):
    slide_path = tmp_path / "a.scn"
    write_leica(slide_path, make_tissue_texture(300, 400), left=500, top=700)
    result = pathseg.segment(slide_path, tmp_path / "out", export="asap-xml")
    points = np.vstack([points for _, points in read_asap_polygons(result.file("regions.xml"))])
    assert np.allclose([points.min(0), points.max(0)], [(500, 700), (900, 1000)], atol=1)
    result_in_roi = pathseg.segment(slide_path, tmp_path / "roi", roi=result.file("regions.xml"))
    np.testing.assert_array_equal(result_in_roi.labels[:], result.labels[:])


def test_ome_tiff_holds_the_label_pyramid(result, tmp_path):
    result_copy = pathseg.export(shutil.copytree(result.folder, tmp_path / "a"), "ome-tiff")
    with tifffile.TiffFile(result_copy.file("labels.ome.tiff")) as tiff:
        levels = [level.asarray() for level in tiff.series[0].levels]
    assert len(levels) == 2
    for actual, expected in zip(levels, result.pyramid, strict=True):
        np.testing.assert_array_equal(actual, expected[:])


def test_ome_xml_describes_the_labels(exported):
    ome = ElementTree.fromstring(tifffile.tiffcomment(exported.file("labels.ome.tiff")))
    mpp = float(ome.find(".//{*}Pixels").get("PhysicalSizeX"))
    assert mpp == exported.summary["labels"]["mpp"][0]
    assert [entry.text for entry in ome.findall(".//{*}M")] == CLASS_NAMES


def test_patient_attributes_reach_only_dicom_files(exported):
    paths = [path for path in exported.folder.parent.rglob("*") if path.is_file()]
    identifying_names = {path.name for path in paths if b"Secret" in path.read_bytes()}
    assert identifying_names == {"segmentation.dcm", "annotations.dcm"}


def test_later_export_equals_export_during_the_run(tmp_path):
    image_path = write_tissue_image(tmp_path / "a.png")
    formats = ["asap-xml", "ome-tiff", "png"]
    expected = pathseg.segment(image_path, tmp_path / "during", mpp=1.4, export=formats)
    unexported = pathseg.segment(image_path, tmp_path / "later", mpp=1.4)
    image_path.unlink()
    actual = pathseg.export(unexported, formats)
    assert read_result_contents(actual.folder) == read_result_contents(expected.folder)


def test_annotations_keep_the_users_codes_when_cells_are_added(series, tmp_path):
    codes = {"Other": {"scheme": "SCT", "value": "85756007", "meaning": "Tissue"}}
    pathseg.segment(
        series, tmp_path, model="epithelium", export="dicom-ann", dicom={"codes": codes}
    )
    result = pathseg.find_cells(series, tmp_path, roi=SMALL_ROI)
    groups = highdicom.ann.annread(result.file("annotations.dcm")).get_annotation_groups()
    code_values = {group.label: group.annotated_property_type.value for group in groups}
    assert (code_values["other"], code_values["nucleus"]) == ("85756007", "84640000")


def test_later_dicom_export_needs_the_analysed_slide(series, tmp_path):
    list_path = tmp_path / "list.csv"
    list_path.write_text(f"path,id\n{series},case-7")
    result = pathseg.segment(list_path, tmp_path / "out", roi=SMALL_ROI)
    with pytest.raises(pathseg.SlideError, match="slide case-7") as raised:
        pathseg.export(result, "dicom-seg")
    assert raised.value.parameter == "slide"
    with pytest.raises(pathseg.SlideError, match=r"other\.png"):
        pathseg.export(result, "dicom-seg", slide=write_tissue_image(tmp_path / "other.png"))
    assert pathseg.export(result, "dicom-seg", slide=list_path).file("segmentation.dcm").exists()


def test_dicom_export_of_another_format_fails_before_any_work(tmp_path):
    image_path = write_tissue_image(tmp_path / "a.png")
    with pytest.raises(pathseg.SlideError, match=r"a\.png: .*DICOM slide"):
        pathseg.segment(image_path, tmp_path / "out", mpp=1, export="dicom-seg")
    assert not (tmp_path / "out" / "a").exists()


def test_export_does_not_replace_a_users_file(tmp_path):
    image_path = write_tissue_image(tmp_path / "a.png")
    result = pathseg.segment(image_path, tmp_path / "out", mpp=1.4)
    (result.folder / "regions.xml").write_text("mine")
    with pytest.raises(pathseg.ResultError, match=r"regions\.xml"):
        pathseg.export(result, "asap-xml")
    with pytest.raises(pathseg.SlideError, match=r"regions\.xml"):
        pathseg.segment(image_path, tmp_path / "out", mpp=1.4, export="asap-xml")
    pathseg.segment(image_path, tmp_path / "out", mpp=1.4, overwrite=True)
    assert (result.folder / "regions.xml").read_text() == "mine"


def test_malformed_patient_attributes_are_never_copied_or_quoted(series, tmp_path, monkeypatch):
    header = pydicom.dcmread(series / "4.dcm")
    with pydicom.config.disable_value_validation():
        header.PatientBirthDate = "1961-02-03"
        header.PatientSex = "Male"
        header.StudyTime = "10:15"
        header.save_as(tmp_path / "a.dcm")
    result = pathseg.segment(tmp_path / "a.dcm", tmp_path / "out", export="dicom-seg,dicom-ann")
    assert not pydicom.dcmread(result.file("segmentation.dcm")).PatientBirthDate

    monkeypatch.setattr(highdicom.seg, "Segmentation", lambda **_: int("Secret"))
    with pytest.raises(pathseg.SlideError, match="ValueError") as raised:
        pathseg.export(result, "dicom-seg", overwrite=True)
    assert "Secret" not in str(raised.value)
