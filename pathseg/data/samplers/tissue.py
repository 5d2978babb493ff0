"""Training crops for a tissue model, from images with masks and from single-class tiles."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.random import Generator

from pathseg.data.augmentation.fundus import augment_fundus_photo, simulate_low_resolution_camera
from pathseg.data.augmentation.geometry import (
    Crop,
    PixelPosition,
    draw_affine_crop,
    reflect_random_window,
)
from pathseg.data.augmentation.immunostains import restain_with_dab
from pathseg.data.augmentation.mosaics import MosaicBuilder, get_main_label, paste_random_blob
from pathseg.data.augmentation.stains import augment_stains, is_grey
from pathseg.data.examples import Example
from pathseg.data.samplers.anchors import AnchorSampler
from pathseg.data.samplers.base import (
    CropSampler,
    DatasetMixture,
    group_by_dataset,
    is_data_scarce,
)
from pathseg.settings.schema import DatasetSettings, TrainSettings
from pathseg.typing import RgbImage

_COLOUR_TILE_PROBABILITY = 0.2  # that a crop of tiles excludes the grey ones
_BALANCED_TILE_PROBABILITY = 0.6
_MOSAIC_PROBABILITY = 0.6
_TILE_PASTE_PROBABILITY = 0.12
_SCARCE_PASTE_PROBABILITY = 0.3
_MAX_PASTED_TILE_COUNT = 2
_MIXTURE_PASTE_PROBABILITY = 0.12
_SMALL_FIELD_PROBABILITY = 0.08


class TissueCropSampler(CropSampler):
    """Draws crops of `examples` at about `mpp` µm per pixel. Their targets are label indices.

    In a mixture of `datasets`, each crop's data set is drawn first, and then its class, so that a
    large data set cannot stand in for a class.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        settings: TrainSettings,
        *,
        mpp: float,
        datasets: Mapping[str, DatasetSettings] | None = None,
    ) -> None:
        self._settings = settings
        self.is_scarce = is_data_scarce(examples)
        cropper_by_dataset = {
            name: _DatasetCropper(group, settings, mpp=mpp, is_scarce=self.is_scarce)
            for name, group in group_by_dataset(examples).items()
        }
        self._mixture = DatasetMixture(cropper_by_dataset, datasets or {})
        self._is_mixture = len(cropper_by_dataset) > 1

    def draw_batch(
        self, rng: Generator, *, crop_count: int, crop_size: int, augment: bool = True
    ) -> Crop:
        """Return (N, H, W, 3) pixels and their (N, H, W) label indices."""
        if augment:
            crops = [self._draw_augmented_crop(rng, crop_size) for _ in range(crop_count)]
        else:
            crops = [
                self._mixture.draw_sampler(rng).draw_plain_crop(rng, crop_size)
                for _ in range(crop_count)
            ]
        return np.stack([pixels for pixels, _ in crops]), np.stack([mask for _, mask in crops])

    def _draw_augmented_crop(self, rng: Generator, crop_size: int) -> Crop:
        crop = self._mixture.draw_sampler(rng).draw_composite_crop(rng, crop_size)
        if self._is_mixture:
            # Tiles are reflected and pasted. Unless other data is too, that reveals their classes.
            draw = rng.random()
            if draw < _MIXTURE_PASTE_PROBABILITY:
                other_crop = self._mixture.draw_sampler(rng).draw_plain_crop(rng, crop_size)
                crop = paste_random_blob(crop, other_crop, rng)
            elif draw < _MIXTURE_PASTE_PROBABILITY + _SMALL_FIELD_PROBABILITY:
                crop = reflect_random_window(crop, rng)
        return self._augment_colours(crop, rng), crop[1]

    def _augment_colours(self, crop: Crop, rng: Generator) -> RgbImage:
        pixels, mask = crop
        if self._settings.keep_colours:
            return pixels
        if self._settings.fundus:
            return augment_fundus_photo(pixels, rng)
        if rng.random() < self._settings.dab_share:
            return restain_with_dab(pixels, mask, rng)
        return augment_stains(pixels, rng, restain_probability=self._settings.restain_share)


