"""Escaping of users' text, such as class names, for the XML formats."""

import re
from xml.sax.saxutils import escape

_FORBIDDEN_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_ATTRIBUTE_ENTITIES = {'"': "&quot;", "\n": "&#10;", "\r": "&#13;", "\t": "&#9;"}


def escape_xml(text: str) -> str:
    """Return `text` as ASCII for an element or an attribute. What XML forbids becomes U+FFFD.

    >>> escape_xml('<"é">')
    '&lt;&quot;&#233;&quot;&gt;'
    """
    escaped = escape(_FORBIDDEN_CHARACTER.sub("\ufffd", text), _ATTRIBUTE_ENTITIES)
    return escaped.encode("ascii", "xmlcharrefreplace").decode()
