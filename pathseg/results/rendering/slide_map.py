"""Assembling a result's map from the map files of its components, and from its other files."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pathseg.results.components import COMPONENTS
from pathseg.results.integrity import is_intact
from pathseg.results.rendering import overlay_maps
from pathseg.results.rendering.map_file import (
    SlideMap,
    Thumbnail,
    build_thumbnail,
    read_map_file,
    read_map_thumbnail,
)
from pathseg.results.rendering.map_layers import MapLayer
from pathseg.results.rendering.qc_overlays import build_quality_layer
from pathseg.results.summary import ComponentName, Summary

# Layers that are built from a result's other files when its page is written.
LAYER_BUILDERS: list[Callable[[Path, Summary], MapLayer | None]] = [build_quality_layer]

# What reading a missing or damaged image or store raises. It must not fail a report.
_READ_ERRORS = (OSError, ValueError, LookupError, RuntimeError)


def list_map_parts(directory: Path, summary: Summary) -> list[Path | SlideMap]:
    """Return the parts of the map of the result in `directory`: map files, and maps built here."""
    parts: list[Path | SlideMap] = []
    for name in _list_component_names(summary):
        if map_path := _find_map_file(directory, summary, name):
            parts.append(map_path)
            continue
        with suppress(*_READ_ERRORS):
            parts.append(_build_overlay_map(directory, summary, name))
    for build_layer in LAYER_BUILDERS:
        with suppress(*_READ_ERRORS):
            if layer := build_layer(directory, summary):
                parts.append(SlideMap(tiles=[], layers=[layer], close_ups=[]))
    return parts


def read_slide_map(directory: Path, summary: Summary) -> SlideMap:
    """Read the whole map of the result in `directory`, which has `summary`."""
    slide_map = SlideMap(tiles=[], layers=[], close_ups=[])
    for part in list_map_parts(directory, summary):
        content = read_map_file(part) if isinstance(part, Path) else part
        slide_map["tiles"] += content["tiles"]
        slide_map["layers"] += content["layers"]
        slide_map["close_ups"] += content["close_ups"]
    return slide_map


def read_thumbnail(directory: Path, summary: Summary) -> Thumbnail | None:
    """Return the thumbnail of the result in `directory`, or None if it has no readable picture."""
    for name in _list_component_names(summary):
        with suppress(*_READ_ERRORS):
            if map_path := _find_map_file(directory, summary, name):
                return read_map_thumbnail(map_path)
            overlay = overlay_maps.read_rgb(directory / COMPONENTS[name].overlay_file)
            return build_thumbnail(overlay, overlay_maps.get_overlay_key(summary, name, overlay))
    return None


def _list_component_names(summary: Summary) -> list[ComponentName]:
    return [name for name in COMPONENTS if name in summary]


def _find_map_file(directory: Path, summary: Summary, name: ComponentName) -> Path | None:
    """Return the map file of the component `name`, if it has one that is intact."""
    file_name = COMPONENTS[name].map_file
    if file_name not in summary["files"]:
        return None
    path = directory / file_name
    return path if is_intact(path, summary.get("file_sizes", {}).get(file_name)) else None


def _build_overlay_map(directory: Path, summary: Summary, name: ComponentName) -> SlideMap:
    """Build the map of a component whose map file is damaged, or that predates such files."""
    component = COMPONENTS[name]
    overlay = overlay_maps.read_rgb(directory / component.overlay_file)
    if name == "labels" and component.map_file not in summary["files"]:
        return overlay_maps.separate_label_overlay(directory, summary, overlay)
    key = overlay_maps.get_overlay_key(summary, name, overlay)
    return overlay_maps.build_opaque_map(component.title, overlay, key, summary)
