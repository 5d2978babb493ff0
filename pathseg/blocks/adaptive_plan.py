"""A label plan that needs a pass over the whole slide before its first block."""

from collections.abc import Callable
from dataclasses import dataclass

from pathseg.blocks.block_reader import BlockReader
from pathseg.blocks.slide_plan import LabelPlan
from pathseg.utils.threads import MapFunction


@dataclass(frozen=True, slots=True, kw_only=True)
class AdaptiveLabelPlan(LabelPlan):
    """A plan whose `classify` depends on statistics of the whole slide, such as its stain.

    `adapt` is called once before any block is classified, and not at all for a skipped result.
    """

    adapt: Callable[[BlockReader, MapFunction], None] | None = None
