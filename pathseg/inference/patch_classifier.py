"""Running a patch classifier over a slide, so that each tissue patch is read and scored once."""

import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pathseg.inference.model import Model, Prediction, compute_patch_colours, pad_symmetric
from pathseg.slides.view import SlideView
from pathseg.typing import Float32Array, Mask, RgbImage
from pathseg.utils.geometry import PixelBox
from pathseg.utils.morphology import downsample_mask

_GROUP_SIDE = 768  # network pixels that are read and scored together
_BACKGROUND_FEATURE = 1e4  # so far from any tissue's features that the CRF ignores the patch

type TissueMaskFunction = Callable[[PixelBox], Mask]
type ColourFunction = Callable[[RgbImage], RgbImage]


@dataclass(frozen=True, slots=True, kw_only=True)
class _PatchGroup:
    """The results for a rectangle of (h, w) patches."""

    values: Float32Array | None  # (h, w, scores and features); None if no patch is tissue
    is_tissue: Mask
    unreadable: Mask


class PatchScoreCache:
    """The scores of one slide's patches, kept because each block's halo needs its neighbours'.

    `label_view` is the slide at the resolution of the labels. Any thread may call `predict`.
    """

    def __init__(self, model: Model, label_view: SlideView) -> None:
        self._model = model
        self._stride = model.metadata.stride
        self._patch_size = model.metadata.patch_size or self._stride
        self._label_box = label_view.box
        zoom = self._patch_size / self._stride
        self._network_view = SlideView(label_view.slide, label_view.box.scale_by(zoom, zoom))
        self._patch_grid = label_view.box.scale_by(1 / self._stride, 1 / self._stride)
        self._groups: dict[PixelBox, _PatchGroup] = {}
        self._locks: dict[PixelBox, threading.Lock] = defaultdict(threading.Lock)

    def predict(
        self,
        rgb: RgbImage,
        read_box: PixelBox,
        get_tissue_mask: TissueMaskFunction,
        normalise_colours: ColourFunction,
    ) -> tuple[Prediction, Mask]:
        """Return the prediction for the patches of `read_box`, and which of them are unreadable.

        Parameters
        ----------
        rgb : (H, W, 3) array
            The pixels of `read_box`. Their colours are the features if the network gives none.
        read_box : PixelBox
            In label pixels.
        get_tissue_mask : callable
            Returns the tissue mask of any box of label pixels.
        normalise_colours : callable
            Applied to the pixels that are read for the network.
        """
        patch_box = read_box.scale_by(1 / self._stride, 1 / self._stride)
        group_side = max(_GROUP_SIDE // self._patch_size, 1)
        groups = {}
        for cell in patch_box.iterate_grid_cells(group_side, group_side):
            group_box = cell & self._patch_grid
            groups[group_box] = self._get_group(group_box, get_tissue_mask, normalise_colours)

        class_count = len(self._model.metadata.classes)
        depths = [group.values.shape[2] for group in groups.values() if group.values is not None]
        values = np.zeros((*patch_box.shape, max([class_count, *depths])), np.float32)
        is_tissue = np.zeros(patch_box.shape, np.bool_)
        unreadable = np.zeros(patch_box.shape, np.bool_)
        for group_box, group in groups.items():
            overlap = group_box & patch_box
            source = overlap.get_slices_in(group_box)
            target = overlap.get_slices_in(patch_box)
            is_tissue[target] = group.is_tissue[source]
            unreadable[target] = group.unreadable[source]
            if group.values is not None:
                values[target] = group.values[source]

        features = values[..., class_count:]
        if not features.size:
            padded = pad_symmetric(rgb, multiple=self._stride)
            features = compute_patch_colours(padded, self._stride)
        features[~is_tissue] = _BACKGROUND_FEATURE
        return Prediction(scores=values[..., :class_count], features=features), unreadable

    def _get_group(
        self, box: PixelBox, get_tissue_mask: TissueMaskFunction, normalise_colours: ColourFunction
    ) -> _PatchGroup:
        with self._locks[box]:
            if box not in self._groups:
                self._groups[box] = self._score_group(box, get_tissue_mask, normalise_colours)
            return self._groups[box]

    def _score_group(
        self, box: PixelBox, get_tissue_mask: TissueMaskFunction, normalise_colours: ColourFunction
    ) -> _PatchGroup:
        """Run the network on the tissue patches of `box`, which is in units of patches."""
        label_box = box.scale_by(self._stride, self._stride) & self._label_box
        is_tissue = downsample_mask(get_tissue_mask(label_box), self._stride)
        if not is_tissue.any():
            return _PatchGroup(values=None, is_tissue=is_tissue, unreadable=is_tissue)
        network_box = box.scale_by(self._patch_size, self._patch_size) & self._network_view.box
        pixels = self._network_view.read(network_box)
        unreadable = downsample_mask(pixels.unreadable, self._patch_size) & is_tissue
        patches = split_into_patches(normalise_colours(pixels.values), self._patch_size)
        outputs = self._model.predict_patches(patches[is_tissue.ravel()])
        values = np.zeros((*box.shape, outputs.shape[1]), np.float32)
        values[is_tissue] = outputs
        values[unreadable] = 0
        return _PatchGroup(values=values, is_tissue=is_tissue & ~unreadable, unreadable=unreadable)


def split_into_patches(rgb: RgbImage, size: int) -> RgbImage:
    """Cut an (H, W, 3) image into (N, size, size, 3) patches, row by row, mirroring its edges."""
    padded = pad_symmetric(rgb, multiple=size)
    grid = padded.reshape(len(padded) // size, size, -1, size, 3)
    return grid.swapaxes(1, 2).reshape(-1, size, size, 3)
