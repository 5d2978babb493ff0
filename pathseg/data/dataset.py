"""What the tissue and cell data sets share: validating every sample before any work starts."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pathseg.data.class_mapping import UNANNOTATED, ClassMapping
from pathseg.data.manifest import Sample
from pathseg.data.validation import raise_validation_errors
from pathseg.errors import Message, PathsegError, UsageError
from pathseg.settings.schema import Settings
from pathseg.slides.errors import translate_read_errors
from pathseg.slides.label_alignment import check_single_scene
from pathseg.slides.opening import open_slide
from pathseg.slides.pixel_size import require_pixel_size
from pathseg.slides.slide import Slide
from pathseg.utils.geometry import PixelBox
from pathseg.utils.threads import ThreadPool

_LOGGER = logging.getLogger(__name__)
_MAX_FILE_NOTICE_COUNT = 10


@dataclass(frozen=True, slots=True, kw_only=True)
class ValidatedSample:
    """A sample whose files have been read without error."""

    sample: Sample
    box: PixelBox  # the image's extent at level 0
    notices: Sequence[str] = ()  # about objects of its annotation files that are not used


@contextmanager
def open_sample_image(sample: Sample) -> Iterator[Slide]:
    """Open the image of `sample`. Decoding errors inside the context become `SlideError`."""
    with open_slide(sample.image) as slide, translate_read_errors(str(sample.image)):
        yield slide


class LabelledDataset[Item: ValidatedSample](ABC):
    """Images with ground truth. Construction raises one `UsageError` that lists all their errors.

    A subclass passes the initial `class_mapping`, since it decides how label files are read.

    Attributes
    ----------
    source : Path
        The CSV or the directory that lists the samples.
    items : list
        The validated samples, in the manifest's order.
    class_mapping : ClassMapping
        Its classes are final once the data set is constructed.
    mixture : dict
        The settings of each data set by its name, if `source` holds several.
    classes_by_sample : dict
        The indices of the classes that each sample's labels contain.
    """

    def __init__(
        self,
        source: Path,
        samples: Sequence[Sample],
        validation_errors: Sequence[PathsegError],
        settings: Settings,
        class_mapping: ClassMapping,
    ) -> None:
        self.source = source
        self.class_mapping = class_mapping
        self.mixture = settings.datasets
        self._settings = settings
        self._errors = list(validation_errors)
        with ThreadPool(settings.workers) as pool:
            items = pool.map(partial(self._call_recording_error, self._validate_sample), samples)
            self.items: list[Item] = [item for item in items if item]
        self._finalise_class_mapping()
        self.classes_by_sample: dict[Sample, set[int]] = {}
        for item in self.items:
            classes = self._call_recording_error(self._find_classes, item) or set()
            self.classes_by_sample[item.sample] = classes - {UNANNOTATED}
        raise_validation_errors(source, self._errors)

    @property
    def class_names(self) -> list[str]:
        """The names of the classes, by index."""
        return self.class_mapping.class_names

    def get_class_mapping(self, sample: Sample) -> ClassMapping:
        """Return the mapping of the labels of `sample`. In a mixture, each data set has its own."""
        if not sample.dataset:
            return self.class_mapping
        dataset_settings = self.mixture[sample.dataset]
        value_names = self.class_mapping.value_names
        if dataset_settings.class_names:
            value_names = self._name_mask_values(dataset_settings.class_names)
        return self.class_mapping.apply_dataset_settings(dataset_settings, value_names=value_names)

    @property
    def notices(self) -> list[Message]:
        """Messages about the labels that are not used, and why."""
        notices: list[Message] = list(
            dict.fromkeys(notice for item in self.items for notice in item.notices)
        )
        omitted_count = len(notices) - _MAX_FILE_NOTICE_COUNT
        if omitted_count > 1:
            notices[_MAX_FILE_NOTICE_COUNT:] = [f"{omitted_count:,} similar notices are not shown."]
        return notices

    def log_notices(self) -> None:
        """Log each of `notices` as a warning."""
        for notice in self.notices:
            _LOGGER.warning(UsageError(notice))  # so that the CLI can spell its parameters

    def select_items(self, samples: Iterable[Sample]) -> list[Item]:
        """Return the items of `samples`, in the manifest's order."""
        selected_samples = set(samples)
        return [item for item in self.items if item.sample in selected_samples]

    @abstractmethod
    def _read_item(self, sample: Sample, slide: Slide) -> Item:
        """Read and check the label files of `sample`, whose image is `slide`."""

    @abstractmethod
    def _finalise_class_mapping(self) -> None:
        """Complete `class_mapping` from the labels of all `items`."""

    @abstractmethod
    def _find_classes(self, item: Item) -> set[int]:
        """Return the class indices in the labels of `item`; raise `UsageError` for unknown ones."""

    def _name_mask_values(self, listed_names: Sequence[str]) -> list[str]:
        """Return the names of the mask values 0, 1, ..., given a data set's `class_names`."""
        return list(listed_names)

    def _validate_sample(self, sample: Sample) -> Item:
        with open_sample_image(sample) as slide:
            check_single_scene(slide)
            return self._read_item(sample, slide)

    def _resolve_mpp(self, sample: Sample, slide: Slide) -> float:
        """Return the µm per level-0 pixel, from the settings, the manifest or the file."""
        pixel_size = require_pixel_size(
            slide, str(sample.image), option_mpp=self._settings.mpp, listed_mpp=sample.mpp
        )
        return pixel_size.mpp.mean

    def _call_recording_error[Argument, Value](
        self, function: Callable[[Argument], Value], argument: Argument
    ) -> Value | None:
        """Return `function(argument)` or, after recording its error for the report, None."""
        try:
            return function(argument)
        except PathsegError as error:
            # A copy, since the traceback would keep the pixels of every invalid mask in memory.
            self._errors.append(PathsegError(t"{error}", parameter=error.parameter))
            return None
