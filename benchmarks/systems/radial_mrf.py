"""Breast nuclei without a network, by the ring MRF. Scores are means over the images."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from examples import radial_mrf
from examples.training_data import list_training_samples
from pathseg.metrics.instances import compute_instance_scores, count_instances
from systems import Context, Row, link_example


def measure_rows(context: Context) -> Iterator[Row]:
    samples = list_training_samples(context.data_directory / "tnbc" / "index.csv")
    classifier = radial_mrf.fit_pixel_classifier(samples)
    counts = []
    for row in context.read_index("tnbc"):
        rgb, size = radial_mrf.read_field(row["image"], float(row["mpp"]))
        true_nuclei = np.asarray(Image.open(row["mask"]), np.int32)
        nuclei = radial_mrf.detect_nuclei(rgb, classifier)
        stages = nuclei, radial_mrf.refine_nuclei(rgb, nuclei)
        counts.append(
            [count_instances(radial_mrf.resize_nuclei(ids, size), true_nuclei) for ids in stages]
        )
    scores = compute_instance_scores(np.array(counts))
    for title, key, published, target in [
        ("nucleus Dice", "dice", "0.883, other images", 0.8),
        ("panoptic quality", "pq", "", None),
    ]:
        without_field, with_field = scores[key].mean(axis=0)
        yield Row(
            paper="Paramanandam 2016",
            command=link_example("radial_mrf"),
            metric=f"`tnbc`: {title}",
            without_field=without_field,
            with_field=with_field,
            published=published,
            target=target,
        )
