"""The lock between threads and users, and on a file system that cannot delete an open file."""

import os
import stat
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from pathseg.utils.locks import hold_lock, is_locked


def test_lock_excludes_threads_although_its_file_is_deleted(tmp_path):
    counter = [0]

    def increment(_):
        with hold_lock(tmp_path / "lock", wait=True):
            value = counter[0]
            time.sleep(0)
            counter[0] = value + 1

    with ThreadPoolExecutor(8) as executor:
        list(executor.map(increment, range(200)))
    assert counter == [200]
    assert list(tmp_path.iterdir()) == []


def test_held_lock_survives_probes_and_failed_attempts(tmp_path):
    path = tmp_path / "a ?#%20" / "lock"
    assert not is_locked(path)
    with hold_lock(path, wait=False):
        assert is_locked(path)
        with pytest.raises(BlockingIOError), hold_lock(path, wait=False):
            pass
        assert is_locked(path)


def test_lock_file_is_deleted_where_open_files_cannot_be(tmp_path, monkeypatch):
    unlink = os.unlink

    def unlink_if_closed(path):
        if str(path) in [file.path for file in psutil.Process().open_files()]:
            raise PermissionError(path)
        unlink(path)

    monkeypatch.setattr(os, "unlink", unlink_if_closed)
    with hold_lock(tmp_path.resolve() / "lock", wait=False):
        pass
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_lock_file_has_the_permissions_of_its_directory(tmp_path):
    tmp_path.chmod(0o770)
    with hold_lock(tmp_path / "lock", wait=False):
        assert stat.S_IMODE((tmp_path / "lock").stat().st_mode) == 0o660
