"""The job of `pathseg dearray`: the cores of a tissue microarray, detected or read back."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import cv2
import shapely
import shapely.affinity

from pathseg.blocks.block_reader import BlockReader
from pathseg.blocks.stage_timer import StageTimer
from pathseg.errors import Parameter, SlideError
from pathseg.inputs.core_map import MetadataByName
from pathseg.jobs.assessment import RerunRequest
from pathseg.jobs.job import Reproduction
from pathseg.jobs.overview_job import OverviewJob
from pathseg.jobs.stored_state import compute_file_sha256
from pathseg.methods.overview import CorePlan
from pathseg.preprocessing.core_detection import MIN_RADIUS, CoreDetection, detect_cores
from pathseg.preprocessing.quality_mask import QualityClass
from pathseg.results import file_names
from pathseg.results.core_table import write_core_table
from pathseg.results.cores import (
    Core,
    GridPosition,
    attach_metadata,
    compute_cores_digest,
    read_cores_geojson,
    write_cores_geojson,
)
from pathseg.results.file_names import CORES_GEOJSON
from pathseg.results.rendering.core_overlays import write_core_images
from pathseg.results.summary import CoreSummary, RunSummary, compute_status
from pathseg.results.workspace import Workspace
from pathseg.utils.geometry import PixelBox, Spacing
from pathseg.utils.morphology import upsample_mask
from pathseg.utils.rasterisation import rasterise_geometry

_MAX_LISTED_NAMES = 5
_CORRECTION_ADVICE = f"Check {file_names.CORES_OVERLAY_PNG}, and correct {CORES_GEOJSON} in QuPath."


class CoreJob(OverviewJob[CorePlan]):
    """Computes the "cores" component of a result. A corrected `cores.geojson` is never written."""

    component = "cores"
    _is_repairing_geojson = False

    def start_repair(self, workspace: Workspace) -> None:
        """Detect the cores again if their file is damaged. The publication backs that file up."""
        super().start_repair(workspace)
        self._is_repairing_geojson = CORES_GEOJSON in self.assessment.damaged_files

    def write_component(
        self, directory: Path, reader: BlockReader, timer: StageTimer
    ) -> CoreSummary:
        """Detect the cores or read them back, join them to the core map, and write their files."""
        stored_path = self.result_directory / CORES_GEOJSON
        geojson_path = directory / CORES_GEOJSON
        is_corrected = self._has_corrections()
        with timer.measure("cores"):
            if is_corrected:
                cores, warnings = read_cores_geojson(stored_path), list[str]()
            else:
                detected_cores, warnings = self._detect_cores(reader)
                write_cores_geojson(geojson_path, detected_cores)
                cores = read_cores_geojson(geojson_path)  # with the rounding of the file
            metadata, map_sha256 = self._join_core_map(cores)
            if not is_corrected:
                write_cores_geojson(geojson_path, attach_metadata(detected_cores, metadata))
            elif self.stored_state.is_summary_truncated:  # every unstaged file is then backed up
                geojson_path.write_bytes(stored_path.read_bytes())
            cores = attach_metadata(cores, metadata)
            scale = self.plan.grid.scale
            write_core_table(directory / file_names.CORES_CSV, cores, scale.mpp if scale else None)
        with timer.measure("pictures"):
            pixel_length = self.get_thumbnail_pixel_length(reader)
            write_core_images(directory, self.view, reader.overview.thumbnail, cores, pixel_length)

        stored = self.stored_components.cores
        if metadata:
            warnings += _list_map_warnings(cores, metadata)
        elif stored and stored["metadata"] and not map_sha256:
            warnings.append("The cores changed, and have no patients. Give the core map again.")
        present_count = sum(not core.is_missing for core in cores)
        status = compute_status(has_unreadable_tiles=False, has_content=present_count > 0)
        return {
            **self.summarise_run(status, warnings, list(file_names.CORE_FILES)),
            "row_count": max((core.row or 0 for core in cores), default=0),
            "column_count": max((core.column or 0 for core in cores), default=0),
            "count": present_count,
            "missing_count": len(cores) - present_count,
            "is_corrected": is_corrected,
            "digest": compute_cores_digest(cores),
            "geojson_sha256": compute_file_sha256(stored_path if is_corrected else geojson_path),
            "core_map_sha256": map_sha256,
            "metadata": metadata,
        }

    def check_reproduction(self, summary: RunSummary) -> Reproduction:
        """Compare the recomputed cores, which have `summary`, with the stored ones."""
        recomputed = cast(CoreSummary, summary)
        stored = self.stored_components.cores
        return Reproduction(
            is_same_input=stored is not None and recomputed["digest"] == stored["digest"],
            matches_summary=stored is not None
            and recomputed["geojson_sha256"] == stored["geojson_sha256"],
        )

    def _build_rerun_request(self) -> RerunRequest:
        core_map = self.plan.core_map
        map_sha256 = core_map.sha256 if core_map else None
        return replace(super()._build_rerun_request(), core_map_sha256=map_sha256)

    def _has_corrections(self) -> bool:
        """Return whether the stored `cores.geojson` is a user's, and is to be read back."""
        is_discarded = self.assessment.replaces_cores or self._is_repairing_geojson
        return self.stored_state.has_core_edits and not is_discarded

    def _join_core_map(self, cores: Sequence[Core]) -> tuple[MetadataByName, str | None]:
        """Return the metadata of `cores`, and the hash of its map: the given or the stored one."""
        if (core_map := self.plan.core_map) and cores:
            return core_map.join_cores(cores, self.slide_input.name), core_map.sha256
        if core_map:
            return {}, core_map.sha256
        stored = self.stored_components.cores
        # A new detection with other outlines may name the cores differently.
        if stored and (
            self._has_corrections()
            or not self.assessment.is_outdated
            or compute_cores_digest(cores) == stored["digest"]
        ):
            return stored["metadata"], stored["core_map_sha256"]
        return {}, None

    def _detect_cores(self, reader: BlockReader) -> tuple[list[Core], list[str]]:
        """Return the cores on the thumbnail of `reader`, in level-0 pixels, and warnings."""
        overview = reader.overview
        slide_box = self.view.slide.box
        box = PixelBox.from_shape(overview.thumbnail.shape)
        downsample = Spacing(slide_box.width / box.width, slide_box.height / box.height)
        is_dark_field = reader.is_dark_field or bool(self.view.slide.channels)
        is_pen, is_foreign = (
            upsample_mask(overview.quality_mask.select_classes(quality_class), box, box)
            for quality_class in (QualityClass.PEN, QualityClass.FOREIGN_OBJECT)
        )
        is_excluded = is_pen
        if self.roi is not None:
            is_excluded = is_pen | ~rasterise_geometry(self.roi, box, downsample)
        detection = detect_cores(
            cv2.bitwise_not(overview.thumbnail) if is_dark_field else overview.thumbnail,
            is_excluded=is_excluded,
            is_foreign=is_foreign,
            radius=self._compute_nominal_radius(box),
        )
        cores = []
        for core in detection.cores:
            circle = shapely.Point(core.x, core.y).buffer(core.radius)
            cores.append(
                Core(
                    name=GridPosition(core.row + 1, core.column + 1).name,
                    geometry=shapely.affinity.scale(
                        circle, downsample.x, downsample.y, origin=(0, 0)
                    ),
                    is_missing=core.is_missing,
                )
            )
        warnings = _list_detection_warnings(detection)
        stored = self.stored_components.cores
        if self._is_repairing_geojson and stored and stored["is_corrected"]:
            warnings.append(
                f"The corrected {CORES_GEOJSON} was damaged, so the cores were detected again."
            )
        return cores, warnings

    def _compute_nominal_radius(self, thumbnail_box: PixelBox) -> float | None:
        """Return the given radius of the cores in pixels of the thumbnail, if there is one."""
        diameter_um, scale = self.plan.diameter_um, self.plan.grid.scale
        if diameter_um is None or scale is None:
            return None
        pixel_area_um2 = scale.mpp.x * scale.mpp.y * self.view.slide.box.area / thumbnail_box.area
        radius = diameter_um / 2 / math.sqrt(pixel_area_um2)
        if not MIN_RADIUS / 2 <= radius <= max(thumbnail_box.shape) / 2:
            raise SlideError(
                t"{self.slide_input.name}: {Parameter('core_diameter_um', diameter_um)} is too "
                t"{'small' if radius < MIN_RADIUS else 'large'} for this image. Give the diameter "
                t"in µm, such as 600, and check the pixel size."
            )
        return radius


