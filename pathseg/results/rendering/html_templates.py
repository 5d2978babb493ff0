"""Rendering of the Jinja2 templates in a package's `templates` directory."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import jinja2

REPORT_PACKAGE = "pathseg.results.rendering"
# The first line of each file of the report, by which pathseg recognises it as its own.
DOCUMENT_START = b'<!DOCTYPE html><meta charset="utf-8"><meta name="generator" content="pathseg">\n'


def render_template(package: str, template_name: str, /, **context: object) -> str:
    """Render the HTML file `templates/<template_name>` of `package` with the variables `context`.

    Every value is escaped, and an undefined variable is an error. A line that holds only a block
    tag leaves no blank line. The filter `jpeg_data_uri` turns JPEG bytes into an image's `src`.
    """
    return _create_environment(package).get_template(template_name).render(context)


@cache
def read_asset(name: str) -> str:
    """Return the style sheet or script `name` of the report."""
    return files(REPORT_PACKAGE).joinpath("templates", name).read_text("utf-8")


@cache
def hash_script(name: str) -> str:
    """Return the hash by which a Content Security Policy allows the report's script `name`."""
    return base64.b64encode(hashlib.sha256(read_asset(name).encode()).digest()).decode()


@cache
def hash_report_templates() -> str:
    """Return a hash that changes with any of the report's templates, styles and scripts."""
    paths = sorted(files(REPORT_PACKAGE).joinpath("templates").iterdir(), key=str)
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


@cache
def _create_environment(package: str) -> jinja2.Environment:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.filters["jpeg_data_uri"] = _encode_jpeg_data_uri
    return environment


def _encode_jpeg_data_uri(content: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(content).decode()}"
