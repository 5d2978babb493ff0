"""Shared helpers: the time of calls, the time and peak memory of commands, and Markdown tables."""

import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

PATHSEG = str(Path(sys.executable).with_name("pathseg"))
_POLL_SECONDS = 0.1

type Row = tuple[str, str, str]  # the quantity, its measured value, and its target


class CommandRun(NamedTuple):
    """The wall time, peak resident memory of all processes, and standard output of a command."""

    seconds: float
    peak_gb: float
    output: str


def format_options(options: Mapping[str, object]) -> list[str]:
    """Convert API keywords to command-line options, such as `--block-size=512`."""
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


def measure_command(*command: str | Path, expected_status: int = 0) -> CommandRun:
    """Run `command`. Exit with its standard error unless it ends with `expected_status`."""
    start = time.perf_counter()
    peak_bytes = 0
    process = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    while True:
        try:
            stdout, stderr = process.communicate(timeout=_POLL_SECONDS)
            break
        except subprocess.TimeoutExpired:
            with contextlib.suppress(psutil.NoSuchProcess):
                process_tree = [process, *process.children(recursive=True)]
                resident_bytes = sum(member.memory_info().rss for member in process_tree)
                peak_bytes = max(peak_bytes, resident_bytes)
    if process.returncode != expected_status:
        sys.exit(stderr)
    return CommandRun(time.perf_counter() - start, peak_bytes / 1e9, stdout)


def time_call[Value](function: Callable[[], Value]) -> tuple[Value, float]:
    """Call `function` once; return its result and its seconds."""
    start = time.perf_counter()
    result = function()
    return result, time.perf_counter() - start


def time_warm_calls[Value](function: Callable[[], Value], repeats: int = 5) -> tuple[Value, float]:
    """Return the result of one warm-up call, and the median seconds of `repeats` further calls."""
    result = function()
    durations = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return result, statistics.median(durations)


def format_run(run: CommandRun) -> str:
    """Return the seconds and peak memory of `run` as text."""
    return f"{run.seconds:.1f} s, {run.peak_gb:.2f} GB"


def format_stage_seconds(seconds_by_stage: Mapping[str, float]) -> str:
    """Return the "seconds" entry of a summary as text."""
    return ", ".join(f"{stage} {seconds:.1f}" for stage, seconds in seconds_by_stage.items())


def print_row(*cells: str) -> None:
    """Print one row of a Markdown table."""
    print("| " + " | ".join(cells) + " |", flush=True)


def print_header(*titles: str) -> None:
    """Print the header of a Markdown table."""
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_table(rows: Iterable[Sequence[str]]) -> None:
    """Print a table of quantities, measured values and targets, each row as it is produced."""
    print_header("what", "measured", "target")
    for row in rows:
        print_row(*row)
