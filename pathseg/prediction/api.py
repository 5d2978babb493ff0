"""The public function `predict`: it selects a method, plans the image and runs its blocks."""

import logging
import math
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from pathseg.blocks.block_reader import BlockReader
from pathseg.blocks.slide_plan import LabelPlan
from pathseg.errors import Parameter, UsageError
from pathseg.inference.bundle import METADATA_FILE, find_bundle, list_shipped_bundles, load_bundle
from pathseg.inference.metadata import ModelKind
from pathseg.inference.model import Model
from pathseg.inputs.discovery import find_scenes, select_largest_scene
from pathseg.inputs.opening import open_input
from pathseg.inputs.slide_input import SlideInput
from pathseg.inputs.user_masks import read_user_mask
from pathseg.jobs.provenance import build_provenance
from pathseg.methods.base import CELL_SETTINGS, Method
from pathseg.methods.registry import (
    create_cell_method,
    create_tissue_method,
    is_cell_task,
    load_cell_settings,
    load_settings_and_model,
)
from pathseg.prediction.prediction import Prediction
from pathseg.prediction.tissue import predict_tissue
from pathseg.settings.keywords import SettingsKeywords
from pathseg.settings.loading import load_settings
from pathseg.settings.schema import CYTOLOGY, HMRF, NUCLEI, Settings
from pathseg.slides.roi import check_roi_overlap, read_roi
from pathseg.slides.slide import Slide
from pathseg.utils.process_state import preserve_process_state
from pathseg.utils.threads import ThreadPool

MAX_PIXELS = 100_000_000
_ARRAY_NAME = "array"
_OUTPUT_SETTINGS = ("export", "scheduler")
_MAX_CACHED_MODELS = 4

_logger = logging.getLogger(__name__)


@preserve_process_state()
def predict(
    image: ArrayLike | str | Path,
    *,
    config: str | Path | None = None,
    **settings: Unpack[SettingsKeywords],
) -> Prediction:
    """Segment the tissue or detect the cells of one image, in memory. No file is written.

    The labels are those that `segment` would store, and the cells those of `find_cells`.

    Parameters
    ----------
    image : (H, W, 3) uint8 array, PIL image or path
        Of up to 100 million pixels. "hmrf" also accepts any other channels.
    config : path or preset name, optional
        A TOML configuration, which `settings` override.
    **settings
        As in `segment` and `find_cells`: `mpp`, `model`, `refine`, `roi` and so on. Cells are
        detected if `model` is a cell model, or if `stain`, `cells` or `ihc` is set.

    Returns
    -------
    Prediction
        Check ``summary["warnings"]``, which a notebook also shows.

    Raises
    ------
    UsageError
        If a setting or the model is invalid, or the image is too large.
    SlideError
        If the image does not suit the model, as when it has no `mpp`.

    Examples
    --------
    >>> import skimage.data, pathseg
    >>> image = skimage.data.immunohistochemistry()[:96, :128]
    >>> prediction = pathseg.predict(image, mpp=0.7, model="epithelium")
    >>> prediction.labels.shape, prediction.probabilities.shape, prediction.class_names
    ((96, 128), (96, 128, 2), ['other', 'epithelium'])
    """
    method = _create_method(config, dict(settings))
    slide_input = _build_input(image)
    roi_text = method.settings.roi
    default_roi = read_roi(roi_text) if roi_text else None
    with (
        open_input(slide_input, any_channels=method.accepts_any_channels) as (slide, _),
        ThreadPool(method.settings.workers) as pool,
    ):
        _check_size(slide)
        roi = slide_input.select_roi(slide, roi_text, default_roi)
        check_roi_overlap(roi, slide)
        planner = method.prepare([slide_input], None, default_roi, pool.map_ordered)
        plan: Any = planner.plan(slide, slide_input)
        user_mask = read_user_mask(method.settings.tissue.mask, slide_input, slide)
        reader = BlockReader(plan.grid, roi, pool.map_ordered, user_mask=user_mask)
        describe_run = partial(build_provenance, slide_input, plan, roi, user_mask)
        if isinstance(plan, LabelPlan):
            prediction = predict_tissue(plan, reader, describe_run, pool.map_ordered)
        else:
            from pathseg.prediction.cells import predict_cells  # slow to import

            prediction = predict_cells(plan, reader, describe_run, pool.map_ordered)
        if isinstance(slide_input.source, Path):
            prediction._finish_reading()
    for warning in [*slide.warnings, *plan.warnings]:
        _logger.warning("%s", warning)
    return prediction


