"""One module for each published system of docs/methods.md; `benchmarks/methods.py` runs them.

A module defines `measure_rows(context: Context) -> Iterable[Row]`. It scores a preset of `configs/`
or the functions of a script in `examples/`, and holds no part of the method itself.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from problems import IndexRow, read_index

import pathseg


@dataclass(frozen=True, kw_only=True)
class Context:
    """The options of a run."""

    data_directory: Path  # has one subdirectory per data set
    work_directory: Path  # for trained models and results, which a later run reuses
    split: str  # the split to score
    model: str | None  # replaces a system's default model
    workers: int | None

    def read_index(self, dataset: str, split: str | None = None) -> list[IndexRow]:
        """Return the rows of `dataset` in `split`, by default the split to score."""
        return read_index(self.data_directory / dataset, split or self.split)

    def evaluate_stages(
        self, dataset: str, **settings: Any
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the scores of `pathseg.evaluate` for the network alone, and with all its CRFs."""
        index_path = self.data_directory / dataset / "index.csv"
        scores = pathseg.evaluate(index_path, split=self.split, workers=self.workers, **settings)
        return scores["stages"][0], scores["stages"][-1]


@dataclass(frozen=True, kw_only=True)
class Row:
    """One score of one system. The text fields are Markdown."""

    paper: str  # such as "Monaco 2010"
    command: str  # in backticks, or a link to an example
    metric: str  # with the data set, such as "`glas`: object Dice"
    without_field: float
    with_field: float
    published: str = ""
    target: float | None = None  # the lowest acceptable `with_field`


def link_example(name: str) -> str:
    """Return a link from docs/methods.md to the script `name` in `examples/`."""
    return f"[`{name}.py`](../examples/{name}.py)"
