import re
from pathlib import Path

import pytest

from pathseg.settings.loading import load_settings

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.toml")), ids=lambda path: path.stem)
def test_preset_is_valid_and_documented(path):
    assert load_settings(path.stem) != load_settings()
    pages = [*ROOT.glob("docs/*.md"), *ROOT.glob("datasets/*.md")]
    assert any(re.search(rf"(`|--config ){path.stem}\b", page.read_text()) for page in pages)


def test_architecture_page_names_existing_modules():
    text = (ROOT / "docs" / "architecture.md").read_text()
    paths = re.findall(r"`([\w/]+\.py|\w+/[\w/]*/)`", text)
    assert len(paths) > 30
    roots = (ROOT, ROOT / "pathseg")
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []


def test_links_and_anchors_exist():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("datasets/*.md")]:
        for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
            target = page.parent / (file or page.name)
            assert target.exists(), f"{page.name}: {file}"
            if anchor:
                titles = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE)
                slugs = [
                    re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
                ]
                assert anchor in slugs, f"{page.name}: {file}#{anchor}"
