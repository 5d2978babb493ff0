"""A streaming XML parser that retains only the elements and vertices that the dialects use."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers import expat

import numpy as np

from pathseg.errors import UsageError
from pathseg.slides.annotations.files import EXPORT_REMEDY, check_nesting_depth
from pathseg.slides.annotations.shapes import Vertices

ASAP_ROOT_TAG = "ASAP_Annotations"
_ROOT_TAGS = {ASAP_ROOT_TAG, "Annotations"}
_NODE_TAGS = {"Annotation", "Region", "Attribute", "Group"}
_VERTEX_TAGS = {"Coordinate", "Vertex", "V"}


@dataclass(slots=True)
class XmlNode:
    """An element. Wrappers such as `<Regions>` are omitted, and their content is the parent's."""

    tag: str
    attributes: dict[str, str]
    children: list[XmlNode] = field(default_factory=list)
    vertex_tag: str = ""
    vertex_values: array[float] = field(default_factory=lambda: array("d"))  # Order, X, Y, ...

    def get_attribute(self, name: str) -> str:
        """Return the attribute without surrounding white space, or "" if it is absent."""
        return self.attributes.get(name, "").strip()

    def get_children(self, tag: str) -> list[XmlNode]:
        return [child for child in self.children if child.tag == tag]

    def get_vertices(self) -> Vertices:
        """Return the vertices by their `Order` attribute, or else in document order."""
        rows = np.array(self.vertex_values).reshape(-1, 3)
        return rows[np.argsort(rows[:, 0], kind="stable"), 1:]


class _TreeBuilder:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.document = XmlNode("", {})
        self._parents = [self.document]  # one entry per open element

    def open_element(self, tag: str, attributes: dict[str, str]) -> None:
        check_nesting_depth(self._path, len(self._parents))
        parent = self._parents[-1]
        is_root = parent is self.document
        if is_root and tag not in _ROOT_TAGS:
            raise UsageError(
                f"{self._path}: XML that starts with <{tag}> is an unknown dialect. {EXPORT_REMEDY}"
            )
        if is_root or tag in _NODE_TAGS:
            node = XmlNode(tag, attributes)
            parent.children.append(node)
            self._parents.append(node)
            return
        if tag in _VERTEX_TAGS:
            parent.vertex_tag = tag
            parent.vertex_values.append(int(attributes.get("Order", 0)))
            for axis in "XY":
                if axis not in attributes:
                    raise ValueError(f"a <{tag}> element has no attribute {axis}")
                # ASAP writes decimal commas in some locales.
                parent.vertex_values.append(float(attributes[axis].replace(",", ".")))
        self._parents.append(parent)

    def close_element(self, _tag: str) -> None:
        self._parents.pop()

    def reject_entity(self, name: str, *_declaration: object) -> None:
        raise UsageError(
            f"{self._path}: the file declares the XML entity {name!r}, and entities are not "
            f"expanded. {EXPORT_REMEDY}"
        )


def parse_xml(path: Path, chunks: Iterator[bytes]) -> XmlNode:
    """Return the root element of the file `path`, whose content is `chunks`."""
    builder = _TreeBuilder(path)
    parser = expat.ParserCreate()
    parser.StartElementHandler = builder.open_element
    parser.EndElementHandler = builder.close_element
    parser.EntityDeclHandler = builder.reject_entity
    for chunk in chunks:
        parser.Parse(chunk, False)
    parser.Parse(b"", True)
    return builder.document.children[0]
