"""The interface of block executors, and the task that they run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pathseg.blocks.block_record import BlockRecord
from pathseg.utils.geometry import PixelBox
from pathseg.utils.threads import MapFunction

# The values to store, or None if there are none, and the block's record.
type BlockOutput = tuple[Any, BlockRecord]
type CompletedBlock = tuple[PixelBox, BlockRecord]


@dataclass(frozen=True, slots=True, kw_only=True)
class BlockTask:
    """The work on each block of the input `input_name`.

    `compute` writes nothing and can be pickled, so any machine may run it. `store` runs only in the
    process that holds the result's lock, on any thread.
    """

    input_name: str
    compute: Callable[[PixelBox], BlockOutput]
    store: Callable[[PixelBox, Any], None]

    def store_output(self, block: PixelBox, output: BlockOutput) -> CompletedBlock:
        """Store the values that `compute` has returned for `block`, and time that in its record."""
        values, record = output
        if values is not None:
            with record.seconds.measure("write"):
                self.store(block, values)
        return block, record


class BlockExecutor(ABC):
    """Runs a `BlockTask` on many blocks. `parallel_map` uses this machine's threads."""

    def __init__(self, parallel_map: MapFunction) -> None:
        self.parallel_map = parallel_map

    @abstractmethod
    def run_blocks(
        self, task: BlockTask, blocks: Sequence[PixelBox], scratch_directory: Path
    ) -> Generator[CompletedBlock]:
        """Compute and store `blocks`, and yield each with its record, in any order.

        `scratch_directory` is the job's workspace, which all machines can read. Closing the
        generator cancels the blocks that have not started.
        """
