"""The generated reference, and the site's navigation."""

import shutil
from io import StringIO
from pathlib import Path

import pytest
from sphinx.application import Sphinx
from sphinx.util.docutils import docutils_namespace

from docs.generator import render_pages
from docs.generator.settings import find_setting

ROOT = Path(__file__).parents[2]


def test_committed_reference_is_current():
    outdated_names = [
        path.name
        for path, text in render_pages().items()
        if path.read_text(encoding="utf-8") != text
    ]
    assert not outdated_names, "Run `make docs`, and commit docs/reference/."


@pytest.mark.parametrize(
    ("flag", "section_names", "expected"),
    [
        ("--mpp", ("train",), "mpp"),
        ("--model-mpp", ("train",), "train.mpp"),
        ("--refine", ("cells",), "cells.refine"),
        ("--refine", ("hmrf",), "refine"),
        ("--tumour-class", ("measurement", "ihc"), "measurement.tumour_class"),
        ("--dry-run", ("tissue",), None),
    ],
)
def test_option_links_to_the_setting_of_its_command(flag, section_names, expected):
    assert find_setting([flag], section_names) == expected


@pytest.mark.filterwarnings("ignore:.myst_parser:sphinx.deprecation.RemovedInSphinx11Warning")
def test_build_warns_of_a_page_outside_the_navigation(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)  # restores sys.path, which conf.py extends
    site_directory = shutil.copytree(ROOT / "docs/site", tmp_path / "docs/site")
    contents = "# Manual\n\n## Guides\n\n| page |\n|---|\n| [Listed](listed.md) |\n"
    pages = {"README.md": contents, "listed.md": "# Listed\n", "extra.md": "# Extra\n"}
    for name, text in pages.items():
        (tmp_path / "docs" / name).write_text(text)
    warnings = StringIO()
    build_directory = tmp_path / "build"
    with docutils_namespace():
        Sphinx(
            tmp_path, site_directory, build_directory, build_directory / "doctrees", "dummy",
            status=None, warning=warnings,
        ).build()  # fmt: skip
    assert "docs/extra.md is not in the navigation" in warnings.getvalue()
    assert "listed" not in warnings.getvalue()
