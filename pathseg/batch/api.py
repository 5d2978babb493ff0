"""The public functions that process slides. The `pathseg` package exports them."""

import warnings
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Unpack

from pathseg.batch.runner import BatchRunner
from pathseg.inputs.discovery import find_inputs, find_one_input, find_scenes, select_largest_scene
from pathseg.inputs.slide_input import SlideInput
from pathseg.jobs.export_job import export_result
from pathseg.methods.registry import (
    create_cell_method,
    create_dearray_method,
    create_maps_method,
    create_qc_method,
    create_tissue_method,
    load_cell_settings,
    load_settings_and_model,
)
from pathseg.results.batch_table import Outcome
from pathseg.results.result import Result, open_result
from pathseg.settings.keywords import SettingsKeywords
from pathseg.settings.loading import load_settings
from pathseg.settings.schema import MapKind
from pathseg.slides.opening import SlideSource
from pathseg.utils.process_state import preserve_process_state


@preserve_process_state()
def segment(
    source: str | SlideSource,
    out: str | Path,
    *,
    config: str | Path | None = None,
    **settings: Unpack[SettingsKeywords],
) -> Result:
    """Segment the tissue of one slide, image or array.

    Parameters
    ----------
    source : path or (H, W, 3) uint8 array
        An array, or a file that states no pixel size, needs ``mpp=``, unless the model is "hmrf",
        which also accepts any other channels.
    out : path
        The batch's output directory. The result goes into a subdirectory named after `source`. A
        result that is already there is returned at once, and an interrupted one is resumed.
    config : path or preset name, optional
        A TOML configuration, which `settings` override.
    **settings
        Any setting: `model`, `refine`, `mpp`, `roi`, `export`, `overwrite`, `workers` and so on.
        A section is a dict, as in ``dense={"edge_weight": 3}``. `model` may be a function: see
        `wrap_model`.

    Returns
    -------
    Result
        Check ``summary["status"]``: a slide with damaged tiles gives "partial". Each scene of a
        file gets a result; that of the largest is returned, with a warning.

    Raises
    ------
    UsageError
        If a setting, the configuration or the model is invalid.
    SlideError
        If the input fails. An exception of another type that made it fail is the ``__cause__``.
    ResultError
        If `out` holds a different result for this input, and `overwrite` is not set. That error
        is a `SlideError` too.

    Examples
    --------
    >>> import tempfile, skimage.data, pathseg
    >>> image = skimage.data.immunohistochemistry()[:128, :128]
    >>> with tempfile.TemporaryDirectory() as out:
    ...     result = pathseg.segment(image, out, mpp=1)
    ...     labels = result.labels[:]
    >>> labels.shape
    (128, 128)
    >>> [tissue_class["name"] for tissue_class in result.summary["classes"]]
    ['epithelium', 'stroma', 'lymphoid', 'fat', 'necrosis', 'space']
    """
    method = create_tissue_method(*load_settings_and_model(config, dict(settings)))
    scenes = find_scenes(source, Path(out))
    return _run_scenes(BatchRunner(method, protected_paths=[source, config]), scenes, Path(out))


