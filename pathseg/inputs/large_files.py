"""Change detection for input files that a fingerprint only samples.

A result records their modification times and a checksum of all their bytes. While the times are
the same, nothing is read; a changed time triggers a comparison of the checksum.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from pathseg.inputs import fingerprint
from pathseg.inputs.fingerprint import FileChangeDetector
from pathseg.results.summary import InputInfo, LargeFileRecord

ContentComparison = Literal["same", "changed", "unknown"]
_READ_BYTES = 4 << 20
# A run that ends before the checksum waits for it at most the longer of these two.
_MAX_WAIT_SECONDS = 0.5
_MAX_WAIT_FRACTION = 0.05  # of the run's duration


class LargeFileChecksum:
    """The CRC-32 of those files of `change_detector` that exceed `MAX_FULLY_HASHED_BYTES`."""

    def __init__(self, change_detector: FileChangeDetector) -> None:
        self._paths: list[Path] = []
        self._modification_times: list[int] = []
        for path, signature in zip(change_detector.paths, change_detector.signatures, strict=True):
            byte_count, modification_time = signature or (0, 0)
            if byte_count > fingerprint.MAX_FULLY_HASHED_BYTES:
                self._paths.append(path)
                self._modification_times.append(modification_time)
        self._checksum: str | None = None
        self._thread: threading.Thread | None = None
        self._is_cancelled = threading.Event()
        self._start_time = time.monotonic()

    def compare(self, input_info: InputInfo, *, result_time_ns: int, key: str) -> ContentComparison:
        """Compare the files with those of a stored result whose fingerprint is the same.

        Parameters
        ----------
        input_info
            The `input` of that result's summary.
        result_time_ns
            When that result was made.
        key
            The `key` of the input that has these files.
        """
        if not self._paths:
            return "same"
        record = input_info.get("large_files")
        if record is None:  # pathseg 0.3 made the result; a file at another path is a copy
            is_same_path = input_info["key"] == key
            is_modified = is_same_path and max(self._modification_times) > result_time_ns
            return "unknown" if is_modified else "same"
        if record["modified_ns"] == self._modification_times:
            self._checksum = self._checksum or record["crc32"]
            return "same"
        if record["crc32"] is None:
            return "unknown"
        if self._checksum is None:
            self._compute_checksum()
        return "same" if self._checksum == record["crc32"] else "changed"

    @contextmanager
    def compute_in_background(self) -> Iterator[None]:
        """Compute the checksum in a thread until the context exits, for `get_record`."""

        def compute_checksum() -> None:
            with suppress(OSError):  # the run reports an input that cannot be read
                self._compute_checksum()

        if self._paths and self._checksum is None:
            self._start_time = time.monotonic()
            self._thread = threading.Thread(target=compute_checksum, daemon=True)
            self._thread.start()
        try:
            yield
        finally:
            self._is_cancelled.set()

    def get_record(self) -> LargeFileRecord | None:
        """Return what a summary records, or None if no file is large. May wait for the thread."""
        if not self._paths:
            return None
        if self._thread is not None:
            duration = time.monotonic() - self._start_time
            self._thread.join(max(_MAX_WAIT_SECONDS, _MAX_WAIT_FRACTION * duration))
        return LargeFileRecord(modified_ns=list(self._modification_times), crc32=self._checksum)

    def _compute_checksum(self) -> None:
        from imagecodecs import zlibng_crc32

        checksum = 0
        buffer = memoryview(bytearray(_READ_BYTES))
        for path in self._paths:
            with path.open("rb", buffering=0) as file:
                while byte_count := file.readinto(buffer):
                    if self._is_cancelled.is_set():
                        return
                    checksum = zlibng_crc32(buffer[:byte_count], checksum)
        self._checksum = f"{checksum:08x}"
