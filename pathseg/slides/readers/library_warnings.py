"""Scoped suppression of a parser's warnings and log records, which can quote patient data."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast


class _ThreadFilter:
    """Selects what one package emits in the creating thread.

    It serves as the module pattern of a warning filter (`match`), and as a log filter (`filter`).
    """

    def __init__(self, package_name: str) -> None:
        self._package_name = package_name
        self.thread_id: int | None = threading.get_ident()

    def match(self, module_name: str) -> bool:
        is_in_package = module_name.partition(".")[0] == self._package_name
        return is_in_package and threading.get_ident() == self.thread_id

    def filter(self, _record: logging.LogRecord) -> bool:
        return threading.get_ident() != self.thread_id


@contextmanager
def suppress_library_warnings(package_name: str) -> Iterator[None]:
    """Drop the warnings and log records of `package_name`, in the calling thread only.

    It also works as a decorator. `warnings.catch_warnings` cannot be used: it is not thread-safe,
    and it affects all threads.
    """
    thread_filter = _ThreadFilter(package_name)
    entry = ("ignore", None, Warning, thread_filter, 0)
    warning_filters = cast(list[Any], warnings.filters)
    logger = logging.getLogger(package_name)
    warning_filters.insert(0, entry)
    logger.addFilter(thread_filter)
    try:
        yield
    finally:
        thread_filter.thread_id = None  # another thread may have copied the filter list
        logger.removeFilter(thread_filter)
        with suppress(ValueError):  # or reset it
            warning_filters.remove(entry)
