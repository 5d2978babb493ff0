"""The cells of one block: detected with a halo, outlined and measured."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from pathseg.blocks.block_reader import BlockReader, LoadedBlock
from pathseg.blocks.block_record import BlockRecord
from pathseg.blocks.quality_checks import compute_quality_metrics
from pathseg.cells.dab import measure_dab
from pathseg.cells.expansion import CellRays, expand_nuclei
from pathseg.cells.morphometry import measure_shapes
from pathseg.cells.outlines import (
    rasterise_outlines,
    refine_nucleus_outlines,
    round_outlines,
    transform_outlines,
)
from pathseg.cells.restaining import Restainer
from pathseg.cells.stain_vectors import StainVectors
from pathseg.cells.stains import measure_mean_stains
from pathseg.jobs.cells.slide_stains import estimate_ihc_stains, estimate_stored_white
from pathseg.jobs.cells.tissue_lookup import TissueLookup
from pathseg.methods.nuclei.plan import CellPlan, DetectedNuclei
from pathseg.results.cell_tables import UNITS_PER_PIXEL
from pathseg.typing import Float64Array, Mask, RgbImage
from pathseg.utils.geometry import PixelBox
from pathseg.utils.rasterisation import convert_box_to_polygon, rasterise_geometry
from pathseg.utils.threads import MapFunction

# A structured array with one record for each cell. Its fields are stored in checkpoints:
# - "outline" and "cell_outline": (vertices, 2) integers, in level-0 pixels times `UNITS_PER_PIXEL`
# - "is_own": whether the centre lies in the block, and not just outside it
# - those of `ShapeMeasurements`, "cell_area" and `CellPlan.extra_area_names`, in the length unit
# - "haematoxylin" and "eosin", or those of `dab.COLUMN_NAMES`
# - "detection_confidence": the probability of being a nucleus, if a network found it
# - "scores" and "region": class logits, if there are several classes
# - "tissue_probabilities": of `CellPlan.tissue_class_names`, if there are any
# - "tissue": the tissue label, or 0
type CellRecords = NDArray[np.void]

SEAM_TOLERANCE = 3  # pixels by which two blocks may disagree on a cell's centre


class BlockCellDetector:
    """Runs `plan` on the blocks of `reader`. `parallel_map` reads any sample that a fit needs.

    The analysed area is counted in each of the plan's ROIs, and then in each of `core_outlines`.
    Raises `SlideError` if the plan scores IHC and the slide has another stain.

    Attributes
    ----------
    parts
        The boxes to pass to `detect_cells`: the parts of the reader's blocks that hold tissue.
    stored_white : (3,) array
        The RGB value of the illumination, in the colours of the file.
    white : (3,) array
        The same in the colours of the blocks, after white balance.
    stain_vectors
        Those of an IHC slide; None for any other.
    """

    def __init__(
        self,
        plan: CellPlan,
        reader: BlockReader,
        parallel_map: MapFunction,
        core_outlines: Sequence[shapely.Geometry] = (),
    ) -> None:
        self.block_reader = reader
        self.parts = reader.list_parts(reader.blocks, plan, parallel_map)
        self._plan = plan
        self.stored_white = estimate_stored_white(reader, plan.stain)
        self.white = self.stored_white * reader.white_balance_gains
        self.stain_vectors: StainVectors | None = None
        self._restainer: Restainer | None = None
        if plan.stain == "ihc":
            self.stain_vectors, self._restainer = estimate_ihc_stains(
                reader, self.white, plan.ihc, parallel_map
            )
        downsample = reader.view.downsample
        self._units_per_view_pixel = np.array([downsample.x, downsample.y]) * UNITS_PER_PIXEL
        self._detect_nuclei = plan.prepare_detector(reader, self.white, parallel_map)
        self._roi_tree = shapely.STRtree([*plan.rois.values(), *core_outlines])
        shapely.prepare(reader.roi)

    def detect_cells(
        self, block: PixelBox, tissue: TissueLookup | None = None
    ) -> tuple[CellRecords | None, BlockRecord]:
        """Return the cells of `block`, or None if it has none, and the block's statistics.

        Cells up to `SEAM_TOLERANCE` outside the block are included, with "is_own" false.
        `tissue` gives the cells their tissue labels.
        """
        plan = self._plan
        loaded = self.block_reader.load_block(block, plan)
        if loaded is None:
            return None, BlockRecord(pixels=[])
        window = loaded.window
        if self._restainer:
            with window.timer.measure("read"):
                window = replace(window, pixels=self._restainer.restain_image(window.pixels))
        nuclei = self._detect_nuclei(window)
        outlines = nuclei.outlines
        if "radial" in plan.cell_settings.refine:
            with window.timer.measure("radial"):
                outlines = refine_nucleus_outlines(window.pixels, outlines, plan.cell_settings)
        with window.timer.measure("measure"):
            cells = self._measure_cells(loaded, nuclei, outlines, tissue) if len(outlines) else None
            record = self._build_block_record(loaded, tissue)
        view = self.block_reader.view
        return cells, record.add_unreadable_pixels(loaded.unreadable, loaded.write_box, view)

    def _measure_cells(
        self,
        loaded: LoadedBlock,
        nuclei: DetectedNuclei,
        outlines: Float64Array,
        tissue: TissueLookup | None,
    ) -> CellRecords | None:
        """Measure `nuclei`, whose final `outlines` are in window pixels; None if none is kept."""
        plan = self._plan
        read_box = loaded.window.read_box
        length_per_unit = plan.level_0_pixel_size / UNITS_PER_PIXEL
        stored_outlines = self._convert_to_stored_outlines(outlines, read_box)
        shapes = measure_shapes(transform_outlines(stored_outlines, scale=length_per_unit))
        level_0_centres = np.c_[shapes.x, shapes.y] / plan.level_0_pixel_size
        centres = level_0_centres * UNITS_PER_PIXEL / self._units_per_view_pixel

        is_kept = _is_inside_box(centres, loaded.block.expand_by(SEAM_TOLERANCE))
        is_kept &= self._is_on_readable_tissue(loaded, centres)
        if self.block_reader.roi is not None:
            is_kept &= shapely.intersects_xy(self.block_reader.roi, level_0_centres)
        if not is_kept.any():
            return None
        # The nuclei of the halo limit the cells of the block, so blocks agree at their seams.
        rays = expand_nuclei(outlines, plan.cell_settings.expansion_um / plan.grid.mpp)
        stain_columns, is_pigment = self._measure_stains(loaded.window.pixels, outlines, rays)
        is_kept &= ~is_pigment
        if not is_kept.any():
            return None
        cell_outlines = self._convert_to_stored_outlines(rays.compute_cell_outlines(), read_box)

        columns: dict[str, Any] = {
            "outline": stored_outlines,
            "cell_outline": cell_outlines,
            "cell_area": measure_shapes(cell_outlines.astype(float)).area * length_per_unit.prod(),
            "is_own": _is_inside_box(centres, loaded.block),
            **shapes._asdict(),
            **stain_columns,
            **{name: areas * plan.grid.mpp**2 for name, areas in nuclei.extra_areas.items()},
        }
        if nuclei.confidence is not None:
            columns["detection_confidence"] = nuclei.confidence
        if nuclei.scores is not None:
            columns |= {"scores": nuclei.scores, "region": nuclei.region_scores}
        if nuclei.tissue_probabilities is not None:
            columns["tissue_probabilities"] = nuclei.tissue_probabilities
        if tissue:
            columns["tissue"] = tissue.read_labels_at(centres)
        else:
            columns["tissue"] = np.zeros(len(centres), np.uint8)
        return _convert_to_records(columns)[is_kept]

    def _convert_to_stored_outlines(
        self, outlines: Float64Array, read_box: PixelBox
    ) -> NDArray[np.int32]:
        """Convert `outlines` from pixels of `read_box` to stored units, within the slide."""
        return round_outlines(
            transform_outlines(
                outlines,
                offset=(read_box.left, read_box.top),
                limit=self.block_reader.view.box.shape[::-1],
                scale=self._units_per_view_pixel,
            )
        )

    def _measure_stains(
        self, rgb: RgbImage, outlines: Float64Array, rays: CellRays
    ) -> tuple[dict[str, Float64Array], Mask]:
        """Return the stain columns of the nuclei `outlines`, and the mask of those of pigment."""
        if self.stain_vectors:
            return measure_dab(
                rgb,
                outlines,
                rays,
                white=self.white,
                vectors=self.stain_vectors,
                mpp=self._plan.grid.mpp,
            )
        haematoxylin, eosin = measure_mean_stains(
            rgb,
            rasterise_outlines(outlines, rgb.shape),
            object_count=len(outlines),
            white=self.white,
        ).T
        return {"haematoxylin": haematoxylin, "eosin": eosin}, np.zeros(len(outlines), np.bool_)

    def _is_on_readable_tissue(self, loaded: LoadedBlock, centres: Float64Array) -> Mask:
        """Test (N, 2) `centres`, which are in pixels of the analysis grid."""
        read_box = loaded.window.read_box
        is_valid = self.block_reader.get_tissue_mask(read_box)
        is_valid[loaded.write_box.get_slices_in(read_box)] &= ~loaded.unreadable
        x, y = (centres - (read_box.left, read_box.top)).astype(int).T
        return is_valid[y.clip(0, read_box.height - 1), x.clip(0, read_box.width - 1)]

    def _build_block_record(self, loaded: LoadedBlock, tissue: TissueLookup | None) -> BlockRecord:
        """Count the analysed pixels, by tissue label and by ROI, and check their quality."""
        window = loaded.window
        analysed = loaded.analysis_mask & ~loaded.unreadable
        if tissue:
            pixel_counts = tissue.count_label_pixels(analysed, loaded.write_box)
        else:
            pixel_counts = [int(np.count_nonzero(analysed))]
        is_tissue = analysed
        if tissue and tissue.non_tissue_labels and len(self._roi_tree):
            is_tissue = analysed & ~tissue.read_non_tissue_mask(loaded.write_box)
        return BlockRecord(
            pixels=pixel_counts,
            doubts=compute_quality_metrics(window, analysed, self._plan),
            seconds=window.timer,
            roi_pixels=self._count_roi_pixels(is_tissue, loaded.write_box),
        )

    def _count_roi_pixels(self, analysed: Mask, box: PixelBox) -> dict[str, int]:
        """Count the `analysed` pixels of `box` in each ROI and core, keyed by its index."""
        downsample = self.block_reader.view.downsample
        box_polygon = convert_box_to_polygon(box, downsample)
        pixel_counts = {}
        for index in self._roi_tree.query(box_polygon, predicate="intersects"):
            roi_mask = rasterise_geometry(self._roi_tree.geometries[index], box, downsample)
            pixel_counts[str(index)] = int(np.count_nonzero(analysed & roi_mask))
        return pixel_counts


def _is_inside_box(points: Float64Array, box: PixelBox) -> Mask:
    x, y = points.T
    return (box.left <= x) & (x < box.right) & (box.top <= y) & (y < box.bottom)


def _convert_to_records(columns: dict[str, NDArray[Any]]) -> CellRecords:
    """Pack `columns`. Floats get single precision, except positions, which need more on a slide."""
    fields = []
    for name, values in columns.items():
        is_measurement = values.dtype.kind == "f" and name not in {"x", "y"}
        fields.append((name, np.float32 if is_measurement else values.dtype, values.shape[1:]))
    records = np.empty(len(columns["x"]), fields)
    for name, values in columns.items():
        records[name] = values
    return records
