"""Running tasks off the GUI thread, and delivering their results and errors on it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from qtpy.QtCore import QObject, Signal

from pathseg.utils.process_state import preserve_process_state

type Callback = Callable[[], object]


class TaskRunner(QObject):
    """Runs one task at a time, in order of submission. `report_error` receives every exception.

    `pending_count` is the number of tasks whose outcome has not yet been delivered.
    """

    _task_finished = Signal(object)  # a `Callback` for the GUI thread, or None

    def __init__(self, report_error: Callable[[Exception], None]) -> None:
        super().__init__()
        self._report_error = report_error
        self._executor = ThreadPoolExecutor(max_workers=1)
        self._latest_tasks: dict[str, object] = {}
        self.pending_count = 0
        self._task_finished.connect(self._run_callback)

    def submit[Value](
        self,
        task: Callable[[], Value],
        on_result: Callable[[Value], object] | None = None,
        *,
        coalescing_key: str | None = None,
        on_failure: Callback | None = None,
    ) -> None:
        """Queue `task`. On the GUI thread, `on_result` gets its value, or `on_failure` is called.

        Of the waiting tasks with the same `coalescing_key`, only the last is run.
        """
        if coalescing_key:
            self._latest_tasks[coalescing_key] = task
        self.pending_count += 1
        # Recorded on the GUI thread: the worker could see napari's temporary warning filters.
        process_state = ExitStack()
        process_state.enter_context(preserve_process_state())

        def run_task() -> None:
            callback: Callback | None = None
            try:
                if not coalescing_key or self._latest_tasks[coalescing_key] is task:
                    value = task()
                    if on_result:
                        callback = partial(on_result, value)
            except Exception as error:  # the viewer must survive any fault
                callback = partial(self._handle_failure, error, on_failure)
            finally:
                process_state.close()
            self._task_finished.emit(callback)

        try:
            self._executor.submit(run_task)
        except RuntimeError:  # a result that is delivered after `wait_for_tasks` starts no task
            self.pending_count -= 1
            process_state.close()

    def wait_for_tasks(self) -> None:
        """Finish all tasks and accept no more. At Python's exit they could not start threads."""
        self._executor.shutdown()

    def _handle_failure(self, error: Exception, on_failure: Callback | None) -> None:
        if on_failure:
            on_failure()
        self._report_error(error)

    def _run_callback(self, callback: Callback | None) -> None:
        try:
            if callback:
                callback()
        finally:
            self.pending_count -= 1
