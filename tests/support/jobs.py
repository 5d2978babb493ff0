"""Running pathseg as a subprocess, and reading the files and the log that it writes."""

import csv
import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

TIMEOUT_SECONDS = 120  # only a broken test waits so long
_POLL_SECONDS = 0.005


def start_pathseg(*arguments, env=None, prefix=()):
    """Start the CLI with a JSON log. `env` adds variables, and `prefix` precedes the command."""
    command = [*prefix, sys.executable, "-m", "pathseg", *map(str, arguments)]
    env = os.environ | {"PATHSEG_LOG_FORMAT": "json"} | (env or {})
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=env
    )


def wait_for_exit(process):
    """Return the exit status of `process` and its log events. Every line must be JSON."""
    _, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
    return process.returncode, [json.loads(line) for line in stderr.splitlines()]


def run_pathseg(*arguments, **options):
    """Run `start_pathseg` to its end, and return the exit status and the log events."""
    return wait_for_exit(start_pathseg(*arguments, **options))


def get_input_events(log):
    """Return the "input" events of `log` by file name."""
    return {Path(event["input"]).name: event for event in log if event["event"] == "input"}


def wait_until(predicate):
    """Poll `predicate` until it is true."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(_POLL_SECONDS)


def read_statuses(output_directory):
    """Return the status of each input in the batch table, by file name."""
    path = output_directory / "summary.csv"
    if not path.exists():
        return {}
    with path.open(encoding="utf-8") as table:
        return {Path(row["input"]).name: row["status"] for row in csv.DictReader(table)}


def read_result_contents(directory):
    """Return the bytes of a result's files by relative path, and its summary without timings."""
    files = {
        path.relative_to(directory): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file()
    }
    summary = json.loads(files.pop(Path("summary.json")))
    summary["seconds"] = None
    if "cells" in summary:
        summary["cells"]["seconds"] = None
    return files, summary


@contextmanager
def start_dask_cluster(directory):
    """Yield the address of a scheduler on loopback and its two workers, all run in `directory`."""
    scheduler_file = directory / "scheduler.json"
    options = ["--scheduler-file", scheduler_file, "--host", "127.0.0.1"]
    options += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    scheduler_arguments = ["scheduler", "--port", "0"]
    worker_arguments = ["worker", "--nthreads", "1", "--no-nanny"]
    processes = []
    try:
        for arguments in (scheduler_arguments, worker_arguments, worker_arguments):
            command = [sys.executable, "-m", "dask", *arguments, *options]
            processes.append(subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL))
        wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
        yield json.loads(scheduler_file.read_text())["address"], processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()
