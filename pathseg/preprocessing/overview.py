"""A low-resolution image of the whole slide, and the masks and thumbnail derived from it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from pathseg.preprocessing.background import (
    Background,
    estimate_background,
    estimate_brightest_colour,
)
from pathseg.preprocessing.focus import FocusMap
from pathseg.preprocessing.padding import add_transition
from pathseg.preprocessing.quality_mask import (
    MAX_MASK_PIXELS,
    TISSUE_CLASSES,
    QualityClass,
    QualityMask,
    UserMask,
)
from pathseg.preprocessing.tissue_detection import OverviewClassifier, detect_tissue
from pathseg.settings.schema import TissueSettings
from pathseg.slides.contrast_stretch import ContrastStretch
from pathseg.slides.view import PixelRegion, SlideView
from pathseg.typing import Mask, RgbImage, UInt8Array
from pathseg.utils.geometry import PixelBox, Spacing
from pathseg.utils.morphology import upsample_mask
from pathseg.utils.threads import MapFunction

_MASK_MPP = 8.0
_MIN_MASK_SIDE = 256
# An image without a pixel size may be a field, a whole slide, or itself an overview.
_UNSCALED_DOWNSAMPLE = 16
_MIN_UNSCALED_MASK_SIDE = 1024
_UNSCALED_MASK_MPP = 4.0  # nominal, for the size limits of spaces
_UNSCALED_FIELD_MPP = 0.5  # nominal, of level 0
_THUMBNAIL_SIDE = 1600
_MAX_CHUNK_SIDE = 768

# Takes an (H, W, 3) image and the mask to fill; returns (H, W, 3) values from 0 to 255.
InpaintFunction = Callable[[RgbImage, Mask], NDArray[Any]]


@dataclass(frozen=True, slots=True, kw_only=True)
class InpaintedOverview:
    """The overview, `rgb`, in which the pen marks under `mask` have been inpainted."""

    mask: Mask
    rgb: RgbImage


@dataclass(frozen=True, slots=True, kw_only=True)
class Overview:
    """What is determined once per slide. Each array covers the whole slide.

    Attributes
    ----------
    thumbnail
        For pictures, at its own size. The other arrays have the size of `quality_mask`.
    rgb
        The slide in the file's colours.
    tissue
        What is analysed. It includes unreadable areas, so that the blocks there report them.
    unreadable_fraction
        Of the slide's area.
    background
        None unless the slide is 8-bit RGB.
    focus
        None unless focus has been measured.
    """

    thumbnail: RgbImage
    rgb: RgbImage
    tissue: Mask
    quality_mask: QualityMask
    unreadable_fraction: float = 0.0
    inpainted: InpaintedOverview | None = None
    background: Background | None = None
    focus: FocusMap | None = None

    def restrict_to(self, field: Mask) -> Overview:
        """Return this overview with only glass outside `field`, a mask of the whole slide."""
        box = PixelBox.from_shape(field.shape)
        labels = _resize_labels(self.quality_mask.labels, box) * field
        return replace(
            self,
            rgb=_resize_image(self.rgb, box),
            tissue=upsample_mask(self.tissue, box, box) & field,
            quality_mask=replace(self.quality_mask, labels=labels),
        )

    def add_focus(self, focus: FocusMap, *, relabels: bool) -> Overview:
        """Return this overview with `focus`, and with blurred tissue marked if it `relabels`."""
        labels = self.quality_mask.labels
        if relabels:
            labels = np.where(focus.is_blurred, np.uint8(QualityClass.OUT_OF_FOCUS), labels)
        mask = replace(self.quality_mask, labels=labels, sharpness=focus.sharpness)
        return replace(self, focus=focus, quality_mask=mask)

    def drop_blurred_tissue(self) -> Overview:
        """Return this overview with its out-of-focus tissue left out of the analysis."""
        is_blurred = self.quality_mask.select_classes(QualityClass.OUT_OF_FOCUS)
        return replace(self, tissue=self.tissue & ~is_blurred)


def read_thumbnail(view: SlideView, parallel_map: MapFunction) -> PixelRegion:
    """Read all of `view` at no more than 1,600 pixels a side, in chunks run by `parallel_map`."""
    return _read_whole_slide(view, _choose_thumbnail_box(view), parallel_map)


def compute_overview(
    view: SlideView,
    *,
    slide_mpp: Spacing | None,
    settings: TissueSettings,
    user_mask: UserMask | None,
    classify: OverviewClassifier,
    inpaint: InpaintFunction,
    parallel_map: MapFunction,
) -> Overview:
    """Read a slide at low resolution, and find its background, its tissue and its artefacts.

    A slide that is not 8-bit RGB counts as tissue throughout, unless it has a `user_mask`.

    Parameters
    ----------
    view : SlideView
        The slide at the resolution of the analysis. The quality mask does not depend on that.
    slide_mpp : Spacing or None
        The size of a level-0 pixel in µm, if it is known.
    settings : TissueSettings
    user_mask : UserMask or None
        Replaces the detected classes wherever it specifies one.
    classify : callable
        The quality network.
    inpaint : callable
        Fills pen marks, if `settings.inpaint_ink` is set.
    parallel_map : callable
        Runs the reads.
    """
    mask_box, mask_mpp = _choose_mask_box(view.slide.box, slide_mpp)
    if user_mask and user_mask.is_complete:
        settings = settings.model_copy(update={"detect": False, "inpaint_ink": False})
        if user_mask.labels.size > mask_box.area:
            mask_mpp *= (mask_box.area / user_mask.labels.size) ** 0.5
            mask_box = PixelBox.from_shape(user_mask.labels.shape)
    if view.slide.channels:
        overview = _read_channel_overview(view, mask_box, parallel_map)
        overview = _apply_user_mask(overview, user_mask)
    else:
        thumbnail_box = _choose_thumbnail_box(view)
        read_box = max(mask_box, thumbnail_box, key=lambda box: box.area)
        region = _read_whole_slide(view, read_box, parallel_map)
        thumbnail = _resize_image(region.values, thumbnail_box)
        if read_box.area > view.box.area:  # resampling twice would dim the brightest pixels
            thumbnail = read_thumbnail(view, parallel_map).values
        overview = _analyse_overview(
            _resize_image(region.values, mask_box),
            thumbnail=thumbnail,
            mpp=mask_mpp,
            field_mpp=mask_mpp
            if slide_mpp
            else _UNSCALED_FIELD_MPP * view.slide.box.width / mask_box.width,
            settings=settings,
            classify=classify,
            inpaint=inpaint,
        )
        overview = _apply_user_mask(overview, user_mask)
        if region.unreadable.any():
            is_unreadable = _resize_image(region.unreadable * np.uint8(255), mask_box) > 0
            overview = replace(
                overview,
                tissue=overview.tissue | is_unreadable,
                quality_mask=replace(
                    overview.quality_mask, labels=overview.quality_mask.labels * ~is_unreadable
                ),
                unreadable_fraction=float(region.unreadable.mean()),
            )
    return overview


def select_scanned_pixels(thumbnail: RgbImage, background: Background | None) -> RgbImage:
    """Return the pixels of `thumbnail` outside `background.padding`, as a (1, N, 3) image."""
    if background is not None and background.padding.any():
        box = PixelBox.from_shape(thumbnail.shape)
        is_scanned = ~upsample_mask(add_transition(background.padding), box, box)
        if is_scanned.any():
            return thumbnail[is_scanned][None]
    return thumbnail.reshape(1, -1, 3)


def _read_channel_overview(view: SlideView, box: PixelBox, parallel_map: MapFunction) -> Overview:
    """Return the overview of a slide that is not 8-bit RGB, with arrays the size of `box`."""
    values = read_thumbnail(view, parallel_map).values
    thumbnail = ContrastStretch.from_pixels(values).convert_to_rgb(values)
    return Overview(
        thumbnail=thumbnail,
        rgb=_resize_image(thumbnail, box),
        tissue=np.ones(box.shape, np.bool_),
        quality_mask=QualityMask(labels=np.full(box.shape, QualityClass.TISSUE, np.uint8)),
    )


def _analyse_overview(
    rgb: RgbImage,
    *,
    thumbnail: RgbImage,
    mpp: float,
    field_mpp: float,
    settings: TissueSettings,
    classify: OverviewClassifier,
    inpaint: InpaintFunction,
) -> Overview:
    """Find the background and the quality classes of `rgb`, whose pixels are `mpp` µm wide.

    With no glass in view they are `field_mpp` wide, which differs only if the size is a guess.
    """
    background = estimate_background(rgb, mpp=mpp)
    if not (background.has_glass or background.is_dark_field):
        mpp = field_mpp
        # The gaps in tissue that show the illumination are narrower than a pixel of the mask.
        scanned_pixels = select_scanned_pixels(thumbnail, background)[0]
        background = replace(background, white=estimate_brightest_colour(scanned_pixels))
    detect = partial(detect_tissue, background=background, mpp=mpp, classify=classify)
    inpainted = None
    if settings.inpaint_ink:
        is_ink = _add_ink_fringe(detect(rgb, settings=TissueSettings()) == int(QualityClass.PEN))
        if is_ink.any() and not is_ink.all():
            filled = np.rint(inpaint(rgb, is_ink)).clip(0, 255).astype(np.uint8)
            inpainted = InpaintedOverview(mask=is_ink, rgb=filled)
    mask = QualityMask(
        labels=detect(inpainted.rgb if inpainted else rgb, settings=settings),
        is_from_network=settings.detect and not background.is_dark_field,
    )
    return Overview(
        thumbnail=thumbnail,
        rgb=rgb,
        tissue=mask.select_classes(QualityClass.TISSUE),
        quality_mask=mask,
        inpainted=inpainted,
        background=background,
    )


def _add_ink_fringe(ink: Mask) -> Mask:
    """Widen the strokes in `ink` by their faint edges, which would otherwise tint inpainting."""
    half_width = cv2.distanceTransform(np.pad(ink, 1).view(np.uint8), cv2.DIST_L2, 3).max()
    distances = cv2.distanceTransform((~ink).view(np.uint8), cv2.DIST_L2, 3)
    return ink | (distances < half_width / 2)


def _apply_user_mask(overview: Overview, user_mask: UserMask | None) -> Overview:
    if user_mask is None:
        return overview
    labels = _resize_labels(user_mask.labels, PixelBox.from_shape(overview.tissue.shape))
    is_specified = labels != UserMask.UNSPECIFIED
    mask = replace(
        overview.quality_mask, labels=np.where(is_specified, labels, overview.quality_mask.labels)
    )
    tissue = np.where(is_specified, mask.select_classes(*TISSUE_CLASSES), overview.tissue)
    return replace(overview, tissue=tissue, quality_mask=mask)


def _choose_thumbnail_box(view: SlideView) -> PixelBox:
    return view.box.resize_by(min(1.0, _THUMBNAIL_SIDE / max(view.box.shape)))


def _choose_mask_box(slide_box: PixelBox, slide_mpp: Spacing | None) -> tuple[PixelBox, float]:
    """Return the quality mask's box and its µm per pixel: `_MASK_MPP`, within the size limits."""
    zoom, min_side = 1 / _UNSCALED_DOWNSAMPLE, _MIN_UNSCALED_MASK_SIDE
    if slide_mpp:
        zoom, min_side = slide_mpp.mean / _MASK_MPP, _MIN_MASK_SIDE
    zoom = max(zoom, min_side / max(slide_box.shape))
    zoom = min(zoom, 1.0, (MAX_MASK_PIXELS / slide_box.area) ** 0.5)
    return slide_box.resize_by(zoom), slide_mpp.mean / zoom if slide_mpp else _UNSCALED_MASK_MPP


