"""The names of the files in a result directory and in a batch's output directory.

Their docstrings are the reference of output files in the manual.
"""

SUMMARY_JSON = "summary.json"
"""The status, areas, counts, scores, warnings and provenance. It is written last, so a result is
complete exactly when it exists."""

# Written by `pathseg qc`, or else by `segment`, or else by `cells`.
QC_MASK_PNG = "qc-mask.png"
"""The quality mask, as one channel over the whole scanned area: 0 glass or unscanned, 1 usable
tissue, 2 pen, 3 other foreign object, 4 fold, 5 out of focus."""

# Written by `pathseg segment` and `pathseg refine`.
LABELS_ZARR = "labels.ome.zarr"
"""The tissue labels, as an OME-NGFF 0.4 (Zarr 2) pyramid from the analysis resolution down. Its
scale is in µm, or in pixels without a pixel size."""
REGIONS_GEOJSON = "regions.geojson"
"""The labels as polygons, which QuPath imports."""
OVERLAY_PNG = "overlay.png"
"""A thumbnail of up to 1600 px, tinted by class. Classes named stroma, other or background are not
tinted."""
PREVIEW_JPEG = "preview.jpg"
"""The overlay, and up to three close-ups."""
LABELS_MAP_JS = "labels-map.js"
"""The labels for the report's zoomable map."""
UNCERTAINTY_ZARR = "uncertainty.ome.zarr"
"""The probability that each label is wrong, from 0 to 255."""
UNCERTAINTY_PNG = "uncertainty.png"
"""That probability over the thumbnail, from purple at 0 to yellow at one half."""
PATCHES_CSV = "patches.csv"
"""From a patch classifier: each patch's `x`, `y`, `width` and `height` in level-0 pixels, and its
`prob_<class>` after the grid CRF."""
HEATMAP_PNG = "heatmap.png"
"""From a patch classifier: those probabilities, from purple at 0 to yellow at 1. It shows the
second class of two, or else a panel for each class."""
LABEL_FILES = (
    LABELS_ZARR,
    REGIONS_GEOJSON,
    OVERLAY_PNG,
    PREVIEW_JPEG,
    LABELS_MAP_JS,
    UNCERTAINTY_ZARR,
    UNCERTAINTY_PNG,
    PATCHES_CSV,
    HEATMAP_PNG,
)

# Written by `pathseg cells`.
CELLS_CSV = "cells.csv"
"""A row for each cell, with its position, shape, stain densities, class and IHC grade."""
CELLS_PARQUET = "cells.parquet"
"""The same table, and each nucleus's `outline` as x, y, x, y, ... in level-0 pixels."""
CELLS_GEOJSON = "cells.geojson"
"""QuPath cell objects in the same order, with the cell's `geometry`, its `nucleusGeometry`, and its
`id` and numeric columns as `measurements`. They are classified by cell class and grade. Without
cell expansion they are detections."""
CELL_REGIONS_CSV = "cell-regions.csv"
"""Counts, densities, scores and graph statistics: a row for all cells, and one for each tissue
class, ROI and core."""
CELLS_OVERLAY_PNG = "cells-overlay.png"
"""The outlines on a small image. For a slide, the cell density or the IHC-positive fraction, from
purple to yellow. Hot spots are circled."""
CELLS_PREVIEW_JPEG = "cells-preview.jpg"
"""That overlay, with close-ups."""
CELLS_MAP_JS = "cells-map.js"
"""The cells for the report's zoomable map."""
CELLS_MASK_PNG = "cells-mask.png"
"""White where cells were detected, before any ROI is applied. `measure` takes the areas for cell
densities from it."""
CELL_FILES = (
    CELLS_CSV,
    CELLS_PARQUET,
    CELLS_GEOJSON,
    CELL_REGIONS_CSV,
    CELLS_OVERLAY_PNG,
    CELLS_PREVIEW_JPEG,
    CELLS_MAP_JS,
    CELLS_MASK_PNG,
)

# Written by `pathseg qc`.
QC_OVERLAY_PNG = "qc-overlay.png"
"""A thumbnail on which the tissue is outlined, and each artefact is tinted."""
QC_MAP_JS = "qc-map.js"
"""The slide's image for the report's zoomable map."""
QC_REGIONS_GEOJSON = "qc-regions.geojson"
"""The quality mask as QuPath annotations, in level-0 pixels."""
QC_FILES = (QC_OVERLAY_PNG, QC_MAP_JS, QC_REGIONS_GEOJSON)

# Written by `pathseg dearray`. A user may replace the GeoJSON with a corrected one.
CORES_CSV = "cores.csv"
"""A row for each grid position: `name`, `row` and `column` (from 1), `x` and `y` (level-0 pixels),
`diameter_um`, `missing` (`true` or `false`), and the core map's columns."""
CORES_GEOJSON = "cores.geojson"
"""The same as QuPath TMA cores, with `patient` as their `Case ID`. You may replace it with a
corrected file."""
CORES_OVERLAY_PNG = "cores-overlay.png"
"""The cores' outlines and names on a thumbnail."""
CORES_MAP_JS = "cores-map.js"
"""The cores for the report's zoomable map."""
CORE_FILES = (CORES_CSV, CORES_GEOJSON, CORES_OVERLAY_PNG, CORES_MAP_JS)

