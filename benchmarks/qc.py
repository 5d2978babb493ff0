"""Measure the time and memory of `pathseg qc` on a large slide, against the time of `segment`."""

import argparse
import os
import tempfile
from pathlib import Path

from measure import PATHSEG, CommandRun, measure_command, print_header, print_row


def measure_subcommand(name: str, slide: Path) -> tuple[CommandRun, float]:
    """Run the subcommand `name` on `slide` in a new directory; also return its CPU seconds."""
    start = os.times()
    with tempfile.TemporaryDirectory() as output_directory:
        run = measure_command(PATHSEG, name, slide, "-o", output_directory)
    end = os.times()
    user_seconds = end.children_user - start.children_user
    return run, user_seconds + end.children_system - start.children_system


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slide", type=Path, help="a slide of 100,000 x 200,000 px")
    slide = parser.parse_args().slide

    measure_subcommand("qc", slide)  # compiles the kernels
    qc, qc_cpu_seconds = measure_subcommand("qc", slide)
    segment, segment_cpu_seconds = measure_subcommand("segment", slide)
    print_header("quantity", "qc", "segment", "ratio", "target")
    for quantity, values, target in (
        ("seconds", (qc.seconds, segment.seconds), "a ratio of at most 0.1"),
        ("CPU seconds", (qc_cpu_seconds, segment_cpu_seconds), ""),
        ("peak GB", (qc.peak_gb, segment.peak_gb), "under 1 GB"),
    ):
        print_row(quantity, *(f"{value:.3g}" for value in (*values, values[0] / values[1])), target)


if __name__ == "__main__":
    main()
