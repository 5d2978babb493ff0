"""JSON files that describe a model, read within limits of size and nesting."""

import codecs
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from pathseg.utils.text_files import MEGABYTE, SizeLimit


def read_model_json(path: Path, *, max_megabytes: int) -> Any:
    """Parse `path`, or raise `UsageError` if it is larger than `max_megabytes`.

    Raises `ValueError` for invalid JSON, which includes nesting deeper than 200 levels.
    """
    limit = SizeLimit(
        description=f"a model's {path.name}",
        max_bytes=max_megabytes * MEGABYTE,
        remedy="Copy the model's own file again.",
    )
    return from_json(limit.read_bytes(path).removeprefix(codecs.BOM_UTF8))
