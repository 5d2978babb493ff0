"""CPU and memory limits under the cgroup layouts of distributions and container runtimes."""

import os

import pytest

from pathseg.utils.resource_limits import get_core_limit, get_memory_limit

GIGABYTE = 10**9


def format_mount(mount_point, options=None, root_group="/"):
    file_system = f"cgroup cgroup rw,{options}" if options else "cgroup2 cgroup2 rw"
    return f"30 25 0:26 {root_group} {mount_point} rw,nosuid shared:9 - {file_system}"


def make_quota_files(directory, core_count):
    return {
        f"{directory}/cpu.cfs_quota_us": core_count * 100_000,
        f"{directory}/cpu.cfs_period_us": 100_000,
    }


LAYOUTS = {
    "centos-7": (
        "4:cpuacct,cpu:/slurm/job\n3:memory:/slurm/job\n2:cpuset:/other",
        [
            format_mount("/sys/fs/cgroup/cpu,cpuacct", "cpuacct,cpu"),
            format_mount("/sys/fs/cgroup/memory", "memory"),
        ],
        make_quota_files("sys/fs/cgroup/cpu,cpuacct/slurm", 3)
        | make_quota_files("sys/fs/cgroup/cpu,cpuacct/slurm/job", -1)
        | make_quota_files("sys/fs/cgroup/cpu,cpuacct/other", 1)
        | {"sys/fs/cgroup/memory/slurm/job/memory.limit_in_bytes": GIGABYTE},
    ),
    "centos-7-without-mountinfo": (
        "4:cpuacct,cpu:/job\n3:memory:/job",
        [],
        make_quota_files("sys/fs/cgroup/cpu,cpuacct/job", 3)
        | {"sys/fs/cgroup/memory/job/memory.limit_in_bytes": GIGABYTE},
    ),
    "subgroup-of-a-container-root": (
        "4:cpu:/docker/a/inner\n3:memory:/docker/a/inner",
        [
            format_mount("/sys/fs/cgroup/cpu", "cpu", "/docker/a"),
            format_mount("/sys/fs/cgroup/memory", "memory", "/docker/a"),
        ],
        make_quota_files("sys/fs/cgroup/cpu/inner", 3)
        | {"sys/fs/cgroup/memory/inner/memory.stat": f"hierarchical_memory_limit {GIGABYTE}"},
    ),
    "hybrid-with-other-mount-points": (
        "3:memory:/job\n0::/job",
        [format_mount(r"/cgroup/my\040memory", "memory"), format_mount("/cgroup/unified")],
        {
            "cgroup/unified/job/cpu.max": "250000 100000",
            "cgroup/my memory/job/memory.limit_in_bytes": GIGABYTE,
        },
    ),
    "namespace-with-another-root": (
        "0::/",
        [format_mount("/sys/fs/cgroup", root_group="/kubepods/pod")],
        {"sys/fs/cgroup/cpu.max": "300000 100000", "sys/fs/cgroup/memory.max": GIGABYTE},
    ),
}


@pytest.mark.parametrize(("groups", "mounts", "limit_files"), LAYOUTS.values(), ids=LAYOUTS)
def test_limits_are_read_from_the_layout(tmp_path, monkeypatch, groups, mounts, limit_files):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    process_files = {"proc/self/cgroup": groups, "proc/self/mountinfo": "\n".join(mounts)}
    for name, content in (limit_files | process_files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert get_core_limit(tmp_path) == 3
    assert get_memory_limit(tmp_path) == GIGABYTE