def _build_input(image: ArrayLike | str | Path) -> SlideInput:
    if isinstance(image, str | Path):
        return select_largest_scene(find_scenes(image, None))
    if getattr(image, "mode", None) in {"P", "CMYK", "YCbCr", "HSV", "LAB"}:  # a PIL image
        image = image.convert("RGB")  # type: ignore[union-attr]
    pixels = np.asarray(image)
    if math.prod(pixels.shape[:2]) <= MAX_PIXELS:
        pixels = pixels.copy()  # a prediction reads it later, when the caller may have changed it
    return SlideInput(source=pixels, name=_ARRAY_NAME, result_stem=PurePosixPath(_ARRAY_NAME))


def _check_size(slide: Slide) -> None:
    if slide.box.area > MAX_PIXELS:
        raise UsageError(
            f"{slide.name}: {slide.box.width:,} x {slide.box.height:,} px is over the "
            f"{MAX_PIXELS:,} that `predict` holds in memory. Read a smaller region with "
            "`open_slide`, or run `segment` or `find_cells` on the whole slide.",
            parameter="image",
        )


def _create_method(config: str | Path | None, options: dict[str, Any]) -> Method:
    """Create the tissue or cell method that `config` and the keywords in `options` select."""
    # `refine` names other stages for cells than for tissue, so it is read once the kind is known.
    settings, model = load_settings_and_model(config, options | {"refine": None})
    for name in _OUTPUT_SETTINGS:
        if options.get(name):
            raise UsageError(
                t"{Parameter(name)} has no meaning for `predict`, which runs in this process and "
                t"writes no file. Use `segment` or `find_cells`."
            )
    has_cell_settings = any(options.get(name) for name in CELL_SETTINGS)
    if model is not None:
        if has_cell_settings:
            raise UsageError(
                t"{Parameter('model')} labels tissue, and `stain`, `cells` and `ihc` apply to cell "
                t"models. Omit them, or choose a cell model."
            )
        return create_tissue_method(load_settings_and_model(config, options)[0], model)
    if has_cell_settings and "model" not in settings.model_fields_set:
        settings = settings.model_copy(update={"model": NUCLEI})
    model = _load_network(settings)
    is_cell_model = (
        model.metadata.kind is ModelKind.CELL_DETECTOR if model else is_cell_task(settings)
    )
    if is_cell_model or has_cell_settings:
        return create_cell_method(load_cell_settings(config, **options), model)
    if options.get("refine") is not None:
        settings = load_settings(config, **options)
    return create_tissue_method(settings, model)


def _load_network(settings: Settings) -> Model | None:
    """Return the CPU network that `settings` names, if any. It is reused until its files change."""
    directory = list_shipped_bundles().get(settings.model, Path(settings.model)).resolve()
    is_bundle = settings.model not in {HMRF, CYTOLOGY} and (directory / METADATA_FILE).is_file()
    if not is_bundle or settings.device == "cuda":
        return None
    statuses = [path.stat() for path in sorted(directory.iterdir()) if path.is_file()]
    version = tuple((status.st_ino, status.st_size, status.st_mtime_ns) for status in statuses)
    return _load_model(directory, settings.precision, version)


@lru_cache(maxsize=_MAX_CACHED_MODELS)
def _load_model(directory: Path, precision: str, _version: object) -> Model | None:
    """Load the network in `directory`, or return None if that holds a hidden MRF's fit."""
    if find_bundle(directory)[1].get("kind") == "mixture":
        return None
    return Model.from_bundle(load_bundle(directory), precision)
