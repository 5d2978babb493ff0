"""Formatting Markdown blocks, and reading the docstrings that they are made from."""

import re
from collections.abc import Iterable, Sequence

from sphinx.pycode import ModuleAnalyzer


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Format a table. A cell may contain line breaks and pipes."""
    lines = [
        "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in row) + " |"
        for row in (header, *rows)
    ]
    lines.insert(1, "|" + "---|" * len(header))
    return "\n".join(lines)


def format_code_block(language: str, lines: Iterable[str]) -> str:
    """Format `lines` as a fenced code block."""
    return "\n".join([f"```{language}", *lines, "```"])


def format_heading_link(heading: str, *, text: str | None = None, page: str = "") -> str:
    """Format a link to `heading` in `page`, with the anchor that GitHub and the site give it."""
    anchor = re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
    return f"[{text or heading}]({page}#{anchor})"


def escape_text(text: str) -> str:
    """Escape the characters of plain `text` that Markdown would interpret."""
    return re.sub(r"[*<]", r"\\\g<0>", text)


def read_attribute_docstrings(module_name: str, class_name: str = "") -> dict[str, str]:
    """Return the docstrings that follow the assignments in a module, or in one of its classes."""
    docstrings = ModuleAnalyzer.for_module(module_name).find_attr_docs()
    return {
        name: " ".join(lines).strip()
        for (scope, name), lines in docstrings.items()
        if scope == class_name
    }
