"""The default number of workers follows a container's limits on CPU and memory."""

import os

import pytest

from pathseg.utils.resource_limits import get_default_worker_count


@pytest.mark.parametrize(
    ("cgroups", "cgroup_files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000", "memory.max": "max"}, 2),
        ("0::/job/step", {"job/step/cpu.max": "max 100000", "job/memory.max": "2100000000"}, 4),
        ("0::/", {"memory.max": "300000000"}, 1),
        (
            "3:cpu,cpuacct:/docker/1",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            3,
        ),
        (
            "4:memory:/\n1:cpu:/",
            {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"},
            6,
        ),
    ],
)
def test_worker_count_follows_cgroup_limits(tmp_path, monkeypatch, cgroups, cgroup_files, expected):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 6)
    files = {f"sys/fs/cgroup/{name}": content for name, content in cgroup_files.items()}
    files["proc/self/cgroup"] = cgroups
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert get_default_worker_count(tmp_path) == expected