# Written on request, by `pathseg.exports`.
LABELS_PNG = "labels.png"
"""Format `png`: the labels as one channel, at the input's full size. It looks black in an image
viewer, because the values are 0, 1, 2 and so on."""
INSTANCES_PNG = "instances.png"
"""Format `png`: each nucleus's `id` at the input's full size, in 16 bits, for up to 65,535
cells."""
LABELS_TIFF = "labels.ome.tiff"
"""Format `ome-tiff`: the label pyramid, with its pixel size and class names. The levels are
SubIFDs, which OpenSlide does not read."""
REGIONS_XML = "regions.xml"
"""Format `asap-xml`: the tissue polygons, in a group for each class."""
CELLS_XML = "cells.xml"
"""Format `asap-xml`: the cells' polygons, in a group for each class."""
SEGMENTATION_DCM = "segmentation.dcm"
"""Format `dicom-seg`: a tiled binary DICOM Segmentation, with a segment for each class."""
ANNOTATIONS_DCM = "annotations.dcm"
"""Format `dicom-ann`: DICOM bulk annotations, with a group of polygons for each class of regions
and of cells, and the cells' areas."""
EXPORT_FILES = (
    LABELS_PNG,
    INSTANCES_PNG,
    LABELS_TIFF,
    REGIONS_XML,
    CELLS_XML,
    SEGMENTATION_DCM,
    ANNOTATIONS_DCM,
)

# Written by the viewer.
EDITS_GEOJSON = "edits.geojson"
"""Every saved correction as a line or a polygon, with its `label` and `radius`, in level-0
pixels."""
ORIGINAL_LABELS_ZARR = "original-labels.ome.zarr"
"""The labels before any correction; `Result.original_labels` in Python."""
UNSAVED_EDITS_DIRECTORY = "unsaved-edits"
"""A directory of the corrections that have not been saved."""
# These are listed in no summary, and no command replaces them.
QC_MASK_EDITS_PNG = "qc-mask-edits.png"
"""Corrections of the quality mask, which the next run applies."""
SCRIBBLES_GEOJSON = "scribbles.geojson"
"""The scribbles of the tab Teach."""
CELL_CLICKS_GEOJSON = "cell-clicks.geojson"
"""The example cells of the tab Classify."""

# Every name that a summary's `files` can list.
OUTPUT_FILES = (
    *LABEL_FILES,
    *CELL_FILES,
    *QC_FILES,
    QC_MASK_PNG,
    *CORE_FILES,
    *EXPORT_FILES,
    EDITS_GEOJSON,
    ORIGINAL_LABELS_ZARR,
)

# Beside those, and listed in no summary: what `pathseg measure` reads, and what it writes.
INPUT_RECORD_JSON = "input-record.json"
"""The ROIs of a run, and the extra columns of its slide list. `measure` reads it."""
CELL_DISTANCES_CSV = "cell-distances.csv"
"""Each cell's `id`, position, classes, IHC `grade`, and `distance_um` to the invasive front:
negative inside the tumour bed, and empty if there is no front."""
TUMOUR_BED_GEOJSON = "tumour-bed.geojson"
"""The tumour bed and both margins, as polygons."""
OBJECTS_CSV = "objects.csv"
"""A row for each gland or nest of the last run with `--objects`."""
OBJECTS_GEOJSON = "objects.geojson"
"""The outlines of those objects."""

# The staging directory, and the intermediate data in it that is never published.
WORKSPACE_DIRECTORY = "unfinished"
"""A directory of work in progress, from which an interrupted run resumes."""
CELL_BLOCKS_DIRECTORY = "cell-blocks"
PATCHES_ZARR = "patches.zarr"

# In the output directory of a batch.
BATCH_TABLE_CSV = "summary.csv"
"""A row for each input, with its status, areas, counts, scores and warnings."""
REPORT_HTML = "report.html"
"""The report: a sortable table of all inputs, with thumbnails and plots of the cohort."""
MEASUREMENTS_CSV = "measurements.csv"
"""From `measure`: the long table, with a row for each input, region, class and measure."""
MEASUREMENTS_PARQUET = "measurements.parquet"
"""The same table in Parquet format."""
WIDE_MEASUREMENTS_CSV = "measurements-wide.csv"
"""From `measure`: a row for each slide or core, and a column for each measure."""
PATIENT_MEASUREMENTS_CSV = "measurements-by-patient.csv"
"""From `measure`, if there is a patient column: a row for each patient and marker."""
MEASUREMENT_TABLES = (
    MEASUREMENTS_CSV,
    MEASUREMENTS_PARQUET,
    WIDE_MEASUREMENTS_CSV,
    PATIENT_MEASUREMENTS_CSV,
)
REPORT_PAGES_DIRECTORY = "report-pages"
"""A directory with each slide's page of the report."""
REGION_DIRECTORY_PREFIX = "region-"  # of the batch that holds the viewer's run on a region
