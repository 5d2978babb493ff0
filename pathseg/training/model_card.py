"""The model card of a bundle: its `README.md`."""

import re
from collections.abc import Mapping
from pathlib import Path

from pathseg.inference.bundle import CARD_FILE
from pathseg.inference.metadata import ModelKind, ModelMetadata
from pathseg.utils.atomic_files import write_text_atomic
from pathseg.utils.text_files import MEGABYTE, SizeLimit

type Table = list[list[str]]  # the first row is the header

_VALIDATION_SECTION = re.compile(r"^## Validation\n.*?(?=^## |\Z)", re.DOTALL | re.MULTILINE)
_CARD_LIMIT = SizeLimit(description="a model card", max_bytes=10 * MEGABYTE, remedy="Shorten it.")


def write_model_card(
    directory: Path,
    name: str,
    metadata: ModelMetadata,
    facts: Mapping[str, str],
    *,
    credit: str,
    limits: str,
) -> None:
    """Write a card that has no validation scores yet.

    Parameters
    ----------
    directory : Path
        The directory of the bundle.
    name : str
        The title of the card.
    metadata : ModelMetadata
        The source of the first rows of its table: domain, classes and resolution.
    facts : mapping
        Further rows, by title.
    credit, limits : str
        Markdown for the sections on the data's licence and on known failures.
    """
    all_facts = {
        "domain": metadata.domain,
        "classes": ", ".join(metadata.class_names),
        "resolution": _describe_resolution(metadata),
        **facts,
    }
    rows = "\n".join(f"| {key} | {_escape_markdown(value)} |" for key, value in all_facts.items())
    text = f"""\
# {_escape_markdown(name)}

For research use; not a medical device.

| | |
|---|---|
{rows}

## Data, credit and licence

{credit.strip()}

## Validation

None. `pathseg tune` fits the CRFs and the probabilities, and writes its scores here.

## Where it fails

{limits.strip()}
"""
    write_text_atomic(directory / CARD_FILE, text)


def write_validation_scores(directory: Path, table: Table, caption: str) -> None:
    """Replace the Validation section of the card in `directory`, and keep the rest of it."""
    header, *rows = (f"| {' | '.join(row)} |" for row in table)
    separator = "|" + "---|" * len(table[0])
    markdown_table = "\n".join([header, separator, *rows])
    section = f"""\
## Validation

The settings were fitted on these images, so the figures are optimistic.
{caption}

{markdown_table}

"""
    card = read_model_card(directory)
    card, replacement_count = _VALIDATION_SECTION.subn(lambda _: section, card, count=1)
    if not replacement_count:
        card += f"\n{section}"
    write_text_atomic(directory / CARD_FILE, card)


def read_model_card(directory: Path) -> str:
    """Return the text of the card of the bundle in `directory`; empty if it has none."""
    path = directory / CARD_FILE
    if not path.exists():
        return ""
    return _CARD_LIMIT.read_bytes(path).decode(errors="replace").replace("\r\n", "\n")


def format_stage_usage(*, is_used: bool) -> str:
    """Return the entry of a stage in the "used" column of the validation scores."""
    return "yes" if is_used else "no: it does not help"


def _describe_resolution(metadata: ModelMetadata) -> str:
    resolution = metadata.resolution.describe()
    if metadata.kind is ModelKind.PATCH_CLASSIFIER:
        resolution += f", in patches of {metadata.patch_size} px"
    return resolution


def _escape_markdown(text: str) -> str:
    """Join `text` into one line, and escape what could start a table cell, a tag or a link."""
    return re.sub(r"([|<\[\\])", r"\\\1", " ".join(text.split()))
