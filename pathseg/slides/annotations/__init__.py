"""Annotation files: GeoJSON (QuPath, Digital Slide Archive), and ASAP, Aperio and HALO XML.

Each dialect has a module that converts it to the objects of `model`; `reading` chooses among them.
"""

from pathseg.slides.annotations.files import get_annotation_stem, is_annotation_file
from pathseg.slides.annotations.model import (
    UNCLASSIFIED,
    Annotation,
    AnnotationSelection,
    SlidePlacement,
    has_ignore_suffix,
)
from pathseg.slides.annotations.reading import read_annotations
from pathseg.slides.annotations.shapes import repair_geometry, subtract_areas

__all__ = [
    "UNCLASSIFIED",
    "Annotation",
    "AnnotationSelection",
    "SlidePlacement",
    "get_annotation_stem",
    "has_ignore_suffix",
    "is_annotation_file",
    "read_annotations",
    "repair_geometry",
    "subtract_areas",
]
