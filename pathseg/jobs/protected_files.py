"""The files that a run reads, none of which its outputs may replace."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from pathseg.errors import Parameter, UsageError
from pathseg.results.file_names import BATCH_TABLE_CSV, OUTPUT_FILES, REPORT_HTML, SUMMARY_JSON

_OUTPUT_NAMES = {
    name.casefold() for name in (SUMMARY_JSON, *OUTPUT_FILES, BATCH_TABLE_CSV, REPORT_HTML)
}


class ProtectedFiles:
    """Those of a run's inputs, lists, ROIs, configuration and model that lie in an output.

    `sources` may hold anything; only paths that exist count.
    """

    def __init__(self, sources: Iterable[object]) -> None:
        self._paths_by_name = defaultdict[str, list[tuple[Path, Path]]](list)
        for source in sources:
            if isinstance(source, str | Path) and os.path.lexists(source):
                self._add_path(Path(source))

    def _add_path(self, path: Path) -> None:
        """Index `path` by each output name among its parts, both as a link and as its target."""
        for location in {path.parent.resolve() / path.name, path.resolve()}:
            for output_path in (location, *location.parents):
                name = output_path.name.casefold()  # many file systems ignore letter case
                if name in _OUTPUT_NAMES:
                    self._paths_by_name[name].append((output_path, path))

    def find_conflict(self, directory: Path, names: Iterable[str]) -> Path | None:
        """Return a protected file that is, or lies in, one of the `names` in `directory`."""
        for name in names:
            for output_path, path in self._paths_by_name.get(name, ()):
                if _is_same_entry(output_path, directory / name):
                    return path
        return None

    def check_batch_files(self, output_directory: Path) -> None:
        """Raise `UsageError` if the batch's table or report is a protected file."""
        if path := self.find_conflict(output_directory, (BATCH_TABLE_CSV, REPORT_HTML)):
            raise UsageError(
                t"{path}: this run reads the file, and would replace it. Copy it elsewhere and "
                t"give the copy, or choose another {Parameter('out')}."
            )


def _is_same_entry(first_path: Path, second_path: Path) -> bool:
    """Return whether both paths name one directory entry. Hard links elsewhere do not."""
    try:
        is_same_file = os.path.samestat(first_path.lstat(), second_path.lstat())
        return is_same_file and first_path.parent.samefile(second_path.parent)
    except OSError:
        return False
