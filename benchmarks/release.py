"""Time this checkout beside that of an earlier release, and two cores against one.

Both run in this environment, and alternate. Times are medians, so a first run that compiles
does not count.
"""

import argparse
import itertools
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from measure import measure_command, print_header, print_row
from problems import list_images

ROOT = Path(__file__).parent.parent
FIELD_MPP = "--mpp=0.25"

type Arguments = Sequence[str | Path]


class CheckoutTimer:
    """Runs the command line of any checkout, each time into a new directory."""

    def __init__(self, scratch_directory: Path, repeat_count: int) -> None:
        self._directories = (scratch_directory / str(index) for index in itertools.count())
        self._repeat_count = repeat_count

    def time_command(self, checkout: Path, arguments: Arguments, prefix: Arguments = ()) -> float:
        """Return the seconds of one run. `prefix` is a command that starts Python."""
        python = ("env", f"PYTHONPATH={checkout}", sys.executable, "-P", "-m", "pathseg")
        return measure_command(*prefix, *python, *arguments, "-o", next(self._directories)).seconds

    def time_first_run(self, checkout: Path, arguments: Arguments) -> float:
        """Return the seconds of a run with an empty cache of kernels."""
        prefix = ("env", f"NUMBA_CACHE_DIR={next(self._directories)}")
        return self.time_command(checkout, arguments, prefix)

    def time_alternately(self, *runs: tuple[Path, Arguments, Arguments]) -> list[float]:
        """Return the median seconds of each of `runs`, which are arguments of `time_command`."""
        rounds = [[self.time_command(*run) for run in runs] for _ in range(self._repeat_count)]
        return [statistics.median(seconds) for seconds in zip(*rounds, strict=True)]


def print_speedup(title: str, baseline_seconds: float, seconds: float) -> None:
    speedup = baseline_seconds / seconds
    print_row(title, f"{baseline_seconds:.1f} s", f"{seconds:.1f} s", f"{speedup:.2f}×")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory that contains consep/")
    parser.add_argument("release", type=Path, help="a checkout of the earlier release")
    parser.add_argument("biopsies", type=Path, nargs="+", help="slides of needle cores")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    checkouts = (arguments.release.resolve(), ROOT)
    field_path = list_images(arguments.data / "consep")[0]
    batch = ("segment", *arguments.biopsies, "--model=epithelium")
    commands = {
        "`epithelium` on the biopsies": batch,
        "`nuclei` on the first biopsy": ("cells", arguments.biopsies[0]),
        "`hmrf` on a field of 1000² px": ("segment", field_path, "--model=hmrf", FIELD_MPP),
    }
    print_header("what", "baseline", "now", "speed-up")
    with tempfile.TemporaryDirectory() as scratch_directory:
        timer = CheckoutTimer(Path(scratch_directory), arguments.repeats)
        for title, command in commands.items():
            print_speedup(
                title, *timer.time_alternately(*((path, command, ()) for path in checkouts))
            )
        first_run = ("segment", field_path, "--model=epithelium", FIELD_MPP)
        print_speedup(
            "the first run, which compiles",
            *(timer.time_first_run(checkout, first_run) for checkout in checkouts),
        )
        print_speedup(
            "two cores against one, on the biopsies",
            *timer.time_alternately((ROOT, batch, ("taskset", "-c", "0")), (ROOT, batch, ())),
        )


if __name__ == "__main__":
    main()
