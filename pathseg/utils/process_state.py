"""Restoring the process-wide settings that a library call changes, for the host program.

Settings are recorded when the first of several concurrent calls starts, and restored when the last
one ends. What cannot be read back, such as the allocator's thresholds, is changed only by the
command line and by Dask workers.
"""

import logging
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

# Set by pathseg, or by importing a dependency. Other variables belong to the host's threads.
_ENVIRONMENT_VARIABLES = (
    "KMP_DUPLICATE_LIB_OK",
    "KMP_INIT_AT_FORK",
    "LD_LIBRARY_PATH",
    "ORT_DISABLE_TELEMETRY",
    "TORCHINDUCTOR_CACHE_DIR",
)
_TORCH_LOGGER_NAMES = ("timm", "torch.export")

_lock = threading.Lock()
_active_call_count = 0
_restorers: dict[str, Callable[[], object]] = {}


@contextmanager
def preserve_process_state() -> Iterator[None]:
    """Restore the warning filters, the environment and OpenCV's thread count on exit.

    It is reentrant and thread-safe, and also works as a decorator. `record_torch_state` adds
    torch's settings.
    """
    global _active_call_count
    with _lock:
        _active_call_count += 1
        _record_common_state()
    try:
        yield
    finally:
        with _lock:
            _active_call_count -= 1
            while _restorers and not _active_call_count:
                _, restore = _restorers.popitem()
                restore()


def record_torch_state(torch: Any) -> None:
    """Have `preserve_process_state` restore the thread count, generator and logging of `torch`.

    Call it before the first use of the `torch` module. It does nothing outside that context.
    Calls that do not use torch leave it out, since rewinding the generator would repeat the random
    numbers of a host thread.
    """
    with _lock:
        if not _active_call_count:
            return
        _record("torch threads", torch.set_num_threads, torch.get_num_threads())
        _record("torch generator", torch.set_rng_state, torch.get_rng_state())
        _record("disabled logging", logging.disable, logging.root.manager.disable)
        if not logging.root.handlers:
            _record("root handlers", _remove_default_root_handler)
        for logger in map(logging.getLogger, _TORCH_LOGGER_NAMES):
            _record(f"logger {logger.name}", logger.setLevel, logger.level)


def _record_common_state() -> None:
    _record("warning filters", _restore_warning_filters, warnings.filters, list(warnings.filters))
    for name in _ENVIRONMENT_VARIABLES:
        _record(f"variable {name}", _restore_variable, name, os.environ.get(name))
    cv2 = sys.modules.get("cv2")
    if cv2 is not None and hasattr(cv2, "getNumThreads"):  # another thread may be importing it
        _record("OpenCV threads", cv2.setNumThreads, cv2.getNumThreads())


def _record(key: str, restore: Callable[..., object], *arguments: object) -> None:
    _restorers.setdefault(key, partial(restore, *arguments))


def _restore_warning_filters(filter_list: Any, entries: list[Any]) -> None:
    """Rebind `filter_list` too: `catch_warnings` in overlapping threads leaves a copy in place."""
    if warnings.filters is not filter_list or filter_list != entries:
        warnings.filters = filter_list
        warnings.resetwarnings()  # also invalidates the registries of warnings already shown
        filter_list.extend(entries)


def _remove_default_root_handler() -> None:
    """ONNX Runtime's quantiser adds one, which would turn the host's `basicConfig` into a no-op."""
    for handler in list(logging.root.handlers):
        if type(handler) is logging.StreamHandler:
            logging.root.removeHandler(handler)


def _restore_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
