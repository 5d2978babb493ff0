"""The dense CRF on a coarse label map, as another tool might have written it."""

from collections.abc import Iterator

from problems import load_labelled_images, read_rgb
from refine import compute_error_rate

from pathseg.inference.bundle import load_bundle
from pathseg.inference.model import Model
from systems import Context, Row


def measure_rows(context: Context) -> Iterator[Row]:
    model = Model.from_bundle(load_bundle("epithelium"), "int8")
    images = load_labelled_images(context.data_directory / "ebhi-seg", context.split)
    label_maps = [model.predict(read_rgb(path).copy()).scores.argmax(axis=2) for path, _ in images]
    without_field, with_field = (
        1
        - compute_error_rate(
            images,
            label_maps,
            context.work_directory / "label-denoising",
            kind="labels",
            refine=stages,
            workers=context.workers,
        )
        for stages in ("none", "dense")
    )
    yield Row(
        paper="Sara 2019",
        command="`refine`",
        metric="`ebhi-seg`: accuracy of labels at stride 8",
        without_field=without_field,
        with_field=with_field,
    )
