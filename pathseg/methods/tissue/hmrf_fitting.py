"""Fitting a hidden MRF on a sample of a batch, and finding that fit again on a rerun."""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from pydantic import BaseModel, JsonValue, ValidationError

from pathseg.blocks.analysis_grid import AnalysisGrid
from pathseg.blocks.block_reader import BlockReader
from pathseg.errors import SlideError, UsageError
from pathseg.fields.mixtures.patch_sample import PATCH_SIDE, PatchSample, get_patch_limit
from pathseg.inference.bundle import METADATA_FILE
from pathseg.inference.mixture_bundle import MixtureMetadata, fit_mixture, save_mixture_bundle
from pathseg.inputs.opening import open_input
from pathseg.inputs.slide_input import SlideInput
from pathseg.inputs.user_masks import read_user_mask
from pathseg.methods.base import FITS_DIRECTORY_NAME
from pathseg.methods.tissue.hmrf_sampling import measure_stain, sample_pixels
from pathseg.preprocessing.colour_spaces import compute_colour_features
from pathseg.preprocessing.stain_normalisation import StainProfile, StainReference, normalise_stain
from pathseg.settings.error_messages import validate_values
from pathseg.settings.schema import ColourSpace, Settings
from pathseg.slides.roi import compute_roi_digest, read_roi
from pathseg.slides.slide import RGB_PIXEL_FORMAT, Slide
from pathseg.utils.atomic_files import write_text_atomic
from pathseg.utils.sampling import compute_low_discrepancy_order
from pathseg.utils.text_files import MEGABYTE, SizeLimit, read_toml
from pathseg.utils.threads import MapFunction

_RECORD_FILE = "fitted-for.json"
_RECORD_LIMIT = SizeLimit(
    description="the list of a fit's inputs", max_bytes=32 * MEGABYTE, remedy="Delete it."
)
_SETTINGS_THAT_AFFECT_FIT = {"classes", "analysis_mpp", "mpp", "hmrf", "solver"}
_MAX_SAMPLED_INPUTS = 48
_MAX_LISTED_NAMES = 5
_DIGEST_LENGTH = 8  # hexadecimal digits in the name of a fit's directory


class SavedFit(NamedTuple):
    """A fitted mixture, and the bundle `directory` that holds it."""

    directory: Path
    metadata: MixtureMetadata


@dataclass(frozen=True, slots=True, kw_only=True)
class BatchFit:
    """The outcome of fitting on a batch."""

    fit: SavedFit | None = None  # None if fitting failed, or if no input has tissue
    error: SlideError | None = None  # why fitting failed; every input then fails with it
    notices: Sequence[str] = ()  # for the log
    warnings: Sequence[str] = ()  # for every result that uses the fit
    # Of the sampled inputs, by `get_input_signature`, so that none is measured twice.
    stain_profiles: Mapping[str, StainProfile | None] = field(default_factory=dict)


class _FitRecord(BaseModel):
    """The contents of `fitted-for.json`."""

    recipe: dict[str, JsonValue]  # the settings that affect the fit
    inputs: list[str]  # the signatures of the inputs that were labelled with it


@dataclass(frozen=True, slots=True, kw_only=True)
class _InputSample:
    """Stored pixel values of one input."""

    signature: str
    pixel_format: str
    patches: PatchSample  # in an order whose every prefix is spread over the tissue
    stain: StainProfile | None
    digest: bytes  # of the pixels

    def truncate(self, input_count: int) -> _InputSample:
        """Keep only as many patches as one of `input_count` inputs may contribute to a fit."""
        values = self.patches.values
        patch_count = math.ceil(get_patch_limit(values.shape[3]) / input_count)
        patches = PatchSample(values[:patch_count].copy(), self.patches.mask[:patch_count].copy())
        return replace(self, patches=patches)

    def compute_features(
        self, colour_space: ColourSpace, reference: StainReference | None
    ) -> PatchSample:
        """Normalise the patches' stain to `reference`, and convert them to `colour_space`."""
        if colour_space == "channels":
            return self.patches
        values = self.patches.values
        table = reference.build_lookup_table(self.stain) if reference and self.stain else None
        rgb = normalise_stain(values.reshape(-1, PATCH_SIDE, 3).astype(np.uint8), table)
        features = compute_colour_features(rgb, colour_space).reshape(values.shape)
        return PatchSample(features, self.patches.mask)


