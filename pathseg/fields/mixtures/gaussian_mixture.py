"""A Gaussian mixture whose labels form a hidden Potts field."""

from dataclasses import dataclass, replace
from typing import Self, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from pathseg.fields.builders import grid_field
from pathseg.fields.field import Field
from pathseg.fields.potentials import normalise_costs
from pathseg.fields.validation import validate_finite_array
from pathseg.typing import Float32Array, Float64Array
from pathseg.utils.jit import kernel

_CHUNK_SIZE = 256  # pixels


class GridFieldKeywords(TypedDict, total=False):
    """The keyword parameters of `grid_field`."""

    weight: float
    connectivity: int | None
    compatibility: ArrayLike | None
    guide: ArrayLike | None
    colour_sigma: float
    mask: ArrayLike | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Mixture:
    """A mixture of K Gaussians in C channels with a Potts prior, as `fit_hmrf` returns.

    Attributes
    ----------
    means : (K, C) array
    covariances : (K, C, C) array
    biases : (K,) array
        The prior's unary cost of each class.
    coupling : float
        The prior's pairwise cost of two neighbours in different classes.
    connectivity : int
        Neighbours per pixel: 4 or 8.

    Examples
    --------
    >>> mixture = Mixture(
    ...     means=np.array([[0.0], [2.0]]),
    ...     covariances=np.ones((2, 1, 1)),
    ...     biases=np.zeros(2),
    ...     coupling=1.0,
    ...     connectivity=4,
    ... )
    >>> mixture.probabilities([[0.0, 1.0, 2.0]]).astype(float).round(2).tolist()
    [[[0.88, 0.12], [0.5, 0.5], [0.12, 0.88]]]
    """

    means: Float64Array
    covariances: Float64Array
    biases: Float64Array
    coupling: float
    connectivity: int

    def __post_init__(self) -> None:
        means_shape = np.shape(self.means)
        if (
            len(means_shape) != 2
            or np.shape(self.covariances) != (*means_shape, means_shape[1])
            or np.shape(self.biases) != means_shape[:1]
        ):
            raise ValueError(
                "a mixture needs (K, C) means, (K, C, C) covariances and (K,) biases; got shapes "
                f"{means_shape}, {np.shape(self.covariances)} and {np.shape(self.biases)}."
            )

    def costs(self, image: ArrayLike) -> Float32Array:
        """Compute each class's bias minus its log-density, up to a constant, at each pixel.

        Parameters
        ----------
        image : (..., C) array, or (H, W) if C is 1

        Returns
        -------
        costs : (..., K) float32 array
        """
        log_normalisers = np.linalg.slogdet(self.covariances).logabsdet / 2
        return self.distances(image, plus=self.biases + log_normalisers)

    def probabilities(self, image: ArrayLike) -> Float32Array:
        """Compute each class's posterior probability at each pixel, ignoring its neighbours.

        Parameters
        ----------
        image : (..., C) array, or (H, W) if C is 1

        Returns
        -------
        probabilities : (..., K) float32 array
        """
        costs = self.costs(image)
        odds = np.exp(-normalise_costs(costs))
        totals = odds @ np.ones((odds.shape[1], 1), np.float32)
        return (odds / totals).reshape(costs.shape)

    def distances(self, image: ArrayLike, *, plus: Float64Array | float = 0) -> Float32Array:
        """Compute half the squared Mahalanobis distance from each pixel to each mean.

        Parameters
        ----------
        image : (..., C) array, or (H, W) if C is 1
        plus : float or (K,) array
            An offset that is added to each class's distances.

        Returns
        -------
        distances : (..., K) float32 array

        Raises
        ------
        ValueError
            If `image` is not finite, or does not have C channels.
        """
        pixels = validate_finite_array(image, "image")
        class_count, channel_count = self.means.shape
        if channel_count == 1 and pixels.ndim == 2 and pixels.shape[1] != 1:
            pixels = pixels[..., None]
        if pixels.shape[-1:] != (channel_count,):
            raise ValueError(
                f"image has shape {pixels.shape}, but the mixture was fitted on {channel_count} "
                "channels, along the last axis."
            )
        whitening = np.linalg.inv(np.linalg.cholesky(self.covariances)) * np.sqrt(0.5)
        distances = np.empty((*pixels.shape[:-1], class_count), np.float32)
        _compute_distances(
            pixels.reshape(-1, channel_count),
            np.ascontiguousarray(self.means, np.float32),
            np.ascontiguousarray(whitening, np.float32),
            np.full(class_count, plus, np.float32),
            distances.reshape(-1, class_count),
        )
        return distances

    def field(self, image: ArrayLike, **options: Unpack[GridFieldKeywords]) -> Field:
        """Build the posterior field over the labels of an image.

        Parameters
        ----------
        image : (H, W, C) array, or (H, W) if C is 1
        **options
            Passed to `grid_field`. `weight` and `connectivity` default to those of the prior.

        Returns
        -------
        field : Field
        """
        options.setdefault("weight", self.coupling)
        options.setdefault("connectivity", self.connectivity)
        return grid_field(self.costs(image), **options)

    def sorted_by(self, keys: ArrayLike) -> Self:
        """Return a copy whose classes are in ascending order of the (K,) `keys`."""
        order = np.argsort(keys, kind="stable")
        return replace(
            self,
            means=self.means[order],
            covariances=self.covariances[order],
            biases=self.biases[order],
        )


@kernel
def _compute_distances(
    pixels: Float32Array,
    means: Float32Array,
    whitening: Float32Array,
    offsets: Float32Array,
    distances: Float32Array,
) -> None:
    """Set `distances[n, k]` to ``offsets[k] + |whitening[k] @ (pixels[n] - means[k])|**2``.

    `whitening` is lower triangular. Each chunk of pixels is transposed to one plane per channel,
    so that the innermost loops vectorise.
    """
    planes = np.zeros((pixels.shape[1], _CHUNK_SIZE), np.float32)
    whitened = np.empty(_CHUNK_SIZE, np.float32)
    totals = np.empty(_CHUNK_SIZE, np.float32)
    for start in range(0, len(pixels), _CHUNK_SIZE):
        chunk = pixels[start : start + _CHUNK_SIZE]
        chunk_distances = distances[start : start + _CHUNK_SIZE]
        for channel in range(len(planes)):
            for index in range(len(chunk)):
                planes[channel, index] = chunk[index, channel]
        for label in range(len(means)):
            totals[:] = offsets[label]
            for row in range(len(planes)):
                whitened[:] = 0
                for channel in range(row + 1):
                    coefficient = whitening[label, row, channel]
                    mean = means[label, channel]
                    for index in range(_CHUNK_SIZE):
                        whitened[index] += coefficient * (planes[channel, index] - mean)
                for index in range(_CHUNK_SIZE):
                    totals[index] += whitened[index] * whitened[index]
            for index in range(len(chunk)):
                chunk_distances[index, label] = totals[index]
