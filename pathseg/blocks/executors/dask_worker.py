"""What runs on a Dask worker, and how a task gets there.

A slide's task is pickled once, into its workspace, and each Dask task names that file and a block.
A worker that dies therefore holds no state, and the scheduler can place any block anywhere.
"""

import hashlib
import io
import pickle
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from uuid import uuid4

import cv2

from pathseg.blocks.executors.base import BlockOutput, BlockTask
from pathseg.errors import SlideError
from pathseg.slides.errors import translate_read_errors
from pathseg.utils.allocator import enable_memory_reuse
from pathseg.utils.decode_watchdog import build_timeout_message, find_timed_out_inputs
from pathseg.utils.geometry import PixelBox
from pathseg.utils.library_versions import get_library_versions

_POLL_SECONDS = 0.5
_LOAD_LOCK_TIMEOUT_SECONDS = 2
_load_lock = threading.Lock()


@dataclass(frozen=True, slots=True, kw_only=True)
class SerialisedTask:
    """A reference to the pickled `compute` function of a `BlockTask`."""

    input_name: str
    pickle_path: Path
    sha256: str  # of the pickle
    paths: tuple[Path, ...]  # kept out of the pickle, since they may name a patient
    library_versions: tuple[tuple[str, str], ...]
    decode_timeout: float  # in seconds
    run_id: str  # stops a worker from reusing a slide that it opened for an earlier run

    @classmethod
    def from_task(cls, task: BlockTask, pickle_path: Path, decode_timeout: float) -> SerialisedTask:
        """Pickle `task.compute` to `pickle_path`, and return the reference to it."""
        import cloudpickle

        paths: list[Path] = []

        class PathExtractingPickler(cloudpickle.Pickler):
            def persistent_id(self, value: object) -> int | None:
                if not isinstance(value, Path):
                    return None
                paths.append(value)
                return len(paths) - 1

        content = io.BytesIO()
        PathExtractingPickler(content).dump(task.compute)
        pickle_path.write_bytes(content.getbuffer())
        return cls(
            input_name=task.input_name,
            pickle_path=pickle_path,
            sha256=hashlib.sha256(content.getbuffer()).hexdigest(),
            paths=tuple(paths),
            library_versions=tuple(get_library_versions().items()),
            decode_timeout=decode_timeout,
            run_id=uuid4().hex,
        )


def configure_worker() -> None:
    """Tune the allocator and OpenCV for a process whose threads each compute a block."""
    enable_memory_reuse()
    cv2.setNumThreads(1)


def compute_block(task: SerialisedTask, block: PixelBox) -> BlockOutput | BaseException:
    """Compute `block` in a new thread, so that a decoder that hangs blocks none of Dask's.

    An exception is returned, because Dask would log the arguments of a task that raises one.
    """
    output = Future[BlockOutput | BaseException]()

    def compute_output() -> None:
        try:
            with ExitStack() as stack:
                if _load_lock.acquire(timeout=_LOAD_LOCK_TIMEOUT_SECONDS):  # its holder may hang
                    stack.callback(_load_lock.release)
                compute = _load_task(task)
            with translate_read_errors(task.input_name):
                output.set_result(compute(block))
        except BaseException as error:
            output.set_result(error)

    thread = threading.Thread(target=compute_output, daemon=True)
    thread.start()
    while not wait([output], _POLL_SECONDS).done:
        if find_timed_out_inputs(_POLL_SECONDS, task.decode_timeout, thread.ident):
            return SlideError(t"{task.input_name}: {build_timeout_message(task.decode_timeout)}")
    return output.result()


@lru_cache(2)
def _load_task(task: SerialisedTask) -> Callable[[PixelBox], BlockOutput]:
    """Unpickle the `compute` function of `task`, after checking the versions and the checksum."""
    for name, version in task.library_versions:
        if get_library_versions().get(name) != version:
            raise SlideError(
                f"{task.input_name}: a Dask worker lacks {name} {version}. Install the same "
                "versions on all machines."
            )
    try:
        content = task.pickle_path.read_bytes()
    except OSError:
        content = b""
    if hashlib.sha256(content).hexdigest() != task.sha256:  # nothing else is ever unpickled
        raise SlideError(
            f"{task.input_name}: a Dask worker cannot see {task.pickle_path.parent}. Mount the "
            "slides and the results at the same paths on every machine."
        )

    class PathRestoringUnpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> Path:
            return task.paths[index]

    configure_worker()
    return PathRestoringUnpickler(io.BytesIO(content)).load()