class HmrfFitter:
    """Fits mixtures with `settings`, and saves them below `output_directory` unless it is None.

    `roi`, in level-0 pixels, limits the sample of every input. `parallel_map` reads the tiles.
    """

    def __init__(
        self,
        settings: Settings,
        output_directory: Path | None,
        roi: shapely.Geometry | None,
        parallel_map: MapFunction,
    ) -> None:
        self._settings = settings
        self._fits_directory = output_directory / FITS_DIRECTORY_NAME if output_directory else None
        self._roi = roi
        self._parallel_map = parallel_map
        self._cache_key = settings.model_dump(mode="json", include=_SETTINGS_THAT_AFFECT_FIT) | {
            "tissue": settings.tissue.model_dump(exclude_unset=True),
            "roi": compute_roi_digest(roi),
        }

    def fit_batch(self, inputs: Sequence[SlideInput]) -> BatchFit:
        """Return the fit that an earlier run made for any of `inputs`, or else a new one."""
        signatures = {get_input_signature(slide_input) for slide_input in inputs}
        if reused := self._reuse_earlier_fit(signatures):
            return reused

        samples, unreadable_inputs = self._sample_batch(inputs)
        try:
            fit = self._fit_samples(sorted(samples, key=lambda sample: sample.digest))
        except SlideError as error:
            return BatchFit(error=error)
        if fit is None:
            return BatchFit()
        signatures -= {get_input_signature(slide_input) for slide_input in unreadable_inputs}
        self._write_record(fit, signatures)
        warnings = [_describe_unreadable_inputs(unreadable_inputs)] if unreadable_inputs else []
        return BatchFit(
            fit=fit,
            notices=[*warnings, _describe_fit(fit)],
            warnings=warnings,
            stain_profiles={sample.signature: sample.stain for sample in samples},
        )

    def fit_slide(self, slide: Slide, slide_input: SlideInput) -> SavedFit | None:
        """Fit on `slide`, the opened `slide_input`, alone; return None if it has no tissue."""
        sample = self._sample_slide(slide, slide_input)
        return self._fit_samples([sample]) if sample else None

    def _reuse_earlier_fit(self, signatures: set[str]) -> BatchFit | None:
        """Adopt a stored fit for the inputs with `signatures`; None if a new one is needed."""
        earlier = self._find_earlier_fit(signatures)
        if earlier is None:
            return None
        fit, earlier_signatures = earlier
        # Overwriting only part of a batch must not change what its classes mean.
        is_proper_subset = signatures < earlier_signatures
        if self._settings.overwrite and not is_proper_subset:
            return None
        notices = []
        if new_signatures := signatures - earlier_signatures:
            notices.append(
                f"An earlier run's fit was used for {len(new_signatures)} new inputs. To fit on "
                "all inputs, run again with overwrite enabled."
            )
        self._write_record(fit, signatures | earlier_signatures)
        return BatchFit(fit=fit, notices=[*notices, _describe_fit(fit)])

    def _find_earlier_fit(self, signatures: set[str]) -> tuple[SavedFit, set[str]] | None:
        """Return the newest fit with these settings for any of `signatures`, and all of its own.

        A fit with a corrupt record is ignored.
        """
        if self._fits_directory is None:
            return None
        record_paths = self._fits_directory.glob(f"*/{_RECORD_FILE}")
        for path in sorted(record_paths, key=lambda path: -path.stat().st_mtime):
            try:
                record = _FitRecord.model_validate_json(_RECORD_LIMIT.read_bytes(path))
            except UsageError, ValidationError:
                continue
            if record.recipe != self._cache_key or signatures.isdisjoint(record.inputs):
                continue
            if metadata := _read_fit_metadata(path.parent):
                return SavedFit(path.parent, metadata), set(record.inputs)
        return None

    def _write_record(self, fit: SavedFit, signatures: set[str]) -> None:
        if self._fits_directory is None:
            return
        record = {"recipe": self._cache_key, "inputs": sorted(signatures)}
        write_text_atomic(fit.directory / _RECORD_FILE, json.dumps(record))

    def _sample_batch(
        self, inputs: Sequence[SlideInput]
    ) -> tuple[list[_InputSample], list[SlideInput]]:
        """Sample up to 48 `inputs`, whatever their order. Also return those that failed."""
        ordered_inputs = sorted(
            inputs,
            key=lambda slide_input: (_get_file_size(slide_input), get_input_signature(slide_input)),
        )
        samples: list[_InputSample] = []
        unreadable_inputs = []
        for index in compute_low_discrepancy_order(len(ordered_inputs)):
            slide_input = ordered_inputs[index]
            try:
                new_sample = self._sample_with_retry(slide_input)
            except Exception:  # the input's own job reports the cause
                unreadable_inputs.append(slide_input)
                continue
            if new_sample:
                samples.append(new_sample)
                samples = [sample.truncate(len(samples)) for sample in samples]
            if len(samples) == _MAX_SAMPLED_INPUTS:
                break
        return samples, unreadable_inputs

    def _sample_with_retry(self, slide_input: SlideInput) -> _InputSample | None:
        """Try twice, so that a transient read error does not change the fit."""
        try:
            return self._sample_input(slide_input)
        except SlideError, OSError:
            return self._sample_input(slide_input)

    def _sample_input(self, slide_input: SlideInput) -> _InputSample | None:
        with open_input(slide_input, any_channels=True) as (slide, _):
            return self._sample_slide(slide, slide_input)

    def _sample_slide(self, slide: Slide, slide_input: SlideInput) -> _InputSample | None:
        """Sample the tissue of `slide`; return None if it has none."""
        roi = slide_input.select_roi(slide, self._settings.roi, self._roi)
        grid = AnalysisGrid.from_any_stain(slide, slide_input, self._settings)
        user_mask = read_user_mask(self._settings.tissue.mask, slide_input, slide)
        reader = BlockReader(grid, roi, self._parallel_map, user_mask=user_mask)
        patches = sample_pixels(reader, self._parallel_map)
        if patches is None:
            return None
        stain = None
        if self._settings.hmrf.colour_space != "channels":
            stain = measure_stain(reader, self._parallel_map, patches)
        order = compute_low_discrepancy_order(len(patches.mask))
        return _InputSample(
            signature=get_input_signature(slide_input),
            pixel_format=slide.pixel_format,
            patches=PatchSample(patches.values[order], patches.mask[order]),
            stain=stain,
            digest=hashlib.sha256(patches.values.data).digest(),
        )

    def _fit_samples(self, samples: Sequence[_InputSample]) -> SavedFit | None:
        """Fit on those `samples` that have the most common pixel format, and save the fit."""
        if not samples:
            return None
        format_counts = Counter(sample.pixel_format for sample in samples)
        pixel_format = max(
            format_counts, key=lambda name: (format_counts[name], name == RGB_PIXEL_FORMAT)
        )
        samples = [sample for sample in samples if sample.pixel_format == pixel_format]
        settings = self._settings
        if pixel_format != RGB_PIXEL_FORMAT:
            hmrf_settings = settings.hmrf.model_copy(update={"colour_space": "channels"})
            settings = settings.model_copy(update={"hmrf": hmrf_settings})

        profiles = [sample.stain for sample in samples if sample.stain]
        reference = StainReference.from_profiles(profiles) if profiles else None
        colour_space = settings.hmrf.colour_space
        patches = PatchSample.concatenate(
            [sample.compute_features(colour_space, reference) for sample in samples]
        )
        noun = "image" if len(samples) == 1 else "images"
        domain = f"the colours of {len(samples)} sampled {noun}"
        try:
            metadata = fit_mixture(
                patches, settings, pixel_format=pixel_format, domain=domain, stain=reference
            )
        except ValueError as error:
            raise SlideError(str(error)) from error

        digest = hashlib.sha256(metadata.model_dump_json().encode()).hexdigest()
        name = f"hmrf-{digest[:_DIGEST_LENGTH]}"
        if self._fits_directory is None:
            return SavedFit(Path(name), metadata)
        directory = self._fits_directory / name
        if _read_fit_metadata(directory) is None:
            save_mixture_bundle(metadata, directory)
        return SavedFit(directory, metadata)


