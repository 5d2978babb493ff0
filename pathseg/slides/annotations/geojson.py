"""GeoJSON, with the members that QuPath 0.2 and later and the Digital Slide Archive write."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.geometry import shape

from pathseg.slides.annotations.files import check_nesting_depth
from pathseg.slides.annotations.model import UNCLASSIFIED, Annotation, ObjectType
from pathseg.slides.annotations.shapes import build_ellipse, repair_geometry

type JsonObject = dict[str, Any]

# QuPath 0.2 writes the Java class as the feature's `id`. Any other type is an annotation.
_OBJECT_TYPES: dict[str, ObjectType] = {
    "tile": "tile",
    "PathTileObject": "tile",
    "cell": "cell",
    "PathCellObject": "cell",
    "detection": "detection",
    "PathDetectionObject": "detection",
    "tmaCore": "tma_core",
    "tma_core": "tma_core",
    "TMACoreObject": "tma_core",
}
_ROOT_TYPES = {"root", "PathRootObject"}
_OTHER_THAN_DELIMITERS = bytes(set(range(256)) - set(b'[]{}"'))
_CSS_RGB = re.compile(r"rgba?\(\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)")
_HEX_COLOUR = re.compile(r"#[0-9a-fA-F]{6}")


@dataclass(frozen=True, slots=True)
class _Subtree:
    """A converted feature, followed by its descendants."""

    annotations: list[Annotation]


def read_geojson(path: Path, chunks: Iterator[bytes]) -> list[Annotation]:
    """Read a collection, a list of features, a feature, a geometry or a QuPath hierarchy."""
    # Features are converted while parsing: as Python lists, they take ten times the file's size.
    # `json` accepts the bare NaN of QuPath's measurements, which stricter parsers refuse.
    document = json.loads(_join_chunks(path, chunks), object_hook=_convert_if_feature)
    return _collect_annotations(document)


def _join_chunks(path: Path, chunks: Iterator[bytes]) -> bytearray:
    """Concatenate `chunks`, and stop at the first one that exceeds the nesting limit."""
    content = bytearray()
    depth = 0
    quote_count = 0
    pending_escape = b""
    for chunk in chunks:
        content += chunk
        unescaped = (pending_escape + chunk).replace(b"\\\\", b"").replace(b'\\"', b"")
        pending_escape = b"\\" if unescaped.endswith(b"\\") else b""
        delimiters = np.frombuffer(unescaped.translate(None, _OTHER_THAN_DELIMITERS), np.uint8)
        if len(delimiters) == 0:
            continue
        quote_counts = quote_count + np.cumsum(delimiters == ord('"'))
        steps = np.isin(delimiters, list(b"[{")).astype(int) - np.isin(delimiters, list(b"]}"))
        depths = depth + np.cumsum(steps * (quote_counts % 2 == 0))
        check_nesting_depth(path, int(depths.max()))
        depth = int(depths[-1])
        quote_count = int(quote_counts[-1])
    return content


def _convert_if_feature(json_object: JsonObject) -> JsonObject | _Subtree:
    if json_object.get("type") == "Feature":
        return _Subtree(_convert_feature(json_object))
    return json_object


def _collect_annotations(node: Any) -> list[Annotation]:
    if isinstance(node, _Subtree):
        return node.annotations
    if isinstance(node, list):
        return [annotation for item in node for annotation in _collect_annotations(item)]
    for key in ("features", "root"):
        if key in node:
            return _collect_annotations(node[key])
    if "geometry" in node:
        return _convert_feature(node)
    if "type" not in node:
        raise ValueError("an object is neither a GeoJSON feature nor a geometry")
    return _convert_feature({"geometry": node, "properties": node.get("properties")})


def _convert_feature(feature: JsonObject) -> list[Annotation]:
    """Return the feature's own object, unless it is QuPath's root, and then its descendants."""
    properties = feature.get("properties") or {}
    descendants = _collect_descendants(properties)
    type_name = str(
        properties.get("objectType")
        or properties.get("object_type")
        or properties.get("type")
        or feature.get("id")
    )
    if type_name in _ROOT_TYPES:
        return descendants
    geometry = feature.get("geometry") or {}
    plane = geometry.get("plane") or {}
    nucleus = feature.get("nucleusGeometry")
    classification = _get_classification(properties)
    annotation = Annotation(
        class_name=_parse_class_name(classification) or UNCLASSIFIED,
        geometry=_convert_geometry(geometry),
        object_name=str(properties.get("name") or "").strip(),
        colour=_parse_class_colour(classification, properties),
        object_type=_OBJECT_TYPES.get(type_name, "annotation"),
        nucleus=_convert_geometry(nucleus) if nucleus else None,
        plane=(int(plane.get("z", 0)), int(plane.get("t", 0))),
    )
    if properties.get("isMissing") is True:
        notice = "skipped TMA cores that are marked as missing, with their child objects"
        subtree = [annotation, *descendants]
        return [replace(member, notice=notice, is_skipped=True) for member in subtree]
    if annotation.geometry.is_empty:
        notice = "skipped features whose geometry is empty"
        annotation = replace(annotation, notice=notice, is_skipped=True)
    return [annotation, *descendants]


def _collect_descendants(properties: JsonObject) -> list[Annotation]:
    if "childObjects" in properties:
        return _collect_annotations(properties["childObjects"] or [])
    # QuPath reads `children` as an alias; other producers put identifiers there.
    children = properties.get("children")
    if not isinstance(children, list):
        return []
    return _collect_annotations([child for child in children if isinstance(child, _Subtree)])


def _convert_geometry(geometry: JsonObject) -> shapely.Geometry:
    if not geometry:
        return shapely.Polygon()
    rings = geometry.get("coordinates")
    if geometry.get("type") == "Polygon" and rings and len(rings) == 1 and rings[0]:
        converted = shapely.polygons(np.array(rings[0], float))  # several times quicker
    else:
        converted = shape(geometry)
    if geometry.get("isEllipse") is True:
        return build_ellipse(shapely.get_coordinates(converted))
    return repair_geometry(converted)


def _get_classification(properties: JsonObject) -> Any:
    for key in ("classification", "label", "class"):
        if properties.get(key) is not None:
            return properties[key]
    return ""


def _parse_class_name(classification: Any) -> str:
    """Return the name, with the parts of a derived class joined as QuPath shows them."""
    if isinstance(classification, dict):
        for key in ("name", "value", "names"):
            if classification.get(key) not in (None, ""):
                return _parse_class_name(classification[key])
        return ""
    if isinstance(classification, list):
        return ": ".join(map(str, classification))
    return str(classification).strip()


def _parse_class_colour(classification: Any, properties: JsonObject) -> str | None:
    """Return "#rrggbb" from a list of channels, a packed ARGB integer or a CSS colour."""
    colour = properties.get("lineColor")
    if isinstance(classification, dict):
        colour = classification.get("color", classification.get("colorRGB", colour))
    if isinstance(colour, str) and (css_match := _CSS_RGB.match(colour)):
        colour = [int(channel) for channel in css_match.groups()]
    match colour:
        case int():
            return f"#{colour & 0xFFFFFF:06x}"
        case [int(red), int(green), int(blue), *_]:
            return f"#{red & 0xFF:02x}{green & 0xFF:02x}{blue & 0xFF:02x}"
        case str() if _HEX_COLOUR.fullmatch(colour):
            return colour.lower()
    return None
