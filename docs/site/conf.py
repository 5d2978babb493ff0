"""The Sphinx configuration of the manual. `make docs` builds it.

The source directory is the repository's root, so a relative link from a guide to a model card, a
data set or the changelog is the same in the repository and in the site.
"""

import sys
from importlib import metadata
from pathlib import Path

from pygments.lexers.special import TextLexer
from sphinx.highlighting import lexers

sys.path.insert(0, str(Path(__file__).parent))

project = "pathseg"
release = metadata.version(project)
language = "en"
extensions = ["myst_parser", "navigation"]

root_doc = "docs/README"
source_suffix = {".md": "markdown"}
include_patterns = [
    "CHANGELOG.md",
    "datasets/*.md",
    "docs/**.md",
    "examples/*.md",
    "models/*/README.md",
]
exclude_patterns = [".*", "build", "out", "tests"]
# Pages that the contents page does not list, by the page that they appear under.
navigation_child_patterns = {
    "datasets/README": "datasets/*",
    "docs/segmenting": "models/*/README",
}

nitpicky = True
myst_heading_anchors = 4
smartquotes = False  # it would turn the "--" of an option into a dash
lexers["csv"] = TextLexer()

html_theme = "furo"
html_title = f"{project} {release}"
html_static_path = ["static"]
html_css_files = ["manual.css"]
html_extra_path = ["root"]
html_copy_source = False
html_use_index = False
html_show_search_summary = False  # excerpts need a web server, and the site also opens from disk
html_show_copyright = False
html_theme_options = {"top_of_page_buttons": []}
