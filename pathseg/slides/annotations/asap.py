"""ASAP XML, whose coordinates count from the corner of the scanner's whole canvas."""

import re
from dataclasses import replace

import shapely

from pathseg.slides.annotations.model import UNCLASSIFIED, Annotation
from pathseg.slides.annotations.shapes import build_outline, repair_geometry, subtract_areas
from pathseg.slides.annotations.xml_document import XmlNode

# ASAP has no holes. By convention they are polygons in a group with one of these names.
_EXCLUSION_GROUPS = {"exclusion", "exclusions", "exclude", "excluded"}
_CAMELYON_TUMOUR_GROUPS = {"_0", "_1"}
_CAMELYON_EXCLUSION_GROUP = "_2"
_GENERATED_NAME = re.compile(r"(Annotation |_)?\d+")
_HEX_COLOUR = re.compile(r"#[0-9a-f]{6}")


def read_asap(root: XmlNode, origin: tuple[int, int]) -> list[Annotation]:
    """Read the objects under `root`, for a slide whose scanned area starts at `origin`."""
    groups = {group.get_attribute("Name"): group for group in root.get_children("Group")}
    objects = [_convert_object(node, groups, origin) for node in root.get_children("Annotation")]
    exclusion_groups = _find_exclusion_groups(
        groups, {annotation.class_name for annotation in objects}
    )
    regions = []
    exclusions = []
    for annotation in objects:
        if annotation.class_name in exclusion_groups and annotation.geometry.area:
            exclusions.append(replace(annotation, object_type="exclusion"))
        else:
            regions.append(annotation)
    areas = [exclusion.geometry for exclusion in exclusions]
    return subtract_areas(regions, areas, keep_islands=True) + exclusions


def _convert_object(
    node: XmlNode, groups: dict[str, XmlNode], origin: tuple[int, int]
) -> Annotation:
    shape_type = node.get_attribute("Type")
    vertices = node.get_vertices() - origin
    if shape_type in {"Dot", "PointSet"}:
        geometry = repair_geometry(shapely.MultiPoint(vertices))
    else:
        # A spline is the polygon of its control points, as in ASAP's AnnotationToMask.
        geometry = build_outline(vertices, is_rectangle=shape_type == "Rectangle")
    group_name = node.get_attribute("PartOfGroup")
    colour = groups[group_name].get_attribute("Color").lower() if group_name in groups else ""
    title = node.get_attribute("Name")
    is_measurement = shape_type == "Measurement"
    return Annotation(
        class_name=UNCLASSIFIED if group_name in {"", "None"} else group_name,
        geometry=geometry,
        object_name="" if _GENERATED_NAME.fullmatch(title) else title,
        colour=colour if _HEX_COLOUR.fullmatch(colour) else None,
        notice="skipped measurements" if is_measurement else "",
        is_skipped=is_measurement,
    )


def _find_exclusion_groups(groups: dict[str, XmlNode], used_names: set[str]) -> set[str]:
    """Return the names of the exclusion groups and of all groups nested in them."""
    pending = [name for name in {*groups, *used_names} if name.casefold() in _EXCLUSION_GROUPS]
    other_names = used_names - {_CAMELYON_EXCLUSION_GROUP, UNCLASSIFIED}
    if other_names and other_names <= _CAMELYON_TUMOUR_GROUPS:
        pending.append(_CAMELYON_EXCLUSION_GROUP)
    subgroups: dict[str, list[str]] = {}
    for name, group in groups.items():
        subgroups.setdefault(group.get_attribute("PartOfGroup"), []).append(name)
    exclusion_groups = set()
    while pending:
        name = pending.pop()
        exclusion_groups.add(name)
        pending += subgroups.pop(name, [])
    return exclusion_groups
