"""The checkpoint of completed blocks, from which an interrupted job resumes."""

from collections.abc import Callable, Sequence
from contextlib import closing

from pathseg.blocks.block_record import BlockRecord
from pathseg.blocks.executors.base import BlockExecutor, BlockTask
from pathseg.progress import ProgressListener
from pathseg.results.workspace import Workspace
from pathseg.utils.allocator import release_freed_memory
from pathseg.utils.geometry import PixelBox

_MAX_BLOCKS_WITHOUT_MEMORY_RELEASE = 8
_STRIP_WIDTH_BLOCKS = 3


class BlockCheckpoint:
    """The completed blocks of a job, which are journaled in its workspace.

    Parameters
    ----------
    workspace
        Cleared unless it holds intact blocks with the same `cache_key`.
    cache_key
        A digest of all that the blocks depend on.
    store_name
        The directory in the workspace to which blocks are written.
    check_input
        Raises if the input has changed. A block that was read meanwhile is never journaled.

    Attributes
    ----------
    records
        The record of each completed block, by `format_block_name`.
    """

    def __init__(
        self, workspace: Workspace, cache_key: str, store_name: str, check_input: Callable[[], None]
    ) -> None:
        self._workspace = workspace
        self._cache_key = cache_key
        self._check_input = check_input
        journal = workspace.resume_blocks(cache_key, store_name)
        self.records = {name: BlockRecord(**fields) for name, fields in journal.items()}

    def run_remaining_blocks(
        self,
        blocks: Sequence[PixelBox],
        task: BlockTask,
        executor: BlockExecutor,
        listener: ProgressListener,
    ) -> list[BlockRecord]:
        """Run `task` on those of `blocks` that are not complete, and return the records of all.

        `listener` is told of each block, and can cancel the run between two blocks.
        """
        records = self.records
        remaining_blocks = _sort_into_strips(
            [block for block in blocks if format_block_name(block) not in records],
            block_size=max((block.width for block in blocks), default=1),
        )
        listener.on_block_progress(task.input_name, len(records), len(blocks))
        listener.raise_if_cancelled()
        if len(remaining_blocks) > _MAX_BLOCKS_WITHOUT_MEMORY_RELEASE:
            release_freed_memory()
        completed_blocks = executor.run_blocks(task, remaining_blocks, self._workspace.path)
        with closing(completed_blocks):  # no thread may write once the lock is released
            for block, record in completed_blocks:
                self._check_input()
                name = format_block_name(block)
                self._workspace.record_block(self._cache_key, name, vars(record))
                records[name] = record
                listener.on_block_progress(task.input_name, len(records), len(blocks))
                listener.raise_if_cancelled()
        if len(records) > _MAX_BLOCKS_WITHOUT_MEMORY_RELEASE:
            release_freed_memory()
        return [records[format_block_name(block)] for block in blocks]


def _sort_into_strips(blocks: Sequence[PixelBox], *, block_size: int) -> list[PixelBox]:
    """Order `blocks` down vertical strips, so that the tiles of a block's halo are still cached."""
    strip_width = _STRIP_WIDTH_BLOCKS * block_size
    return sorted(blocks, key=lambda block: (block.left // strip_width, block.top, block.left))


def format_block_name(block: PixelBox) -> str:
    """Return the key of `block` in the journal: its left and top coordinates."""
    return f"{block.left},{block.top}"
