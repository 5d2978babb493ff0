"""Blocks on this machine's threads."""

from collections.abc import Generator, Sequence
from pathlib import Path

from pathseg.blocks.executors.base import BlockExecutor, BlockTask, CompletedBlock
from pathseg.utils.geometry import PixelBox


class ThreadBlockExecutor(BlockExecutor):
    """Computes and stores each block on one thread of `parallel_map`."""

    def run_blocks(
        self, task: BlockTask, blocks: Sequence[PixelBox], scratch_directory: Path
    ) -> Generator[CompletedBlock]:
        """Compute and store `blocks`, and yield each with its record, in order."""

        def run_block(block: PixelBox) -> CompletedBlock:
            return task.store_output(block, task.compute(block))

        yield from self.parallel_map(run_block, blocks)