class _DatasetCropper:
    """Draws crops of the `examples` of one data set, in their own colours."""

    def __init__(
        self, examples: Sequence[Example], settings: TrainSettings, *, mpp: float, is_scarce: bool
    ) -> None:
        self._settings = settings
        self._mpp = mpp
        self._mixes_images = is_scarce and not settings.fundus
        self._masked_images = [example for example in examples if not example.is_tile]
        self._anchors = AnchorSampler(
            [image.mask for image in self._masked_images], settings.balanced_share
        )
        tiles = [example for example in examples if example.is_tile]
        self._tiles = tiles
        self._colour_tiles = [tile for tile in tiles if not is_grey(tile.pixels)] or tiles
        tiles_by_label: dict[int, list[Example]] = {}
        for tile in tiles:
            tiles_by_label.setdefault(get_main_label(tile), []).append(tile)
        self._tiles_by_class = list(tiles_by_label.values())
        self._mosaics = MosaicBuilder(tiles)
        if not tiles:
            self._tile_probability = 0.0
        elif self._masked_images:
            self._tile_probability = settings.tile_share
        else:
            self._tile_probability = 1.0
        self._camera_probability = settings.camera_share if settings.fundus else 0.0

    def draw_plain_crop(self, rng: Generator, crop_size: int) -> Crop:
        """Draw a crop of a masked image or, if there is none, of tiles of one class."""
        if not self._masked_images:
            return self._draw_tile_crop(self._tiles, rng, crop_size)
        image_index, anchor = self._anchors.draw_anchor(rng)
        return self._crop_example(self._masked_images[image_index], rng, crop_size, anchor)

    def draw_composite_crop(self, rng: Generator, crop_size: int) -> Crop:
        """Draw a crop of a tile or of a masked image, and possibly paste others over it."""
        if rng.random() < self._tile_probability:
            # Each class is seen both alone and beside others.
            tiles = self._colour_tiles if rng.random() < _COLOUR_TILE_PROBABILITY else self._tiles
            crop = self._draw_tile_crop(tiles, rng, crop_size)
            for _ in range(rng.integers(_MAX_PASTED_TILE_COUNT + 1)):
                crop = paste_random_blob(crop, self._draw_tile_crop(tiles, rng, crop_size), rng)
            return crop

        crop = self.draw_plain_crop(rng, crop_size)
        if self._mixes_images and rng.random() < _SCARCE_PASTE_PROBABILITY:
            crop = paste_random_blob(crop, self.draw_plain_crop(rng, crop_size), rng)
        if rng.random() < self._camera_probability:
            crop = simulate_low_resolution_camera(*crop, rng)
        if self._tiles and rng.random() < _TILE_PASTE_PROBABILITY:
            crop = paste_random_blob(crop, self._draw_tile_crop(self._tiles, rng, crop_size), rng)
        return crop

    def _draw_tile_crop(self, tiles: Sequence[Example], rng: Generator, crop_size: int) -> Crop:
        """Crop a tile or a mosaic. Some draws choose the class first, to include rare ones."""
        tile = tiles[int(rng.integers(len(tiles)))]
        if rng.random() < _BALANCED_TILE_PROBABILITY:
            class_tiles = self._tiles_by_class[rng.integers(len(self._tiles_by_class))]
            tile = class_tiles[rng.integers(len(class_tiles))]
        if rng.random() < _MOSAIC_PROBABILITY:
            tile = self._mosaics.build_mosaic(tile, rng)
        return self._crop_example(tile, rng, crop_size, anchor=None)

    def _crop_example(
        self, example: Example, rng: Generator, crop_size: int, anchor: PixelPosition | None
    ) -> Crop:
        return draw_affine_crop(
            example, rng, crop_size, anchor, mpp=self._mpp, scale_range=self._settings.scale_range
        )
