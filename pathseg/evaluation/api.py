"""The public function `pathseg.evaluate`."""

from pathlib import Path
from typing import Any, Unpack

from pathseg.evaluation.cells import CellEvaluation
from pathseg.evaluation.evaluator import evaluate_model
from pathseg.evaluation.task import EvaluationTask
from pathseg.evaluation.tissue import TissueEvaluation
from pathseg.methods.registry import (
    create_cell_method,
    create_network_method,
    is_cell_task,
    load_cell_settings,
    load_settings_and_model,
)
from pathseg.progress import ProgressListener
from pathseg.settings.keywords import SettingsKeywords
from pathseg.utils.process_state import preserve_process_state


@preserve_process_state()
def evaluate(
    dataset: str | Path,
    *,
    split: str | None = None,
    out: str | Path | None = None,
    config: str | Path | None = None,
    **settings: Unpack[SettingsKeywords],
) -> dict[str, Any]:
    """Score a tissue or cell model against the ground truth of a data set.

    The scores are of exactly the labels that `segment`, or the outlines that `find_cells`, would
    write. There is a row for the network, and one for each refinement stage added to it.

    Parameters
    ----------
    dataset : str or Path
        A CSV that lists images and their labels, or a directory that holds both.
    split : str, optional
        The split to score, or "all". By default "test" or, if there are no splits, "all".
        Patients that the model was trained on are left out, unless this is "all" or "train".
    out : str or Path, optional
        A directory in which to write `scores.json` and `scores.html`.
    config : str or Path, optional
        A TOML file of settings, or the name of a preset.
    **settings
        Any setting, such as `model`, `mpp`, `refine` or `labels`. They override `config`.

    Returns
    -------
    scores : dict
        What ``pathseg evaluate --json`` prints. "stages" has each stage's scores, with 95%
        bootstrap intervals over the patients, and "by_image" has each image's.

    Raises
    ------
    UsageError
        If the data set, the model or a setting is invalid, or `out` cannot be written.
    SlideError
        If an image has tiles that cannot be decoded.

    Examples
    --------
    >>> import tempfile, numpy as np, pathseg
    >>> from PIL import Image
    >>> mask = np.zeros((64, 64), np.uint8)
    >>> mask[:, 32:] = 1
    >>> image = np.array([(230, 150, 200), (90, 40, 130)], np.uint8)[mask]
    >>> model = pathseg.wrap_model(lambda rgb: 160.0 - rgb[..., 0], mpp=1, class_names="pale,dark")
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     Image.fromarray(image).save(f"{directory}/a.png")
    ...     Image.fromarray(mask).save(f"{directory}/a_mask.png")
    ...     scores = pathseg.evaluate(
    ...         directory, model=model, mpp=1, refine="none", tissue={"detect": False}
    ...     )
    >>> [(row["name"], row["dice"]) for row in scores["classes"]]
    [('pale', 1.0), ('dark', 1.0)]
    """
    task = create_evaluation_task(config, dict(settings))
    output_directory = Path(out) if out else None
    return evaluate_model(
        task, Path(dataset), ProgressListener(), split=split, output_directory=output_directory
    )


def create_evaluation_task(
    config: str | Path | None, options: dict[str, Any]
) -> EvaluationTask[Any, Any]:
    """Create the task, for tissue or for cells, that `config` and the settings `options` select."""
    # The valid values of `refine` depend on the task, so it is left out until that is known.
    settings, model = load_settings_and_model(config, options | {"refine": None})
    if not model and is_cell_task(settings):
        return CellEvaluation(create_cell_method(load_cell_settings(config, **options)))
    return TissueEvaluation(create_network_method(*load_settings_and_model(config, options)))
