"""Write the reference pages that have changed: `python -m docs.generator`."""

from docs.generator import render_pages

for path, text in render_pages().items():
    if not path.exists() or path.read_text(encoding="utf-8") != text:
        path.write_text(text, encoding="utf-8")
        print(f"Wrote {path}")
