"""The one interface through which long operations report progress and are cancelled."""

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathseg.blocks.slide_plan import LabelPlan
    from pathseg.results.batch_table import Outcome
    from pathseg.typing import UInt8Array
    from pathseg.utils.geometry import PixelBox


class CancelledError(BaseException):
    """The listener has cancelled the operation. Like `KeyboardInterrupt`, it fails no input."""


class ProgressListener:
    """Receives events, from any thread, and ignores them. Subclasses override what they display.

    Notices are not events: they go to the standard `logging` module, below the "pathseg" logger.
    """

    def __init__(self) -> None:
        self._cancelled = threading.Event()

    def cancel(self) -> None:
        """Stop the operation at its next block or training step. Completed work is resumable."""
        self._cancelled.set()

    def raise_if_cancelled(self) -> None:
        """Raise `CancelledError` if `cancel` has been called."""
        if self._cancelled.is_set():
            raise CancelledError

    def on_phase_progress(self, phase: str, fraction: float) -> None:
        """Handle the completion of `fraction`, from 0 to 1, of a phase such as "training"."""

    def on_labelling_start(self, input_name: str, plan: LabelPlan) -> None:
        """Handle the start of an input's blocks. `plan` has their analysis grid and classes."""

    def on_block_progress(self, input_name: str, done_count: int, total_count: int) -> None:
        """Handle the completion of `done_count` of an input's `total_count` blocks."""

    def on_block_done(self, box: PixelBox, labels: UInt8Array) -> None:
        """Handle the final `labels` of `box`, a block in pixels of the analysis grid."""

    def on_input_done(self, outcome: Outcome) -> None:
        """Handle the end of one input of a batch, successful or not."""

    def on_inputs_locked(self, input_names: Sequence[str]) -> None:
        """Handle a wait for inputs whose results other jobs have locked. Called repeatedly."""
