"""The base class of the jobs that need only a slide's overview."""

from abc import abstractmethod
from pathlib import Path

from pathseg.blocks.block_reader import BlockReader
from pathseg.blocks.executors.base import BlockExecutor
from pathseg.blocks.slide_plan import SlidePlan
from pathseg.blocks.stage_timer import StageTimer
from pathseg.jobs.job import Job
from pathseg.jobs.run_summary import RESEARCH_USE_NOTICE
from pathseg.progress import ProgressListener
from pathseg.results.rendering.legends import PixelLength
from pathseg.results.summary import RunSummary, Status
from pathseg.results.workspace import Workspace
from pathseg.utils.library_versions import get_library_versions
from pathseg.utils.threads import MapFunction


class OverviewJob[PlanT: SlidePlan](Job[PlanT, BlockReader]):
    """Computes a component in one step, which is too short to need checkpoints."""

    processes_blocks = False

    @abstractmethod
    def write_component(
        self, directory: Path, reader: BlockReader, timer: StageTimer
    ) -> RunSummary:
        """Write the component's files into `directory`, and return its summary."""

    def prepare(self, reader: BlockReader, parallel_map: MapFunction) -> BlockReader:
        """Return `reader`, which has computed the overview."""
        return reader

    def compute_component(
        self,
        workspace: Workspace,
        prepared: BlockReader,
        executor: BlockExecutor,
        listener: ProgressListener,
        timer: StageTimer,
    ) -> RunSummary:
        """Call `write_component` for an emptied `workspace`."""
        listener.raise_if_cancelled()
        workspace.clear()  # the files of an interrupted job must not be published with these
        return self.write_component(workspace.path, prepared, timer)

    def get_thumbnail_pixel_length(self, reader: BlockReader) -> PixelLength:
        """Return the width of a pixel of the thumbnail of `reader`."""
        length = PixelLength.from_grid(self.plan.grid.exact_mpp, self.view.downsample)
        return length.scale_by(self.view.box.width / reader.overview.thumbnail.shape[1])

    def summarise_run(self, status: Status, warnings: list[str], files: list[str]) -> RunSummary:
        """Return the keys that all components have, with the slide's own warnings first."""
        return {
            "status": status,
            "warnings": self.view.slide.warnings + warnings,
            "input": self.provenance["input"],
            "model": self.provenance["model"],
            "settings": self.provenance["settings"],
            "versions": get_library_versions(),
            "notice": RESEARCH_USE_NOTICE,
            "files": files,
            "seconds": {},
        }
