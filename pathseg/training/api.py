"""`pathseg.train`, `pathseg.tune` and `pathseg.import_model`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypedDict, Unpack

from pathseg.progress import ProgressListener
from pathseg.settings.keywords import SettingsKeywords, SettingsKeywordsWithoutModel
from pathseg.settings.loading import load_settings
from pathseg.training.driver import train_bundle
from pathseg.training.onnx.model_import import NormalisationName, import_bundle
from pathseg.training.tuning.driver import tune_bundle
from pathseg.utils.process_state import preserve_process_state


class ImportKeywords(TypedDict, total=False):
    """The keywords of `import_model`. A value of None is the same as omitting the keyword."""

    mpp: float | None
    class_names: str | Sequence[str] | None
    normalise: NormalisationName | None
    mean: float | str | Sequence[float] | None
    std: float | str | Sequence[float] | None
    size: int | None
    output: Literal["logits", "probabilities"] | None
    domain: str | None
    overwrite: bool | None


@preserve_process_state()
def train(
    dataset: str | Path,
    out: str | Path,
    *,
    config: str | Path | None = None,
    **settings: Unpack[SettingsKeywords],
) -> Path:
    """Train a tissue or cell model on the CPU, quantise it, and tune it on validation data.

    It needs the ``train`` extra. An interrupted training resumes when it is called again with the
    same data and settings.

    Parameters
    ----------
    dataset : str or Path
        A CSV file that lists images and their labels, or a directory of them. Its test split is
        never opened.
    out : str or Path
        The directory to write the model bundle into.
    config : str or Path, optional
        A TOML file of settings, or the name of a preset.
    **settings
        Settings that override `config`. The sections ``train`` and ``labels`` control the
        training and the reading of labels; ``labels={"cells": True}`` trains a cell model.

    Returns
    -------
    Path
        The directory of the bundle, to pass as ``model=`` to `segment` or `find_cells`.

    Raises
    ------
    UsageError
        If the data set or a setting is invalid, or `out` holds a model and `overwrite` is not set.

    Examples
    --------
    >>> import pathseg
    >>> model = pathseg.train("index.csv", "glands", train={"minutes": 3})  # doctest: +SKIP
    >>> pathseg.segment("slide.svs", "results", model=model)  # doctest: +SKIP
    """
    bundle, _ = train_bundle(
        Path(dataset), Path(out), load_settings(config, **settings), ProgressListener()
    )
    return bundle.directory


@preserve_process_state()
def tune(
    dataset: str | Path,
    *,
    model: str | Path,
    out: str | Path | None = None,
    split: str | None = None,
    only_ood: bool = False,
    config: str | Path | None = None,
    **settings: Unpack[SettingsKeywordsWithoutModel],
) -> Path:
    """Fit a model's post-processing on validation data. The network is unchanged.

    For a tissue model, that is the CRFs and the probability calibration; for a cell model, the
    watershed and the graph CRF. It does not need torch.

    Parameters
    ----------
    dataset : str or Path
        A CSV file that lists images and their labels, or a directory of them. Patients that the
        model was trained on are left out.
    model : str or Path
        The directory of a bundle, or the name of a shipped model.
    out : str or Path, optional
        The directory for a tuned copy. By default, `model` is updated in place.
    split : str, optional
        The split to tune on. By default "val", or else the images in "train" or in no split.
    only_ood : bool, default False
        Whether to fit nothing but the out-of-distribution detector, on all images outside the test
        split. They need no labels.
    config : str or Path, optional
        A TOML file of settings, or the name of a preset.
    **settings
        Settings that override `config`. ``refine`` limits the stages of a tissue model.

    Returns
    -------
    Path
        The directory of the tuned bundle.

    Raises
    ------
    UsageError
        If the data set or a setting is invalid, `split` includes the test split, or `model` is a
        shipped model and there is no `out`.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import numpy as np
    >>> from PIL import Image
    >>> import pathseg
    >>> pixels = np.random.default_rng(0).integers(60, 200, (64, 64, 3), np.uint8)
    >>> with tempfile.TemporaryDirectory() as name:
    ...     directory = pathlib.Path(name)
    ...     Image.fromarray(pixels).save(directory / "a.png")
    ...     Image.fromarray(np.tri(64, dtype=np.uint8)).save(directory / "a-mask.png")
    ...     model = pathseg.tune(directory, model="epithelium", out=directory / "tuned", mpp=1.4)
    ...     "| network |" in (model / "README.md").read_text()
    True
    """
    bundle, _ = tune_bundle(
        Path(dataset),
        load_settings(config, model=model, **settings),
        ProgressListener(),
        output_directory=Path(out) if out else None,
        split=split,
        only_ood=only_ood,
    )
    return bundle.directory


@preserve_process_state()
def import_model(source: str | Path, out: str | Path, **options: Unpack[ImportKeywords]) -> Path:
    """Make a model bundle of a segmenter or patch classifier that was trained elsewhere.

    Parameters
    ----------
    source : str or Path
        An ONNX file, a TorchScript or ``torch.export`` file, or a WSInfer model directory. The
        last three need the ``train`` extra, and converting them runs the code that they contain.
    out : str or Path
        The directory to write the bundle into.
    mpp : float
        The µm per pixel of the network's input. A WSInfer directory states it.
    class_names : str or sequence of str, optional
        The names of the output classes, in order.
    normalise : {"imagenet", "unit", "signed", "raw"}, optional
        The input values: standardised for ImageNet, 0 to 1, -1 to 1, or 0 to 255. A network with
        float input needs either this or `mean` and `std`.
    mean, std : float or sequence of 3 floats, optional
        What to subtract from pixel values of 0 to 1, and what to divide the difference by.
    size : int, optional
        The side of the network's input in pixels, if it takes one size but does not state it.
    output : {"logits", "probabilities"}, optional
        What the network returns. By default, it is inferred from probe images.
    domain : str, optional
        The tissue and stain that the model is for, for its card.
    overwrite : bool, default False
        Whether to replace a model in `out`.

    Returns
    -------
    Path
        The directory of the bundle, to pass as ``model=`` to `segment` or `tune`.

    Raises
    ------
    UsageError
        If `source` cannot be loaded, or its pixel size, input or output would have to be guessed.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import onnx.parser
    >>> import pathseg
    >>> graph = onnx.parser.parse_model('''
    ...     <ir_version: 8, opset_import: ["" : 17]>
    ...     darkest_channel (float[N, 3, H, W] image) => (float[N, 3, H, W] logits) {
    ...         logits = Neg(image)
    ...     }''')
    >>> with tempfile.TemporaryDirectory() as name:
    ...     source = pathlib.Path(name, "network.onnx")
    ...     onnx.save(graph, source)
    ...     model = pathseg.import_model(source, source.parent / "model", mpp=1, normalise="unit")
    ...     sorted(path.name for path in model.iterdir())
    ['README.md', 'float32.onnx', 'model.toml']
    """
    bundle, _ = import_bundle(Path(source), Path(out), **options)
    return bundle.directory