@preserve_process_state()
def refine(  # type: ignore[misc]  # the parameter `maps` hides the section of that name
    image: str | SlideSource,
    maps: str | SlideSource | Sequence[str | SlideSource],
    out: str | Path,
    *,
    config: str | Path | None = None,
    kind: MapKind | None = None,
    weights: Sequence[float] | None = None,
    confidence: float | None = None,
    class_names: Sequence[str] | None = None,
    **settings: Unpack[SettingsKeywords],
) -> Result:
    """Align the boundaries in another tool's output with the image's edges, using a dense CRF.

    Parameters
    ----------
    image : path or (H, W, 3) uint8 array
        The slide or image from which `maps` were computed.
    maps : path or array, or a list of them
        Probabilities, logits or labels that cover the whole image, at any resolution. Several
        are fused.
    out, config
        As in `segment`.
    kind : {"auto", "probabilities", "logits", "labels"}, optional
        What the maps hold. By default it is inferred from their values.
    weights : sequence of float, optional
        The weight of each map in the fusion.
    confidence : float, optional
        The probability that a label in a map of labels is right.
    class_names : sequence of str, optional
        The names of the maps' classes.
    **settings
        As in `segment`.

    Returns
    -------
    Result
        As in `segment`.

    Raises
    ------
    UsageError, SlideError, ResultError
        As in `segment`.

    Examples
    --------
    A coarse map puts a boundary at column 32, four pixels from the image's edge.

    >>> import tempfile, numpy as np, pathseg
    >>> image = np.full((64, 64, 3), (220, 150, 190), np.uint8)
    >>> image[:, 36:] = (90, 40, 130)
    >>> probabilities = np.array([[0.3, 0.3, 0.7, 0.7]] * 4, np.float32)
    >>> with tempfile.TemporaryDirectory() as out:
    ...     labels = pathseg.refine(image, probabilities, out, mpp=1).labels[:]
    >>> int(np.argmax(labels[32] == 2))
    36
    """
    map_settings = {
        "kind": kind,
        "weights": weights,
        "confidence": confidence,
        "class_names": class_names,
    }
    loaded_settings = load_settings(config, maps=map_settings, **settings)
    with closing(create_maps_method(_list_sources(maps), loaded_settings)) as method:
        slide_input = find_one_input(image, Path(out))
        runner = BatchRunner(method, protected_paths=[image, config])
        return _run_scenes(runner, [slide_input], Path(out))


@preserve_process_state()
def segment_batch(
    sources: str | Path | Sequence[str | SlideSource],
    out: str | Path,
    *,
    config: str | Path | None = None,
    **settings: Unpack[SettingsKeywords],
) -> list[Outcome]:
    """Segment many inputs, and write a table and a report of them.

    Parameters
    ----------
    sources : path, or a list of paths and arrays
        Slides, images, directories to search, or CSV lists of slides.
    out, config, **settings
        As in `segment`.

    Returns
    -------
    list of Outcome
        One for each input, with its `name`, `status` and result `folder`. An input that fails
        raises nothing: its status is "failed", `error` is the message, and `exception` is what
        `segment` would have raised.

    Raises
    ------
    UsageError
        If a setting, the configuration, the model or a slide list is invalid.

    Examples
    --------
    >>> import tempfile, skimage.data, pathseg
    >>> image = skimage.data.immunohistochemistry()
    >>> with tempfile.TemporaryDirectory() as out:
    ...     outcomes = pathseg.segment_batch([image[:64, :64], image[64:128, :64]], out, mpp=1.4)
    >>> [outcome.status for outcome in outcomes]
    ['done', 'done']
    """
    source_list = _list_sources(sources)
    inputs = find_inputs(source_list, Path(out))
    method = create_tissue_method(*load_settings_and_model(config, dict(settings)))
    return BatchRunner(method, protected_paths=[*source_list, config]).run(inputs, Path(out))


@preserve_process_state()
def find_cells(
    source: str | SlideSource,
    out: str | Path,
    *,
    config: str | Path | None = None,
    **settings: Unpack[SettingsKeywords],
) -> Result:
    """Detect, measure and count the cells of one slide, image or array.

    If `segment` has written this input's result below `out`, the cells are added to it, and are
    counted for each of its tissue classes.

    Parameters
    ----------
    source, out, config
        As in `segment`.
    **settings
        Any setting: `model` ("nuclei", "hmrf", "cytology" or a bundle), `stain` ("he" or "ihc"),
        `refine`, `mpp`, `roi`, `export`, ``ihc={"marker": "her2"}`` and so on.

    Returns
    -------
    Result
        `cells` is the table; ``summary["cells"]`` has the counts and scores.

    Raises
    ------
    UsageError, SlideError, ResultError
        As in `segment`.

    Examples
    --------
    >>> import tempfile, skimage.data, pathseg
    >>> image = skimage.data.immunohistochemistry()[256:384, 256:384]
    >>> with tempfile.TemporaryDirectory() as out:
    ...     result = pathseg.find_cells(image, out, mpp=0.5)
    ...     table = result.cells
    >>> table.num_rows == result.summary["cells"]["count"] > 0
    True
    """
    from pathseg.jobs.cell_job import CellJob  # slow to import, and `segment` does not need it

    method = create_cell_method(load_cell_settings(config, **settings))
    scenes = find_scenes(source, Path(out))
    runner = BatchRunner(method, job_class=CellJob, protected_paths=[source, config])
    return _run_scenes(runner, scenes, Path(out))


