"""Previews of a network with and without its CRFs, whose settings can be adjusted and saved."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pathseg.errors import UsageError
from pathseg.fields.dense.window_crf import MAX_SIGMA
from pathseg.inference.bundle import write_toml
from pathseg.methods.registry import create_tissue_method
from pathseg.methods.tissue.crf_refinement import CrfRefinement
from pathseg.methods.tissue.network import NetworkMethod
from pathseg.review.preview import PreviewOrHint, PreviewRenderer
from pathseg.review.session import ReviewSession
from pathseg.settings.loading import apply_overrides, load_settings
from pathseg.settings.schema import Settings
from pathseg.utils.geometry import PixelBox
from pathseg.utils.threads import ThreadPool

STAGES = {"network": [], "grid": ["grid"], "dense": ["grid", "dense"]}  # the CRFs of each
_SAVED_SETTINGS = {"model", "solver", "precision", "block_size", "tissue", "grid", "dense"}
_MAXIMUM_FACTOR = 0.999  # keeps a slider's rounded maximum within the setting's limit


@dataclass(frozen=True, slots=True, kw_only=True)
class SliderSpec:
    """The range and the initial value of one adjustable setting."""

    key: str  # "section.name"
    title: str
    minimum: float
    maximum: float
    value: float


class StageComparison:
    """Previews the network of `settings` on the slide of `session`.

    `overrides` holds the adjusted settings by `SliderSpec.key`. Raises `UsageError` if
    `settings.model` is no network.
    """

    def __init__(self, session: ReviewSession, settings: Settings, pool: ThreadPool) -> None:
        method = create_tissue_method(settings)
        if not isinstance(method, NetworkMethod):
            raise UsageError(
                f"{settings.model} has no stages to compare. Choose a trained model.",
                parameter="model",
            )
        self._model = method.model
        self._settings = method.settings
        self.overrides: dict[str, float] = {}
        plan = method.plan(session.require_slide(), session.build_slide_input())
        score_window = method.create_scorer(plan.grid)
        self._renderer = PreviewRenderer(plan, lambda window: score_window(window)[0], pool)

    def list_sliders(self) -> list[SliderSpec]:
        """Return the adjustable settings, at their values without `overrides`."""
        metadata = self._model.metadata
        grid = apply_overrides(metadata.grid, self._settings.grid)
        dense = apply_overrides(metadata.dense, self._settings.dense)
        pixel_um = metadata.label_pixel_size
        patch_um = pixel_um * metadata.stride
        grid_range = (patch_um / 2, MAX_SIGMA * patch_um)
        dense_range = (pixel_um, MAX_SIGMA * pixel_um)
        rows = [
            ("grid.weight", "grid: strength", (0, 10), grid.weight),
            ("grid.sigma_um", "grid: range, µm", grid_range, grid.sigma_um),
            ("dense.edge_weight", "dense: strength", (0, 20), dense.edge_weight),
            ("dense.edge_sigma_um", "dense: range, µm", dense_range, dense.edge_sigma_um),
            ("dense.colour_sigma", "dense: colour", (2, 120), dense.colour_sigma),
        ]
        return [
            SliderSpec(
                key=key,
                title=title,
                minimum=min(minimum, value),
                maximum=max(maximum * _MAXIMUM_FACTOR, value),
                value=value,
            )
            for key, title, (minimum, maximum), value in rows
        ]

    def build_config(self) -> dict[str, Any]:
        """Return the settings that determine the labels, with `overrides`, as in a config file."""
        config = self._settings.model_dump(
            include=_SAVED_SETTINGS, exclude_unset=True, exclude_none=True
        )
        for key, value in self.overrides.items():
            section, name = key.split(".")
            config.setdefault(section, {})[name] = value
        return config

    def render_preview(self, visible_box: PixelBox, stage: str) -> PreviewOrHint:
        """Label `visible_box`, in level-0 pixels, with the CRFs of `stage`, a key of `STAGES`."""
        model = self._model
        settings = load_settings(**self.build_config(), refine=STAGES[stage])
        refinement = CrfRefinement.from_settings(model.metadata, settings, model.reliability)
        title = f"{model.name}, " + " + ".join(["network", *STAGES[stage]])
        return self._renderer.render(visible_box, refinement, lambda prediction: prediction, title)

    def save_config(self, path: Path) -> None:
        """Write a config file with which `segment` gives the labels of the last stage."""
        try:
            write_toml(path, self.build_config())
        except OSError as error:
            raise UsageError(
                f"{path}: the settings cannot be written ({error.strerror}). Choose another path."
            ) from error
