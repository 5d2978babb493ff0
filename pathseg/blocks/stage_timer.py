"""The time spent in each stage of a run."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


class StageTimer(dict[str, float]):
    """Seconds by stage name. The names become the keys of a summary's `seconds`."""

    @contextmanager
    def measure(self, stage: str) -> Iterator[None]:
        """Add the wall-clock duration of the context to `stage`."""
        start_time = time.perf_counter()
        yield
        self.add({stage: time.perf_counter() - start_time})

    def add(self, seconds: Mapping[str, float]) -> None:
        """Add `seconds`, stage by stage."""
        for stage, duration in seconds.items():
            self[stage] = self.get(stage, 0.0) + duration
