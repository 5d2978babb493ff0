"""The validation data of a cell model. Training and tuning must choose the same."""

from collections.abc import Collection
from dataclasses import replace

from pathseg.data.cell_dataset import CellDataset, CellSample
from pathseg.data.manifest import Sample
from pathseg.data.splits import select_validation_samples

_ANY_NUCLEUS = -1  # a class that every image has, so that images without classes take part


def select_validation_images(
    dataset: CellDataset, trained_samples: Collection[Sample] = ()
) -> list[Sample]:
    """Hold out whole patients, avoiding the `trained_samples` of a parent model if possible."""
    classes_by_sample = {
        sample: {_ANY_NUCLEUS, *class_indices}
        for sample, class_indices in dataset.classes_by_sample.items()
    }
    return select_validation_samples(list(classes_by_sample), classes_by_sample, trained_samples)


def split_at_column(item: CellSample, column: int = 0) -> tuple[CellSample, CellSample]:
    """Return the parts of `item` left and right of the pixel `column`.

    If `column` is 0, it is chosen so that four fifths of the annotations lie on the left.
    """
    width = item.box.width
    if not column:
        geometries = [annotation.geometry for annotation in item.class_annotations]
        centre_xs = sorted(geometry.centroid.x for geometry in geometries or item.outlines or ())
        column = int(centre_xs[len(centre_xs) * 4 // 5] - 1 if centre_xs else width * 0.8)
    column = min(max(column, 1), width - 1)
    return (
        replace(item, region=replace(item.box, right=column)),
        replace(item, region=replace(item.box, left=column)),
    )