def _list_detection_warnings(detection: CoreDetection) -> list[str]:
    if not detection.cores:
        return [
            "No grid of cores was found. If this is a microarray, give the diameter of its cores."
        ]
    if not detection.is_regular:
        return [
            f"The tissue lies on no regular grid, so the names are unreliable. {_CORRECTION_ADVICE}"
        ]
    if detection.off_grid_count:
        return [
            f"Pieces of tissue off the grid were left out: {detection.off_grid_count}. "
            + _CORRECTION_ADVICE
        ]
    return []


def _list_map_warnings(cores: Sequence[Core], metadata: MetadataByName) -> list[str]:
    """Return warnings if `metadata` omits some missing `cores`, or is empty for present ones."""
    warnings = []
    if any(core.is_missing and core.name not in metadata for core in cores):
        warnings.append(
            "The core map omits positions that hold no core, such as the gaps between sectors. "
            f"Check the patients in {file_names.CORES_CSV}."
        )
    names = [core.name for core in cores if not core.is_missing and not any(core.metadata.values())]
    if not names:
        return warnings
    listed_names = ", ".join(names[:_MAX_LISTED_NAMES])
    if len(names) > _MAX_LISTED_NAMES:
        listed_names += f" and {len(names) - _MAX_LISTED_NAMES} more"
    warnings.append(
        f"The core map is empty at {listed_names}, where there is tissue. Check that it is not "
        "rotated or mirrored."
    )
    return warnings
