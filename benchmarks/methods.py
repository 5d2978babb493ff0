"""Score each published system on its own task, with and without its random field.

    python benchmarks/methods.py DATA WORK [--only NAME...] [--write]

`--write` replaces the rows of the measured systems in the table of docs/methods.md.
"""

import argparse
import importlib
import re
import sys
from pathlib import Path

from systems import Context, Row

ROOT = Path(__file__).parent.parent
PAGE_PATH = ROOT / "docs" / "methods.md"
TABLE_HEADER = (
    "| system | paper | command | score | no field | field | target | published |\n"
    "|---|---|---|---|---|---|---|---|\n"
)
# In the table's order. Each names a module of `systems`, with hyphens for underscores.
SYSTEM_NAMES = (
    "network-crf",
    "trained-crf",
    "label-denoising",
    "ncrf",
    "gland-field",
    "gland-rings",
    "supercrf",
    "infiltration",
    "nuclei-from-points",
    "radial-mrf",
    "superpixel-mrf",
    "hidden-mrf",
    "vessels",
    "optic-disc",
    "retinal-lesions",
    "skin-lesions",
    "multispectral",
    "sequence",
)


def format_row(name: str, row: Row) -> str:
    """Return a line of the table. A score below its target is bold."""
    is_missed = row.target is not None and row.with_field < row.target
    cells = (
        name,
        row.paper,
        row.command,
        row.metric,
        f"{row.without_field:.3f}",
        f"**{row.with_field:.3f}**" if is_missed else f"{row.with_field:.3f}",
        "" if row.target is None else f"{row.target:.3g}",
        row.published,
    )
    return f"| {' | '.join(cells)} |\n"


def replace_rows(page: str, name: str, new_lines: list[str]) -> str:
    """Return `page` with `new_lines` in place of the table's rows of the system `name`."""
    before, after = page.split(TABLE_HEADER)
    old_lines = re.match(r"(?:\|.*\n)*", after)[0]
    lines = [line for line in old_lines.splitlines(True) if not line.startswith(f"| {name} |")]
    lines = sorted(lines + new_lines, key=lambda line: SYSTEM_NAMES.index(line.split()[1]))
    return before + TABLE_HEADER + "".join(lines) + after.removeprefix(old_lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory with one subdirectory per data set")
    parser.add_argument("work", type=Path, help="keeps models and results for the next run")
    parser.add_argument("--only", nargs="+", choices=SYSTEM_NAMES, default=SYSTEM_NAMES)
    parser.add_argument("--split", choices=["val", "test"], default="test")
    parser.add_argument("--model", help="replaces the default model of the selected systems")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--write", action="store_true", help="update docs/methods.md")
    arguments = parser.parse_args()
    if arguments.write and (arguments.split != "test" or arguments.model):
        parser.error("--write records the default models on the test split; omit --split, --model")
    arguments.work.mkdir(parents=True, exist_ok=True)
    context = Context(
        data_directory=arguments.data.resolve(),
        work_directory=arguments.work.resolve(),
        split=arguments.split,
        model=arguments.model,
        workers=arguments.workers,
    )
    sys.path.append(str(ROOT))  # for `examples`

    print(TABLE_HEADER, end="")
    for name in arguments.only:
        module = importlib.import_module(f"systems.{name.replace('-', '_')}")
        lines = [format_row(name, row) for row in module.measure_rows(context)]
        print(*lines, sep="", end="", flush=True)
        if arguments.write:
            page = PAGE_PATH.read_text(encoding="utf-8")
            PAGE_PATH.write_text(replace_rows(page, name, lines), encoding="utf-8")


if __name__ == "__main__":
    main()
