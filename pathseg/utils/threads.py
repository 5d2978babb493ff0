"""The thread pool. Every heavy step releases the GIL, so threads are enough."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, Protocol

from pathseg.utils.resource_limits import get_default_worker_count

_PENDING_RESULTS_PER_WORKER = 4


class MapFunction(Protocol):
    """The built-in `map` for one iterable, or a parallel equivalent that keeps the order."""

    def __call__[Item, Value](
        self, function: Callable[[Item], Value], items: Iterable[Item], /
    ) -> Iterable[Value]: ...


class ThreadPool(ThreadPoolExecutor):
    """An executor that cancels its queued tasks on exit, so that an interrupt acts at once.

    `workers` is the number of threads; by default, as many as the cores and the memory allow.
    """

    def __init__(self, workers: int | None = None) -> None:
        self.worker_count = workers or get_default_worker_count()
        super().__init__(self.worker_count)

    def map_ordered[Item, Value](
        self, function: Callable[[Item], Value], items: Iterable[Item]
    ) -> Iterator[Value]:
        """Yield `function(item)` for each of `items` in order, holding only a few results at once.

        Unlike `Executor.map`, this waits for the running tasks if one fails or the consumer stops,
        so that none still writes to a result after its lock is released.
        """
        pending: deque[Future[Value]] = deque()
        try:
            for item in items:
                pending.append(self.submit(function, item))
                if len(pending) > _PENDING_RESULTS_PER_WORKER * self.worker_count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            wait([future for future in pending if not future.cancel()])

    def __exit__(self, *_: Any) -> None:
        self.shutdown(cancel_futures=True)


def run_with_opencv_seed[Value](seed: int, function: Callable[[], Value]) -> Value:
    """Call `function` in a new thread whose OpenCV generator starts from `seed`.

    That generator is thread-local and cannot be read, so the caller's could not be restored.
    """
    import cv2

    with ThreadPoolExecutor(1, initializer=cv2.setRNGSeed, initargs=(seed % 2**31,)) as executor:
        return executor.submit(function).result()
