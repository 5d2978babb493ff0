"""The interface between a method and the batch runner."""

from collections.abc import Sequence, Set
from pathlib import Path
from typing import Protocol

import shapely

from pathseg.blocks.slide_plan import SlidePlan
from pathseg.inference.metadata import UNSTATED_DOMAIN
from pathseg.inputs.slide_input import SlideInput
from pathseg.settings.schema import Settings
from pathseg.slides.slide import Slide
from pathseg.utils.threads import MapFunction

FITS_DIRECTORY_NAME = "hmrf-fits"  # in a batch's output directory

# The settings of inputs, execution, exports and data sets, which every method accepts.
COMMON_SETTINGS = frozenset(
    {
        "block_size",
        "datasets",
        "decode_timeout",
        "device",
        "dicom",
        "discard_edits",
        "export",
        "labels",
        "measurement",
        "mpp",
        "outliers",
        "overwrite",
        "roi",
        "scheduler",
        "settle_time",
        "tissue",
        "train",
        "workers",
    }
)
CELL_SETTINGS = frozenset({"stain", "cells", "ihc"})


class Planner(Protocol):
    """Makes the plan of each slide of one batch. It is immutable: several threads share it."""

    @property
    def notices(self) -> Sequence[str]:
        """Messages to log after a batch that has produced a result."""
        return ()

    def plan(self, slide: Slide, slide_input: SlideInput) -> SlidePlan:
        """Decide how to analyse `slide`, the opened `slide_input`.

        Raise `SlideError` if this input does not suit the method.
        """


class Method(Protocol):
    """An algorithm with its settings. Create one through `pathseg.methods.registry`."""

    settings: Settings
    accepts_any_channels: bool  # otherwise, slides are opened as 8-bit RGB
    gpu_stages: Sequence[str] = ()  # the names of the stages that run on the GPU

    @property
    def accepted_settings(self) -> Set[str]:
        """The settings that may differ from their defaults, in addition to `COMMON_SETTINGS`.

        A name is a field of `Settings`, or one key of a section, as in "hmrf.seed".
        """

    @property
    def display_name(self) -> str:
        """A noun phrase for the method in error messages, such as "model 'nuclei'"."""

    @property
    def description(self) -> str:
        """One or two sentences for the log that state the model and its domain."""

    def prepare(
        self,
        inputs: Sequence[SlideInput],
        output_directory: Path | None,
        roi: shapely.Geometry | None,
        parallel_map: MapFunction,
    ) -> Planner:
        """Do the work that all `inputs` of a batch share, such as fitting, and return a planner.

        Shared files go below `output_directory`; if it is None, none is written. `roi`, in level-0
        pixels, applies to all inputs. `parallel_map` stays usable until the batch ends.
        """


class SelfPlanningMethod(Method, Planner):
    """Base class of a method that has no work to share within a batch, and implements `plan`."""

    def prepare(
        self,
        inputs: Sequence[SlideInput],
        output_directory: Path | None,
        roi: shapely.Geometry | None,
        parallel_map: MapFunction,
    ) -> Planner:
        return self


def describe_model(name: str, domain: str) -> str:
    """Return the `Method.description` of the model called `name`, which is valid for `domain`."""
    purpose = "of no stated domain" if domain == UNSTATED_DOMAIN else f"for {domain}"
    return f"Model {name}, {purpose}."
