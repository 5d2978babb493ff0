"""Exclusive file locks between threads, processes and the clients of a network file system."""

import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_RETRY_SECONDS = 0.02
_MAX_OPEN_ATTEMPTS = 8
_READ_WRITE_PERMISSIONS = 0o666


@contextmanager
def hold_lock(path: Path, *, wait: bool) -> Iterator[None]:
    """Hold an exclusive lock on the file `path`.

    The file and its parents are created, and the file is deleted on release. The operating system
    releases the lock of a process that dies. Raises `BlockingIOError` if the lock is held and
    `wait` is false.
    """
    from filelock import unlock_descriptor

    while (descriptor := _try_acquire_lock(path)) is None:
        if not wait:
            raise BlockingIOError
        time.sleep(_RETRY_SECONDS)
    try:
        yield
    finally:
        # POSIX must delete the file while it is locked. Windows and SMB refuse to delete an open
        # file, which makes it safe to delete it there after it is closed.
        is_deleted = _try_unlink(path)
        with suppress(OSError):
            unlock_descriptor(descriptor)  # a forked child may share the descriptor
        os.close(descriptor)
        if not is_deleted:
            _try_unlink(path)


def is_locked(path: Path) -> bool:
    """Return whether a live process holds the lock `path`. Creates no file."""
    from filelock import lock_descriptor

    try:
        descriptor = _open_lock_file(path, extra_flags=0)
        try:
            return not lock_descriptor(descriptor, blocking=False)
        finally:
            os.close(descriptor)
    except OSError:
        return False


def _try_acquire_lock(path: Path) -> int | None:
    """Return the locked descriptor of `path`, or None if the lock is already held."""
    from filelock import lock_descriptor

    failure_count = 0
    while True:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = _open_lock_file(path, extra_flags=os.O_CREAT)
        except FileNotFoundError, PermissionError:  # SMB reports these while a deletion is pending
            failure_count += 1
            if failure_count == _MAX_OPEN_ATTEMPTS:
                raise
            time.sleep(_RETRY_SECONDS)
            continue
        try:
            if not lock_descriptor(descriptor, blocking=False):
                os.close(descriptor)
                return None
            with suppress(FileNotFoundError):  # the previous holder has deleted the opened file
                if os.path.samestat(os.fstat(descriptor), path.stat()):
                    _copy_directory_permissions(path)
                    return descriptor
        except BaseException:
            os.close(descriptor)
            raise
        os.close(descriptor)


def _open_lock_file(path: Path, *, extra_flags: int) -> int:
    """NFS locks only a writable descriptor; elsewhere, read access to a lock file is enough."""
    try:
        return os.open(path, os.O_RDWR | extra_flags, _READ_WRITE_PERMISSIONS)
    except PermissionError:
        if not path.exists():
            raise
        return os.open(path, os.O_RDONLY)


def _copy_directory_permissions(path: Path) -> None:
    """Override the umask, which would keep other users out of a lock file that a kill leaves."""
    with suppress(OSError):
        if not path.is_symlink():
            path.chmod(stat.S_IMODE(path.parent.stat().st_mode) & _READ_WRITE_PERMISSIONS)


def _try_unlink(path: Path) -> bool:
    try:
        path.unlink(missing_ok=True)
    except OSError:
        return False
    return True