def get_input_signature(slide_input: SlideInput) -> str:
    """Identify an input by its path, its size and its own ROI, without reading its pixels."""
    signature = slide_input.key
    if isinstance(slide_input.source, Path):
        signature += f"-{_get_file_size(slide_input)}"
    if slide_input.roi is not None:
        with suppress(UsageError):  # the input's own job reports an invalid ROI
            signature += f"-{compute_roi_digest(read_roi(slide_input.roi))}"
    return signature


def _get_file_size(slide_input: SlideInput) -> int:
    """Return the size in bytes; 0 for an array or a missing file."""
    with suppress(OSError):
        if isinstance(slide_input.source, Path):
            return slide_input.source.stat().st_size
    return 0


def _read_fit_metadata(directory: Path) -> MixtureMetadata | None:
    """Read `model.toml`; None if it is missing or empty. Raise `UsageError` if it is invalid."""
    path = directory / METADATA_FILE
    if not path.exists() or not path.stat().st_size:
        return None
    return validate_values(MixtureMetadata, read_toml(path), str(path))


def _describe_fit(fit: SavedFit) -> str:
    return (
        f"The fit has {len(fit.metadata.classes)} classes and a coupling of "
        f"{fit.metadata.hmrf.coupling:.2f}. To label other slides with the same classes, use "
        f"this directory as the model: {fit.directory}"
    )


def _describe_unreadable_inputs(inputs: Sequence[SlideInput]) -> str:
    names = sorted(Path(slide_input.name).name for slide_input in inputs)
    return (
        f"The fit excludes {len(names)} of the inputs, which could not be read "
        f"({', '.join(names[:_MAX_LISTED_NAMES])}). Once they are readable, run again with "
        "overwrite enabled to fit on all inputs."
    )
