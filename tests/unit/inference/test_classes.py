"""Class colours can be told from the stains and from each other, also by dichromats."""

from itertools import combinations, product

import numpy as np
import pytest
from skimage.color import deltaE_ciede2000, rgb2lab

from pathseg.inference.classes import CELL_PALETTE, LabelClass, build_classes

# Of linear RGB: Machado, Oliveira and Fernandes, IEEE TVCG 15(6), 2009, at severity 1.
VISION_MATRICES = {
    "normal": np.eye(3),
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritanopia": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}
# Weak and strong haematoxylin, eosin and DAB, from Ruifrok and Johnston's stain vectors.
STAINS = [(121, 114, 183), (57, 51, 131), (245, 144, 239), (235, 82, 225), (187, 132, 104)]
STAINS += [(137, 69, 42)]
MIN_DIFFERENCE = 10  # CIEDE2000; about 2 is just noticeable
TISSUE_CLASSES = build_classes(["tumour", "mucosa", "lymphoid", "fat", "necrosis"])
CELL_CLASSES = build_classes(["epithelial", "immune", "stromal"])


def compute_min_difference(colour_pairs, vision):
    rgb = np.array(list(colour_pairs)) / 255
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    linear = (linear @ np.transpose(VISION_MATRICES[vision])).clip(0, 1)
    lab = rgb2lab(np.where(linear <= 0.00313, linear * 12.92, 1.055 * linear ** (1 / 2.4) - 0.055))
    return deltaE_ciede2000(lab[:, 0], lab[:, 1]).min()


@pytest.mark.parametrize("vision", VISION_MATRICES)
@pytest.mark.parametrize(
    "classes",
    [
        TISSUE_CLASSES,
        CELL_CLASSES,
        build_classes("abcdef"),
        build_classes("abcd", palette=CELL_PALETTE),
    ],
    ids=["tissue", "cells", "tissue palette", "cell palette"],
)
def test_colours_differ_from_the_stains_and_from_each_other(classes, vision):
    colours = [label_class.rgb for label_class in classes]
    assert compute_min_difference(product(colours, STAINS), vision) > MIN_DIFFERENCE
    assert compute_min_difference(combinations(colours, 2), vision) > MIN_DIFFERENCE


@pytest.mark.parametrize("vision", VISION_MATRICES)
def test_cell_colours_differ_from_tissue_colours(vision):
    pairs = [(cell.rgb, tissue.rgb) for cell, tissue in product(CELL_CLASSES, TISSUE_CLASSES)]
    assert compute_min_difference(pairs, vision) > 0.8 * MIN_DIFFERENCE


def test_stroma_other_and_non_tissue_classes_are_not_tinted():
    classes = build_classes(["epithelium", "Stroma", "other", "stromal"])
    classes.append(LabelClass(name="space", colour="#ffffff", is_tissue=False))
    assert [entry.name for entry in classes if entry.is_tinted] == ["epithelium", "stromal"]
