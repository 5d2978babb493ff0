"""The public function `pathseg.measure`."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow

from pathseg.measurement.cohort import measure_cohort
from pathseg.progress import ProgressListener
from pathseg.settings.loading import load_settings
from pathseg.utils.process_state import preserve_process_state


@preserve_process_state()
def measure(
    out: str | Path,
    *,
    roi: str | Path | Sequence[float] | None = None,
    tumour_class: str | Sequence[str] | None = None,
    stroma_class: str | Sequence[str] | None = None,
    lymphocyte_class: str | Sequence[str] | None = None,
    margin_um: float | None = None,
    objects: str | Sequence[str] | None = None,
    thresholds: str | Sequence[float] | None = None,
    metadata: str | Path | None = None,
    patient_column: str | None = None,
    config: str | Path | None = None,
    workers: int | None = None,
) -> pyarrow.Table:
    """Compute a study's endpoints from stored results, and write their tables into `out`.

    No slide is opened, and no network runs.

    Parameters
    ----------
    out : path
        The output directory of `segment` and `find_cells`, or one result's directory.
    roi : path, or X, Y, W, H in level-0 pixels, optional
        Further regions: an annotation file, a directory with a file named after each slide, or a
        CSV table with a column ``roi``. By default, the ROIs with which a slide was analysed.
    tumour_class, stroma_class, lymphocyte_class : str or list of str, optional
        The classes with those roles. By default they are found by their usual names.
    margin_um : float, default 500
        The width of the band on each side of the tumour's border.
    objects : str or list of str, optional
        A tissue class to divide into glands or nests, for each result's ``objects.csv``.
    thresholds : three floats, optional
        The DAB densities of 1+, 2+ and 3+. By default, those with which the cells were scored.
    metadata : path, optional
        A CSV table with a row for each slide or patient, whose columns are added to the tables.
    patient_column : str, optional
        The column by which slides and cores are pooled. By default, one such as ``patient``.
    config : path, optional
        A TOML configuration, which the other arguments override.
    workers : int, optional
        The number of threads.

    Returns
    -------
    pyarrow.Table
        The content of ``measurements.parquet``: a row for each ``input``, ``region_kind``,
        ``region``, ``class`` and ``measure``. A ``value`` that is null has a ``reason``.

    Raises
    ------
    UsageError
        If `out` holds no result, or a setting, a class name, the metadata or an ROI is invalid.
    ResultError
        If the results come from different models, or the tables cannot be written.

    Examples
    --------
    >>> import tempfile, numpy as np, pathseg
    >>> image = np.full((64, 64, 3), (200, 120, 170), np.uint8)
    >>> tumour_map = np.broadcast_to(np.where(np.arange(64) < 48, 0.9, 0.1), (64, 64))
    >>> with tempfile.TemporaryDirectory() as out:
    ...     _ = pathseg.refine(image, tumour_map, out, mpp=1, class_names=["stroma", "tumour"],
    ...                        refine="none")
    ...     rows = pathseg.measure(out).to_pylist()
    >>> next(row["value"] for row in rows if row["measure"] == "tumour_stroma_ratio")
    0.25
    """
    section = {
        "tumour_class": tumour_class,
        "stroma_class": stroma_class,
        "lymphocyte_class": lymphocyte_class,
        "margin_um": margin_um,
        "objects": objects,
        "metadata": metadata,
        "patient_column": patient_column,
    }
    settings = load_settings(
        config, roi=roi, workers=workers, measurement=section, ihc={"thresholds": thresholds}
    )
    return measure_cohort(Path(out), settings, ProgressListener()).tables.long
