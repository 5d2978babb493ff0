"""Locating this process's Linux control groups, of version 1 or 2."""

import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

_UNIFIED = ""  # the controller list of version 2 in /proc/self/cgroup


@dataclass(frozen=True, slots=True)
class _Mount:
    """A hierarchy whose group `root_group` appears at `directory`."""

    root_group: PurePosixPath
    directory: Path


def find_cgroup_directories(root: Path, controller: str) -> list[Path]:
    """Return the directories of our groups for `controller` and of their visible ancestors.

    The limits of all of them apply. `root` is the file system's root directory.
    """
    directories: list[Path] = []
    for line in _read_lines(root / "proc/self/cgroup"):
        _, controller_list, group = line.split(":", 2)
        for hierarchy in {controller, _UNIFIED} & set(controller_list.split(",")):
            mounts = _find_mounts(root, hierarchy) or _find_conventional_mounts(root, hierarchy)
            directories += _resolve_group(PurePosixPath(group), mounts)
    return directories


def _resolve_group(group: PurePosixPath, mounts: list[_Mount]) -> list[Path]:
    directories: list[Path] = []
    for mount in mounts:
        if group.is_relative_to(mount.root_group):
            relative_path = group.relative_to(mount.root_group)
            directories += [mount.directory / relative_path]
            directories += [mount.directory / parent for parent in relative_path.parents]
    # In a cgroup namespace the two paths may have different roots; the mount is then our group.
    return directories or [mount.directory for mount in mounts]


def _find_mounts(root: Path, hierarchy: str) -> list[_Mount]:
    """Parse /proc/self/mountinfo for `hierarchy`: a controller of version 1, or `_UNIFIED`."""
    mounts = []
    for line in _read_lines(root / "proc/self/mountinfo"):
        mount_text, _, file_system_text = line.partition(" - ")
        file_system_type = file_system_text.partition(" ")[0]
        options = file_system_text.rpartition(" ")[2]
        if hierarchy == _UNIFIED:
            is_match = file_system_type == "cgroup2"
        else:
            is_match = file_system_type == "cgroup" and hierarchy in options.split(",")
        if is_match:
            root_group, mount_point = map(_unescape_octal, mount_text.split(" ")[3:5])
            mounts.append(_Mount(PurePosixPath(root_group), root / mount_point.lstrip("/")))
    return mounts


def _find_conventional_mounts(root: Path, hierarchy: str) -> list[_Mount]:
    """Use systemd's layout, for sandboxes whose mountinfo does not list `hierarchy`."""
    base_directory = root / "sys/fs/cgroup"
    if hierarchy == _UNIFIED:
        directories = [base_directory, base_directory / "unified"]
    else:
        directories = [
            path for path in base_directory.glob("*") if hierarchy in path.name.split(",")
        ]
    return [_Mount(PurePosixPath("/"), directory) for directory in directories]


def _unescape_octal(text: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), text)


def _read_lines(path: Path) -> list[str]:
    """Return no lines if `path` is unreadable. Mount points need not be UTF-8."""
    try:
        return [os.fsdecode(line) for line in path.read_bytes().splitlines()]
    except OSError:
        return []
