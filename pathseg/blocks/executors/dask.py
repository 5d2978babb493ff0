"""Blocks on a Dask distributed cluster: the client's side. `dask_worker` is the workers' side."""

import logging
import queue
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from pathseg.blocks.executors.base import BlockExecutor, BlockOutput, BlockTask, CompletedBlock
from pathseg.blocks.executors.dask_worker import SerialisedTask, compute_block, configure_worker
from pathseg.errors import Parameter, SlideError, UsageError, build_missing_extra_error
from pathseg.utils.geometry import PixelBox
from pathseg.utils.threads import MapFunction

logger = logging.getLogger(__name__)

_CONNECT_TIMEOUT_SECONDS = 20
_CLOSE_TIMEOUT_SECONDS = 2
_POLL_SECONDS = 0.5
_PENDING_BLOCKS_PER_THREAD = 4
_MAX_PENDING_BLOCKS = 256  # the output of each may wait in this process's memory


class DaskBlockExecutor(BlockExecutor):
    """Computes blocks on a cluster's workers, and stores them on the threads of `parallel_map`.

    `address` is the scheduler's. `decode_timeout` is the limit, in seconds, for one call of a
    decoder on a worker. Raises `UsageError` if the scheduler cannot be reached.
    """

    def __init__(self, parallel_map: MapFunction, address: str, decode_timeout: float) -> None:
        super().__init__(parallel_map)
        try:
            from distributed import Client
        except ImportError as error:
            raise build_missing_extra_error("A Dask scheduler", "cluster") from error
        self._address = address
        self._decode_timeout = decode_timeout
        try:
            self._client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise UsageError(
                t"{Parameter('scheduler', address)}: no Dask scheduler can be reached there "
                t"({error}). Give the address that the scheduler prints, such as tcp://host:8786."
            ) from error
        workers = self._client.nthreads()
        if not workers:
            logger.warning("The scheduler has no workers yet. Waiting for some.")
        # Workers import pathseg during the first slide's tissue detection. Dask cancels a future
        # to which there is no reference.
        self._warmup_futures = [
            self._client.submit(
                configure_worker, workers=[worker], allow_other_workers=True, pure=False
            )
            for worker in workers
        ]

    def close(self) -> None:
        """Disconnect from the scheduler."""
        with suppress(Exception):
            self._client.close(timeout=_CLOSE_TIMEOUT_SECONDS)

    def run_blocks(
        self, task: BlockTask, blocks: Sequence[PixelBox], scratch_directory: Path
    ) -> Generator[CompletedBlock]:
        """Compute and store `blocks`, and yield each with its record, in order of completion."""
        path = scratch_directory.absolute() / "work.pickle"
        serialised_task = SerialisedTask.from_task(task, path, self._decode_timeout)
        outputs = self._compute_blocks(serialised_task, iter(blocks))
        yield from self.parallel_map(lambda pair: task.store_output(*pair), outputs)

    def _compute_blocks(
        self, task: SerialisedTask, blocks: Iterator[PixelBox]
    ) -> Iterator[tuple[PixelBox, BlockOutput]]:
        """Keep the workers supplied with `blocks`, and yield each block with its output."""
        from distributed import KilledWorker

        client = self._client
        done_futures = queue.SimpleQueue[Any]()
        pending_blocks: dict[Any, PixelBox] = {}  # by future
        try:
            while client.status == "running":
                free_slot_count = max(0, self._get_max_pending_blocks() - len(pending_blocks))
                for block in islice(blocks, free_slot_count):
                    future = client.submit(compute_block, task, block, pure=False)
                    pending_blocks[future] = block
                    future.add_done_callback(done_futures.put)
                if not pending_blocks:
                    return
                for future, output in self._gather_outputs(done_futures):
                    if isinstance(output, BaseException):
                        raise output
                    yield pending_blocks.pop(future), output
        except KilledWorker as error:
            raise SlideError(
                f"{task.input_name}: several Dask workers crashed on this input: corrupt file or "
                "out of memory. Copy the file again, or give each thread 1 GB."
            ) from error
        except (CancelledError, OSError) as error:
            if isinstance(error, OSError) and error.filename:  # not a lost connection
                raise
        finally:
            with suppress(Exception):
                client.cancel(list(pending_blocks))
        raise SlideError(
            f"{task.input_name}: the connection to the scheduler at {self._address} was lost. "
            "Run again to resume."
        )

    def _get_max_pending_blocks(self) -> int:
        """Return how many blocks may be submitted at once, for the cluster's current size."""
        thread_count = max(1, sum(self._client.nthreads().values()))
        return min(_MAX_PENDING_BLOCKS, _PENDING_BLOCKS_PER_THREAD * thread_count)

    def _gather_outputs(
        self, done_futures: queue.SimpleQueue[Any]
    ) -> list[tuple[Any, BlockOutput | BaseException]]:
        """Wait briefly for `done_futures`, and return all that it holds, with their results."""
        try:
            futures = [done_futures.get(timeout=_POLL_SECONDS)]
        except queue.Empty:
            return []
        futures += [done_futures.get() for _ in range(done_futures.qsize())]
        return list(zip(futures, self._client.gather(futures), strict=True))
