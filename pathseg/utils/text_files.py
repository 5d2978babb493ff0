"""Size limits of the text files that users supply, and readers that enforce them."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from pathseg.errors import UsageError

MEGABYTE = 1_000_000
MAX_TOML_NESTING = 32
# tomllib takes quadratic time and memory in the number of parts of a dotted key.
_DEEP_TOML_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_TOML_NESTING}}}"""
)


@dataclass(frozen=True, slots=True, kw_only=True)
class SizeLimit:
    """The largest accepted file of one kind."""

    description: str  # completes "the limit for ...", such as "a CSV table"
    max_bytes: int
    remedy: str

    def check_size(self, path: Path, byte_count: int) -> None:
        """Raise `UsageError` if `byte_count`, the size of `path`, exceeds the limit."""
        if byte_count > self.max_bytes:
            raise UsageError(
                f"{path}: the file is larger than {self.max_bytes / MEGABYTE:,g} MB, the limit "
                f"for {self.description}. {self.remedy}"
            )

    def read_stream(self, path: Path, stream: BinaryIO) -> bytes:
        """Read a stream of unknown size, such as a pipe or a decompressor, up to the limit."""
        content = stream.read(self.max_bytes + 1)
        self.check_size(path, len(content))
        return content

    def read_bytes(self, path: Path) -> bytes:
        """Read a file. One that exceeds the limit is refused before any of it is read."""
        self.check_size(path, path.stat().st_size)
        with path.open("rb") as stream:
            return self.read_stream(path, stream)


# The largest TOML file is a saved mixture of 64 classes with full covariances of many channels.
_TOML_LIMIT = SizeLimit(
    description="a TOML file", max_bytes=8 * MEGABYTE, remedy="Check that it is the right file."
)


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a UTF-8 TOML file. Raises `UsageError` if it is invalid or exceeds a limit."""
    nesting_error = UsageError(
        f"{path}: tables or arrays are nested more than {MAX_TOML_NESTING} levels deep, the limit "
        "for a TOML file. Check that it is the right file."
    )
    try:
        text = _TOML_LIMIT.read_bytes(path).decode("utf-8-sig")
        if _DEEP_TOML_KEY.search(text):
            raise nesting_error
        values = tomllib.loads(text)
    except RecursionError:
        raise nesting_error from None
    except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
        raise UsageError(f"{path}: cannot be read as UTF-8 TOML: {error}. Correct it.") from error
    if measure_nesting(values) > MAX_TOML_NESTING:
        raise nesting_error
    return values


def measure_nesting(value: object) -> int:
    """Count the levels of dictionaries and lists in a parsed document; a scalar has 0."""
    depth = 0
    level = [value]
    while containers := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [
            child
            for container in containers
            for child in (container.values() if isinstance(container, dict) else container)
        ]
    return depth