@preserve_process_state()
def find_cells_batch(
    sources: str | Path | Sequence[str | SlideSource],
    out: str | Path,
    *,
    config: str | Path | None = None,
    **settings: Unpack[SettingsKeywords],
) -> list[Outcome]:
    """Detect, measure and count the cells of many inputs, and write a table and a report of them.

    Parameters
    ----------
    sources : path, or a list of paths and arrays
        Slides, images, directories to search, or CSV lists of slides.
    out, config, **settings
        As in `find_cells`.

    Returns
    -------
    list of Outcome
        As in `segment_batch`.

    Raises
    ------
    UsageError
        If a setting, the configuration, the model or a slide list is invalid.

    Examples
    --------
    >>> import tempfile, skimage.data, pathseg
    >>> image = skimage.data.immunohistochemistry()[256:384, 256:384]
    >>> with tempfile.TemporaryDirectory() as out:
    ...     outcomes = pathseg.find_cells_batch([image[:64], image[64:]], out, mpp=0.5)
    >>> [outcome.summary["cells"]["count"] > 0 for outcome in outcomes]
    [True, True]
    """
    from pathseg.jobs.cell_job import CellJob

    source_list = _list_sources(sources)
    inputs = find_inputs(source_list, Path(out))
    method = create_cell_method(load_cell_settings(config, **settings))
    runner = BatchRunner(method, job_class=CellJob, protected_paths=[*source_list, config])
    return runner.run(inputs, Path(out))


@preserve_process_state()
def check_quality(
    sources: str | SlideSource | Sequence[str | SlideSource],
    out: str | Path,
    *,
    config: str | Path | None = None,
    **settings: Unpack[SettingsKeywords],
) -> list[Outcome]:
    """Map the usable tissue and the artefacts of each input, and measure its focus and its stain.

    The batch's table and report also mark the slides whose stain is an outlier.

    Parameters
    ----------
    sources : path or array, or a list of them
        Slides, images, directories to search, or CSV lists of slides.
    out, config
        As in `segment`.
    **settings
        `mpp`, `overwrite`, `workers` and the section `tissue`.

    Returns
    -------
    list of Outcome
        As in `segment_batch`. ``summary["qc"]`` has the areas, the focus and the stain.

    Raises
    ------
    UsageError
        If a setting, the configuration or a slide list is invalid.

    Examples
    --------
    >>> import tempfile, skimage.data, pathseg
    >>> with tempfile.TemporaryDirectory() as out:
    ...     [outcome] = pathseg.check_quality(skimage.data.immunohistochemistry(), out, mpp=0.5)
    >>> outcome.summary["qc"]["stain"]["name"]
    'ihc'
    """
    from pathseg.jobs.qc_job import QcJob

    source_list = _list_sources(sources)
    inputs = find_inputs(source_list, Path(out))
    method = create_qc_method(load_settings(config, **settings))
    runner = BatchRunner(method, job_class=QcJob, protected_paths=[*source_list, config])
    return runner.run(inputs, Path(out))


