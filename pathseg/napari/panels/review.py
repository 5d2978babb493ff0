"""The Review tab: a result's least certain regions."""

from functools import partial

from pathseg.errors import UsageError
from pathseg.napari.controller import ViewerController
from pathseg.napari.panels.base import Panel
from pathseg.review.review_queue import UncertainRegion, find_uncertain_regions
from pathseg.review.session import ReviewSession

_ZOOM_MARGIN = 0.5  # the fraction of a region's side that is shown around it


class ReviewPanel(Panel):
    """`region_list` has a row for each uncertain region. Selecting one moves the camera there."""

    title = "Review"

    def __init__(self, controller: ViewerController) -> None:
        super().__init__(controller)
        self._regions: list[UncertainRegion] = []
        self.add_instruction(
            "The least certain regions come first. N goes to the next, from any tab."
        )
        self.region_list = self.add_list()
        self.add_buttons({"Next region": self.show_next_region})
        self.region_list.currentRowChanged.connect(self._on_region_selected)
        controller.session_opened.connect(self._load_regions)

    def show_next_region(self) -> None:
        """Select the next region of the list."""
        self.controller.require_session().require_labels()
        next_row = self.region_list.currentRow() + 1
        if next_row >= len(self._regions):
            raise UsageError("No uncertain region is left on this slide.")
        self.region_list.setCurrentRow(next_row)

    def _load_regions(self) -> None:
        session = self.controller.require_session()
        self._set_regions(session, [])
        if session.labels and session.uncertainty_levels:
            self.controller.task_runner.submit(
                partial(find_uncertain_regions, session), partial(self._set_regions, session)
            )

    def _set_regions(self, session: ReviewSession, regions: list[UncertainRegion]) -> None:
        if session is not self.controller.session:
            return
        self.region_list.clear()
        self._regions = regions
        for number, region in enumerate(regions, start=1):
            self.region_list.addItem(f"{number}: {region.error_fraction:.0%} uncertain")

    def _on_region_selected(self, row: int) -> None:
        if 0 <= row < len(self._regions):
            self.controller.zoom_to(self._regions[row].box, margin=_ZOOM_MARGIN)
            self.controller.show_message(f"Region {row + 1} of {len(self._regions)}.")
