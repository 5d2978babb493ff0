"""High against low lymphocytic infiltration. The grade is derived from the marked lymphocytes."""

from collections.abc import Iterator

import numpy as np

from examples.infiltration import MODEL, compute_true_densities, grade_fields
from examples.training_data import list_training_samples
from pathseg.data.manifest import read_manifest
from systems import Context, Row, link_example


def measure_rows(context: Context) -> Iterator[Row]:
    index_path = context.data_directory / "brca-m2c" / "index.csv"
    training_samples = list_training_samples(index_path)
    samples = [sample for sample in read_manifest(index_path)[0] if sample.split == context.split]
    is_high = compute_true_densities(samples) > np.median(compute_true_densities(training_samples))
    fields = [(sample.image, sample.mpp) for sample in samples]
    settings = {"model": context.model or MODEL, "workers": context.workers}
    without_field, with_field = (
        np.mean(grade_fields(fields, training_samples, refine=stages, **settings) == is_high)
        for stages in ("none", "graph")
    )
    yield Row(
        paper="Basavanhally 2010",
        command=link_example("infiltration"),
        metric=f"`brca-m2c`: accuracy on {len(samples)} fields",
        without_field=without_field,
        with_field=with_field,
        published="0.904",
        target=0.9,
    )
