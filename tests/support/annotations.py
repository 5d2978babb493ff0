"""Small annotation files in each dialect."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import shapely

type Points = Iterable[tuple[float, float]]


def build_feature(
    geometry: shapely.Geometry, class_name: str = "", **properties: Any
) -> dict[str, Any]:
    if class_name:
        properties["classification"] = {"name": class_name}
    return {
        "type": "Feature",
        "geometry": shapely.geometry.mapping(geometry),
        "properties": properties,
    }


def build_cell(
    x: float, y: float, class_name: str = "", *, has_nucleus: bool = True
) -> dict[str, Any]:
    """Return a QuPath cell of 16 x 16 px, with a nucleus of 8 x 8 px at (`x`, `y`)."""
    cell = build_feature(shapely.box(x - 4, y - 4, x + 12, y + 12), class_name, objectType="cell")
    if has_nucleus:
        cell["nucleusGeometry"] = shapely.geometry.mapping(shapely.box(x, y, x + 8, y + 8))
    return cell


def write_features(directory: Path, *features: dict[str, Any]) -> Path:
    path = directory / "a.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def format_region(
    points: Points, attributes: str = 'Type="0"', *, content: str = "", tag: str = "Vertex"
) -> str:
    vertices = "".join(f'<{tag} X="{x}" Y="{y}"/>' for x, y in points)
    return f"<Region {attributes}>{content}<Vertices>{vertices}</Vertices></Region>"


def format_layer(regions: Iterable[str], attributes: str = 'Name="Tumor"') -> str:
    return f"<Annotation {attributes}><Regions>{''.join(regions)}</Regions></Annotation>"


def write_layers(directory: Path, *layers: str) -> Path:
    path = directory / "a.xml"
    path.write_text(f"<Annotations>{''.join(layers)}</Annotations>")
    return path


def format_asap_object(
    group: str, points: Points, *, shape_type: str = "Polygon", name: str = "Annotation 0"
) -> str:
    coordinates = "".join(
        f'<Coordinate Order="{order}" X="{x}" Y="{y}"/>' for order, (x, y) in enumerate(points)
    )
    return (
        f'<Annotation Name="{name}" Type="{shape_type}" PartOfGroup="{group}">'
        f"<Coordinates>{coordinates}</Coordinates></Annotation>"
    )


def write_asap(directory: Path, *objects: str, groups: str = "") -> Path:
    path = directory / "a.xml"
    path.write_text(
        f"<ASAP_Annotations><Annotations>{''.join(objects)}</Annotations>"
        f"<AnnotationGroups>{groups}</AnnotationGroups></ASAP_Annotations>"
    )
    return path


def list_square_corners(left: float, top: float, side: float) -> list[tuple[float, float]]:
    return [(left, top), (left + side, top), (left + side, top + side), (left, top + side)]