@preserve_process_state()
def dearray(
    source: str | SlideSource,
    out: str | Path,
    *,
    config: str | Path | None = None,
    **settings: Unpack[SettingsKeywords],
) -> Result:
    """Find the cores of a tissue microarray, and name them by row and column.

    If the result's ``cores.geojson`` has been corrected, it is read back instead.

    Parameters
    ----------
    source, out, config
        As in `segment`.
    **settings
        `core_diameter_um`, which is otherwise estimated; `core_map`, a CSV file that joins the
        cores to patients; `mpp`, `roi`, `overwrite`, `discard_edits` and so on.

    Returns
    -------
    Result
        `cores` has the name, the outline and the core map's columns of each position.

    Raises
    ------
    UsageError, SlideError, ResultError
        As in `segment`. A core map that does not fit the grid raises `SlideError`.

    Examples
    --------
    >>> import tempfile, numpy as np, pathseg
    >>> y, x = np.indices((100, 150)) % 50 - 25
    >>> image = np.where(np.hypot(x, y)[..., None] < 16, np.uint8([210, 140, 190]), np.uint8(240))
    >>> with tempfile.TemporaryDirectory() as out:
    ...     cores = pathseg.dearray(image, out, mpp=20).cores
    >>> [core.name for core in cores]
    ['A-1', 'A-2', 'A-3', 'B-1', 'B-2', 'B-3']
    """
    from pathseg.jobs.core_job import CoreJob

    method = create_dearray_method(load_settings(config, **settings))
    scenes = find_scenes(source, Path(out))
    runner = BatchRunner(method, job_class=CoreJob, protected_paths=[source, config])
    return _run_scenes(runner, scenes, Path(out))


@preserve_process_state()
def export(
    result: str | Path | Result,
    formats: str | Sequence[str],
    *,
    slide: str | Path | None = None,
    config: str | Path | None = None,
    **settings: Unpack[SettingsKeywords],
) -> Result:
    """Add formats to a finished result, without labelling again.

    Parameters
    ----------
    result : Result, or the path of its directory
        The result to which files are added.
    formats : str or list of str
        Of "png", "ome-tiff", "asap-xml", "dicom-seg" and "dicom-ann".
    slide : path, optional
        For DICOM: where the slide is, if it has moved or had an id.
    config, **settings
        As in `segment`. Only `overwrite`, `workers` and `dicom` apply.

    Returns
    -------
    Result
        ``summary["files"]`` lists the new files.

    Raises
    ------
    UsageError
        If a format is unknown, or its extra is not installed.
    ResultError
        If the result is missing, damaged or locked, or has no labels for a format.
    SlideError
        If a DICOM export cannot find or use the slide.

    Examples
    --------
    >>> import tempfile, skimage.data, pathseg
    >>> image = skimage.data.immunohistochemistry()[:64, :64]
    >>> with tempfile.TemporaryDirectory() as out:
    ...     result = pathseg.export(pathseg.segment(image, out, mpp=1.4), "png")
    >>> "labels.png" in result.summary["files"]
    True
    """
    result_directory = result.folder if isinstance(result, Result) else Path(result)
    loaded_settings = load_settings(config, export=formats, **settings)
    return export_result(result_directory, loaded_settings, Path(slide) if slide else None)


def _list_sources(
    sources: str | SlideSource | Sequence[str | SlideSource],
) -> list[str | SlideSource]:
    """Return a list of `sources`, which may be a single path or array."""
    if isinstance(sources, Sequence) and not isinstance(sources, str):
        return list(sources)
    return [sources]


def _run_scenes(runner: BatchRunner, scenes: list[SlideInput], output_directory: Path) -> Result:
    """Process all `scenes` of one slide. Return the largest's result, or raise the first error."""
    outcomes = runner.run(scenes, output_directory)
    for outcome in outcomes:
        if outcome.exception is not None:
            raise outcome.exception
    if len(scenes) == 1:
        return open_result(outcomes[0].folder)
    result = open_result(outcomes[scenes.index(select_largest_scene(scenes))].folder)
    warnings.warn(
        f"{scenes[0].slide_name}: each of its {len(scenes)} scenes has a result in "
        f"{output_directory}. That of the largest, {result.folder.name}, is returned; "
        "`segment_batch` returns all.",
        stacklevel=4,  # past the public function and its decorator
    )
    return result
