"""Move the outline of each gland onto the outer edge of its nuclei, by a ring CRF.

    python -m examples.gland_rings SLIDE... -o OUT

After Fu et al., IEEE TMI 33(3), 2014. The sites are the vertices of an outline from `pathseg
measure --objects`, and the labels are displacements along their normals. Unlike rays from a lumen,
normals also suit glands that are not star-convex. The Viterbi algorithm solves each ring exactly.
Each result gets gland-rings.geojson, in level-0 pixels.
"""

import json
import math
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import shapely
from scipy.ndimage import map_coordinates

import pathseg
from examples.command_line import create_parser, report_errors
from examples.gland_objects import Glands, find_glands
from pathseg import fields
from pathseg.typing import Float32Array, Float64Array

MODEL = "epithelium"
ANALYSIS_MPP = 1.4  # all lengths below are in pixels of this size
DISPLACEMENTS = np.linspace(-5, 5, 21)
MARGIN = 16
VERTEX_SPACING = 2
ANCHOR_COSTS = 0.04 * DISPLACEMENTS**2
TRANSITION_COSTS = 0.05 * np.subtract.outer(DISPLACEMENTS, DISPLACEMENTS) ** 2


def solve_ring(image: Float32Array, vertices: Float64Array) -> Float64Array:
    """Move the (N, 2) counter-clockwise `vertices` to where `image` brightens outwards."""
    tangents = np.roll(vertices, -1, axis=0) - np.roll(vertices, 1, axis=0)
    normals = tangents[:, ::-1] * (1, -1) / np.hypot(*tangents.T).clip(min=1e-9)[:, None]

    def sample_profiles(distances: Float64Array) -> Float32Array:
        x, y = vertices.T[..., None] + normals.T[..., None] * distances - 0.5
        return map_coordinates(image, [y, x], order=1, mode="nearest")

    edge_costs = sample_profiles(DISPLACEMENTS - 1) - sample_profiles(DISPLACEMENTS + 1)
    labels = fields.solve_chain(edge_costs + ANCHOR_COSTS, transitions=TRANSITION_COSTS, ring=True)
    return vertices + normals * DISPLACEMENTS[labels, None]


def refine_outline(slide: pathseg.SlideReader, outline: shapely.Geometry) -> shapely.Geometry:
    """Refine one `outline`, reading only the pixels around it."""
    downsample = ANALYSIS_MPP / slide.mpp
    slide_box = shapely.box(0, 0, *slide.size)
    left, top, right, bottom = (outline.envelope.buffer(MARGIN * downsample) & slide_box).bounds
    rgb = slide.read_region(left, top, right - left, bottom - top, mpp=ANALYSIS_MPP)
    red = cv2.GaussianBlur(rgb[..., 0].astype(np.float32), (0, 0), 1.5)
    polygons = []
    for polygon in shapely.get_parts(shapely.orient_polygons(outline)):
        vertex_count = max(8, math.ceil(polygon.exterior.length / downsample / VERTEX_SPACING))
        fractions = np.arange(vertex_count) / vertex_count
        vertices = shapely.get_coordinates(polygon.exterior.interpolate(fractions, normalized=True))
        refined = solve_ring(red / (red.std() + 1), (vertices - (left, top)) / downsample)
        polygons.append(shapely.Polygon(refined * downsample + (left, top), polygon.interiors))
    return shapely.union_all(shapely.make_valid(polygons, method="structure")) & slide_box


def refine_glands(path: Path, glands: Glands) -> Glands:
    """Return `glands`, which were found in the slide at `path`, with refined outlines."""
    with pathseg.open_slide(path, mpp=glands.mpp) as slide:
        return replace(glands, outlines=[refine_outline(slide, item) for item in glands.outlines])


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("slides", type=Path, nargs="+")
    parser.add_argument("-o", "--out", type=Path, required=True)
    parser.add_argument("--mpp", type=float, help="µm/px of the slides, if they state none")
    parser.add_argument("--model", default=MODEL, help="a tissue model (default: %(default)s)")
    parser.add_argument("--overwrite", action="store_true", help="replace results that differ")
    arguments = parser.parse_args()
    with report_errors(parser):
        images = find_glands(
            arguments.slides,
            arguments.out,
            model=arguments.model,
            mpp=arguments.mpp,
            overwrite=arguments.overwrite,
        )
        for path, glands in zip(arguments.slides, images, strict=True):
            features = [
                {
                    "type": "Feature",
                    "properties": {"name": str(gland_id)},
                    "geometry": outline.__geo_interface__,
                }
                for gland_id, outline in enumerate(refine_glands(path, glands).outlines, 1)
            ]
            output_path = glands.result.folder / "gland-rings.geojson"
            output_path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
            print(output_path)


if __name__ == "__main__":
    main()
