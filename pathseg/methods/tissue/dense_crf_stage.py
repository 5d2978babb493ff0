"""The dense CRF on one block, and the validation of CRF settings.

A short edge kernel alone is filtered exactly, in a window. Other settings need the permutohedral
lattice or pydensecrf.
"""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import cv2
import numpy as np

from pathseg.errors import Parameter, UsageError
from pathseg.fields.dense.dense_crf import dense_crf
from pathseg.fields.dense.pydensecrf_backend import import_pydensecrf, run_pydensecrf
from pathseg.fields.dense.softmax import compute_relative_softmax
from pathseg.fields.dense.window_crf import MAX_SIGMA, WindowField, compute_window_radius
from pathseg.settings.schema import DenseSettings, Matrix
from pathseg.typing import Float32Array, RgbImage

if TYPE_CHECKING:
    from pathseg.networks.cuda import Gpu

COLOUR_CHANNEL_COUNT = 3
MAX_DENSE_SIGMA = 128  # pixels; the halo grows with it
_MIN_SIGMA = 0.1  # sites


def check_sigma(name: str, sigma_um: float, *, site_size_um: float, max_sites: float) -> None:
    """Raise `UsageError` if the setting `name`, a kernel's `sigma_um`, is out of range.

    The sites of the field are `site_size_um` apart, and a kernel may span `max_sites` of them.
    """
    if not _MIN_SIGMA <= sigma_um / site_size_um <= max_sites:
        raise UsageError(
            t"{Parameter(name)} must be between {_MIN_SIGMA * site_size_um:g} and "
            t"{max_sites * site_size_um:g} at {site_size_um:g} µm per site; got {sigma_um:g}."
        )


def check_compatibility(
    name: str, matrix: Matrix | None, *, class_count: int, is_supported: bool
) -> None:
    """Raise `UsageError` if the setting `name`, a label compatibility `matrix`, cannot be used.

    `is_supported` tells whether the stage's solver takes such a matrix.
    """
    if not matrix:
        return
    if [len(row) for row in matrix] != [class_count] * class_count:
        raise UsageError(t"{Parameter(name)} needs {class_count} rows of {class_count} numbers.")
    if not is_supported:
        raise UsageError(
            t"{Parameter(name)} works only with mean field in a window: the default solver, "
            t"backend and kernels. Use those, or set {Parameter(name, [])}."
        )


@dataclass(frozen=True, slots=True)
class DenseCrfStage:
    """A dense CRF with `settings`, for pixels that are `mpp` µm wide."""

    settings: DenseSettings
    mpp: float
    gpu: Gpu | None = None  # only the window filter uses it

    def validate(self, class_count: int) -> None:
        """Raise `UsageError` if the settings do not suit `mpp` and `class_count`."""
        sigmas_um = {
            "dense.edge_sigma_um": self.settings.edge_sigma_um,
            "dense.smooth_sigma_um": self.settings.smooth_sigma_um,
        }
        for name, sigma_um in sigmas_um.items():
            check_sigma(name, sigma_um, site_size_um=self.mpp, max_sites=MAX_DENSE_SIGMA)
        check_compatibility(
            "dense.compatibility",
            self.settings.compatibility,
            class_count=class_count,
            is_supported=self.uses_window,
        )
        if self.settings.backend == "pydensecrf":
            import_pydensecrf()

    @property
    def uses_window(self) -> bool:
        """Whether the exact window filter can run these settings."""
        settings = self.settings
        fits_window = settings.edge_sigma_um / self.mpp <= MAX_SIGMA
        return settings.backend == "numba" and not settings.smooth_weight and fits_window

    @property
    def is_on_gpu(self) -> bool:
        return self.uses_window and self.gpu is not None

    @property
    def halo(self) -> int:
        """The context that the stage needs around a box, in pixels."""
        sigma_um = max(self.settings.edge_sigma_um, self.settings.smooth_sigma_um)
        return 2 * compute_window_radius(sigma_um / self.mpp)

    def build_field(
        self, rgb: RgbImage, *, class_count: int, extra_channel_count: int = 0
    ) -> WindowField:
        """Allocate a field whose first features are the colours of `rgb`, in units of sigma.

        The caller fills the `extra_channel_count` other features, and the unary logits.
        """
        channel_count = COLOUR_CHANNEL_COUNT + extra_channel_count
        field = WindowField(rgb.shape[:2], classes=class_count, channels=channel_count)
        for colour, plane in zip(cv2.split(rgb), field.features, strict=False):
            np.multiply(colour, np.float32(1 / self.settings.colour_sigma), out=plane)
        return field

    def solve(self, field: WindowField) -> Float32Array:
        """Run mean field, and return (K - 1, H, W) scores relative to class 0."""
        settings = self.settings
        if self.uses_window:
            solve_in_window = self.gpu.solve if self.gpu else WindowField.solve
            return solve_in_window(
                field,
                weight=settings.edge_weight,
                sigma=settings.edge_sigma_um / self.mpp,
                iterations=settings.iterations,
                certain_margin=settings.certain_margin,
                compatibility=settings.compatibility or None,
            )
        is_pydensecrf = settings.backend == "pydensecrf"
        solve_on_lattice = run_pydensecrf if is_pydensecrf else partial(dense_crf, workers=1)
        probabilities = solve_on_lattice(
            np.moveaxis(compute_relative_softmax(field.unary), 0, 2),
            np.moveaxis(field.features, 0, 2),
            smooth_weight=settings.smooth_weight,
            smooth_sigma=settings.smooth_sigma_um / self.mpp,
            edge_weight=settings.edge_weight,
            edge_sigma=settings.edge_sigma_um / self.mpp,
            colour_sigma=1.0,  # the features are already divided by their sigmas
            iterations=settings.iterations,
        )
        return np.moveaxis(probabilities[..., 1:] - probabilities[..., :1], 2, 0)