def _resize_image(image: UInt8Array, box: PixelBox) -> UInt8Array:
    return cv2.resize(image, (box.width, box.height), interpolation=cv2.INTER_AREA)


def _resize_labels(labels: UInt8Array, box: PixelBox) -> UInt8Array:
    return cv2.resize(labels, (box.width, box.height), interpolation=cv2.INTER_NEAREST_EXACT)


def _read_whole_slide(
    analysis_view: SlideView, box: PixelBox, parallel_map: MapFunction
) -> PixelRegion:
    """Read the slide at the size of `box`.

    Damaged tiles are read again from finer levels, down to that of `analysis_view`.
    """
    view = SlideView(analysis_view.slide, box)
    slide_region = view.allocate_region(box)

    def read_chunk(chunk: PixelBox) -> None:
        region = view.read(chunk)
        for level in range(view.level - 1, analysis_view.level - 1, -1):
            if region.unreadable.any():
                finer_region = SlideView(analysis_view.slide, box, level=level).read(chunk)
                region.values[region.unreadable] = finer_region.values[region.unreadable]
                region.unreadable[~finer_region.unreadable] = False
        slide_region.values[chunk.slices] = region.values
        slide_region.unreadable[chunk.slices] = region.unreadable

    list(parallel_map(read_chunk, box.split(min(view.max_read_size, _MAX_CHUNK_SIDE))))
    return slide_region
