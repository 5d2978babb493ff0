"""Drawing batches ahead of time in worker processes, since a GPU outruns one sampler."""

import multiprocessing
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from itertools import count

from pathseg.data.augmentation.geometry import Crop

type BatchFunction = Callable[[int], Crop]  # of a step's index

_QUEUED_BATCHES_PER_WORKER = 2
_worker_function: BatchFunction


@contextmanager
def prefetch_batches(
    draw_batch: BatchFunction, *, first_step: int, worker_count: int
) -> Iterator[Iterator[Crop]]:
    """Yield an endless iterator over `draw_batch(step)`, from `first_step` on.

    The workers are forked, so that they share the examples' memory and do not import the user's
    script again. Where processes cannot fork, the batches are drawn on demand.
    """
    if "fork" not in multiprocessing.get_all_start_methods():
        yield map(draw_batch, count(first_step))
        return
    context = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(worker_count, context, _start_worker, (draw_batch,))
    steps = count(first_step)
    # Python warns of forking beside threads. The workers use none of those threads' locks.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        futures = deque(
            pool.submit(_draw_batch, next(steps))
            for _ in range(worker_count * _QUEUED_BATCHES_PER_WORKER)
        )

    def iterate_batches() -> Iterator[Crop]:
        for step in steps:
            futures.append(pool.submit(_draw_batch, step))
            yield futures.popleft().result()

    try:
        yield iterate_batches()
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(draw_batch: BatchFunction) -> None:
    global _worker_function
    _worker_function = draw_batch


def _draw_batch(step: int) -> Crop:
    return _worker_function(step)
