"""The job of `segment` and `refine`: tissue labels, and the files that are derived from them."""

from functools import partial
from typing import cast

from pathseg.blocks.adaptive_plan import AdaptiveLabelPlan
from pathseg.blocks.block_reader import BlockReader
from pathseg.blocks.block_record import BlockRecord
from pathseg.blocks.executors.base import BlockExecutor, BlockOutput, BlockTask
from pathseg.blocks.slide_plan import LabelPlan
from pathseg.blocks.stage_timer import StageTimer
from pathseg.jobs.job import Job, Reproduction
from pathseg.jobs.label_repair import LabelRepair
from pathseg.jobs.label_writer import BlockArrays, LabelWriter
from pathseg.jobs.run_summary import summarise_labels
from pathseg.progress import ProgressListener
from pathseg.results.file_names import LABELS_ZARR
from pathseg.results.summary import LabelSummary, RunSummary
from pathseg.results.workspace import Workspace
from pathseg.utils.geometry import PixelBox
from pathseg.utils.threads import MapFunction


class LabelJob(Job[LabelPlan, BlockReader]):
    """Computes the "labels" component of a result."""

    component = "labels"
    _repair: LabelRepair | None = None

    def prepare(self, reader: BlockReader, parallel_map: MapFunction) -> BlockReader:
        """Let an adaptive plan see the whole slide."""
        if isinstance(self.plan, AdaptiveLabelPlan) and self.plan.adapt:
            self.plan.adapt(reader, parallel_map)
        return reader

    def compute_component(
        self,
        workspace: Workspace,
        prepared: BlockReader,
        executor: BlockExecutor,
        listener: ProgressListener,
        timer: StageTimer,
    ) -> LabelSummary:
        """Label the blocks that `prepared` reads, and write all files of the labels."""
        reader = prepared
        checkpoint = self.open_checkpoint(workspace, LABELS_ZARR)
        writer = LabelWriter(workspace.path, self.plan, is_new=not checkpoint.records)

        def store_block(block: PixelBox, arrays: BlockArrays) -> None:
            writer.write_block(block, arrays)
            listener.on_block_done(block, arrays.labels)

        task = BlockTask(
            input_name=self.slide_input.name,
            compute=partial(_label_block, reader, self.plan),
            store=store_block,
        )
        listener.on_labelling_start(self.slide_input.name, self.plan)
        records = checkpoint.run_remaining_blocks(reader.blocks, task, executor, listener)
        parallel_map = executor.parallel_map
        if self._repair:
            class_count = len(self.plan.classes)
            restored_boxes = self._repair.restore_labels(writer.labels, class_count, parallel_map)
            writer.labels.build_pyramid(restored_boxes, parallel_map)
        files = writer.write_derived_files(reader, parallel_map, timer)
        summary = summarise_labels(self.provenance, reader, self.plan, records, timer)
        summary["files"] = files
        return self._repair.update_summary(summary) if self._repair else summary

    def start_repair(self, workspace: Workspace) -> None:
        """Have `compute_component` carry over whatever is intact of the stored labels."""
        super().start_repair(workspace)
        stored_labels = self.stored_components.labels
        self._repair = LabelRepair(workspace, stored_labels, self.assessment.damaged_files)

    @property
    def keeps_edits(self) -> bool:
        """True for a repair."""
        return self._repair is not None

    def check_reproduction(self, summary: RunSummary) -> Reproduction:
        """Compare the recomputed labels, which have `summary`, with the stored ones."""
        assert self._repair is not None
        return Reproduction(
            is_same_input=self._repair.is_reproduced,
            matches_summary=self._repair.matches_stored_summary(cast(LabelSummary, summary)),
        )


def _label_block(reader: BlockReader, plan: LabelPlan, block: PixelBox) -> BlockOutput:
    """Return the arrays to store for `block`, or None if it has no tissue, and its record."""
    labelled = reader.label_block(block, plan)
    record = BlockRecord.from_labelled_block(labelled, block, reader.view, len(plan.classes))
    if labelled is None:
        return None, record
    return BlockArrays(labelled.labels, labelled.uncertainty, labelled.patch_probabilities), record
