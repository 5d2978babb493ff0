"""Selects the method that `Settings.model` names, and rejects settings that it does not accept.

To add a tissue method:

1. Write a module in `pathseg.methods.tissue` with a class that implements `base.Method`, and list
   its settings in `accepted_settings`. `tissue.cytology` is the shortest example.
2. Add its name, and a function that imports and constructs it, to `_TISSUE_METHODS` below.

To add a nucleus detector, subclass `nuclei.detector.NucleusDetector` and add it to
`nuclei.method.UNTRAINED_DETECTORS`.
"""

from collections.abc import Callable, Iterator, Sequence, Set
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pathseg.errors import Parameter, UsageError
from pathseg.inference.bundle import find_bundle, load_bundle
from pathseg.inference.function_model import wrap_model
from pathseg.inference.metadata import ModelKind
from pathseg.inference.model import Model
from pathseg.methods.base import CELL_SETTINGS, COMMON_SETTINGS, Method
from pathseg.methods.devices import load_model, select_gpu
from pathseg.methods.tissue.network import NetworkMethod
from pathseg.settings.loading import load_settings
from pathseg.settings.schema import CYTOLOGY, HMRF, Section, Settings

if TYPE_CHECKING:
    from pathseg.methods.nuclei.method import CellMethod
    from pathseg.methods.tissue.external_maps import ExternalMapsMethod
    from pathseg.slides.opening import SlideSource


# Methods other than the default are imported on demand, which keeps start-up fast.
def _build_hmrf_method(settings: Settings) -> Method:
    from pathseg.methods.tissue.hmrf import HmrfMethod

    return HmrfMethod(settings)


def _build_cytology_method(settings: Settings) -> Method:
    from pathseg.methods.tissue.cytology import CytologyMethod

    return CytologyMethod(settings)


# The values of `Settings.model` that name an algorithm. Any other value names a bundle.
_TISSUE_METHODS: dict[str, Callable[[Settings], Method]] = {
    HMRF: _build_hmrf_method,
    CYTOLOGY: _build_cytology_method,
}


def create_tissue_method(settings: Settings, model: Model | None = None) -> Method:
    """Create the method of `segment`: for `model` if there is one, else for `settings.model`.

    Raise `UsageError` if the model is missing, or does not accept one of `settings`.
    """
    algorithm = None if model else _get_algorithm_name(settings.model)
    if algorithm is None:
        method: Method = _build_network_method(settings, model)
    else:
        method = _TISSUE_METHODS[algorithm](settings)
    _check_settings(settings, method)
    return method


def create_network_method(settings: Settings, model: Model | None = None) -> NetworkMethod:
    """Like `create_tissue_method`, for `evaluate` and `tune`, which need a trained network."""
    if model is None and _get_algorithm_name(settings.model):
        raise UsageError(
            t"{settings.model} has no trained tissue classes to evaluate or tune. Pass a trained "
            t"{Parameter('model')} or, if the masks are instance labels of nuclei, "
            t"{Parameter('labels.cells', True)}."
        )
    method = _build_network_method(settings, model)
    # These commands also take cell models, so one configuration may serve both kinds.
    _check_settings(settings, method, ignored=CELL_SETTINGS)
    return method


def create_cell_method(settings: Settings, model: Model | None = None) -> CellMethod:
    """Like `create_tissue_method`, for `pathseg cells`. The default model is "nuclei"."""
    from pathseg.methods.nuclei.method import CellMethod

    method = CellMethod(settings, model)
    _check_settings(settings, method)
    return method


def create_maps_method(
    sources: Sequence[str | SlideSource], settings: Settings
) -> ExternalMapsMethod:
    """Create the method of `refine` for `sources`, the paths or arrays of score or label maps.

    The caller must close it.
    """
    from pathseg.methods.tissue.external_maps import ExternalMapsMethod

    method = ExternalMapsMethod(sources, settings)
    # `refine` may supply the tissue classes for `cells`, with the same configuration.
    _check_settings(settings, method, ignored=CELL_SETTINGS)
    return method


def create_qc_method(settings: Settings) -> Method:
    """Create the method of `pathseg qc`."""
    from pathseg.methods.overview import QcMethod

    method = QcMethod(settings)
    _check_settings(settings, method)
    return method


def create_dearray_method(settings: Settings) -> Method:
    """Create the method of `pathseg dearray`, which reads the core map."""
    from pathseg.methods.overview import DearrayMethod

    method = DearrayMethod(settings)
    _check_settings(settings, method)
    return method


def is_cell_task(settings: Settings) -> bool:
    """Tell whether a data set's masks are nuclei: by `labels.cells`, or by the kind of model."""
    if settings.labels.cells:
        return True
    if _get_algorithm_name(settings.model):
        return False
    return load_bundle(settings.model).metadata.kind is ModelKind.CELL_DETECTOR


def load_settings_and_model(
    config: str | Path | None, options: dict[str, Any]
) -> tuple[Settings, Model | None]:
    """Load the settings of an API call from a TOML file or preset, `config`, and its `options`.

    If `options["model"]` is a `Model` or a function, not a name or a path, return it as a `Model`.
    """
    requested_model = options.get("model")
    if not callable(requested_model) and not isinstance(requested_model, Model):
        return load_settings(config, **options), None
    settings = load_settings(config, **options | {"model": None})
    if isinstance(requested_model, Model):
        return settings, requested_model
    mpp = settings.analysis_mpp or settings.mpp
    if not mpp:
        raise UsageError(
            t"A model that is a function needs {Parameter('analysis_mpp')}, the µm per pixel of "
            t"its input."
        )
    return settings.model_copy(update={"analysis_mpp": None}), wrap_model(requested_model, mpp=mpp)


def load_cell_settings(config: str | Path | None, **options: Any) -> Settings:
    """Like `load_settings`, but the option `refine` sets `cells.refine`, the stages of cells."""
    stages = options.pop("refine", None)
    if stages is not None:
        options["cells"] = (options.get("cells") or {}) | {"refine": stages}
    return load_settings(config, **options)


def _get_algorithm_name(model_name: str) -> str | None:
    """Return the key of `_TISSUE_METHODS` that runs `model_name`, or None for a network."""
    if model_name in _TISSUE_METHODS:
        return model_name
    return HMRF if find_bundle(model_name)[1].get("kind") == "mixture" else None


def _build_network_method(settings: Settings, model: Model | None) -> NetworkMethod:
    gpu = select_gpu(settings)
    return NetworkMethod(model or load_model(settings.model, settings, gpu), settings, gpu)


def _check_settings(settings: Settings, method: Method, ignored: Set[str] = frozenset()) -> None:
    """Raise `UsageError` for the first setting that was changed and that `method` does not accept.

    The `ignored` settings have no effect either, but are no error.
    """
    accepted = COMMON_SETTINGS | method.accepted_settings | ignored
    for name in _iterate_changed_settings(settings, _get_default_settings()):
        section_name = name.partition(".")[0]
        if name not in accepted and section_name not in accepted:
            raise UsageError(
                t"{Parameter(name)} has no meaning for {method.display_name}. Remove that setting."
            )


@cache
def _get_default_settings() -> Settings:
    return Settings()


def _iterate_changed_settings(section: Section, defaults: Section) -> Iterator[str]:
    """Yield the dotted name of each value in `section` that differs from that in `defaults`."""
    for name, value in section:
        default = getattr(defaults, name)
        if isinstance(value, Section):
            yield from (f"{name}.{key}" for key in _iterate_changed_settings(value, default))
        elif value != default:
            yield name
