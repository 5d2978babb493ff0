"""The optic disc on IDRiD: by inpainting and a graph cut, and by a network with its CRFs."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from examples.optic_disc import read_retina, segment_disc
from systems import Context, Row, link_example
from systems.training import train_once


def measure_graph_cut(context: Context) -> Row:
    overlaps = []
    for row in context.read_index("idrid"):
        retina = read_retina(row["image"], workers=context.workers)
        truth = np.asarray(Image.open(row["mask"])) > 0
        discs = (segment_disc(retina, edge_weight=0), segment_disc(retina))
        overlaps.append([(disc & truth).sum() / (disc | truth).sum() for disc in discs])
    without_field, with_field = np.mean(overlaps, axis=0)
    return Row(
        paper="Salazar-Gonzalez 2014",
        command=link_example("optic_disc"),
        metric="`idrid`: overlap (IoU)",
        without_field=without_field,
        with_field=with_field,
        published="0.824",
        target=0.82,
    )


def measure_network(context: Context) -> Row:
    index_path = context.data_directory / "idrid" / "index.csv"
    model = train_once(context, "optic-disc", index_path, "optic-disc")
    network, refined = context.evaluate_stages("idrid", model=model)
    return Row(
        paper="Huang 2018; Bhatkalkar 2020",
        command="`train --config optic-disc`",
        metric="`idrid`: Dice",
        without_field=network["classes"][1]["dice"],
        with_field=refined["classes"][1]["dice"],
        published="over 0.95",
        target=0.95,
    )


def measure_rows(context: Context) -> Iterator[Row]:
    yield measure_graph_cut(context)
    yield measure_network(context)
