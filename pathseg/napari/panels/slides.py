"""The Slides tab: the list of the batch's slides."""

from functools import partial
from typing import override

from qtpy.QtCore import Qt

from pathseg.errors import ResultError
from pathseg.napari.controller import ViewerController
from pathseg.napari.panels.base import Panel
from pathseg.review.batch_slides import BatchSlide, list_batch_slides
from pathseg.review.session import ReviewSession


class SlidesPanel(Panel):
    """`slide_list` has a row for each input of the batch. Clicking one opens its result."""

    title = "Slides"

    def __init__(self, controller: ViewerController) -> None:
        super().__init__(controller)
        self._slides: list[BatchSlide] = []
        self.add_instruction("Click a slide to open it. Page Down opens the next, from any tab.")
        self.slide_list = self.add_list()
        self.add_buttons(
            {
                "Previous slide": partial(self.open_adjacent_result, -1),
                "Next slide": partial(self.open_adjacent_result, 1),
            }
        )
        self.slide_list.itemClicked.connect(controller.wrap_action(self._open_selected_result))

    @override
    def on_activated(self) -> None:
        session = self.controller.require_session()
        if directory := session.output_directory:
            self.controller.task_runner.submit(
                partial(list_batch_slides, directory), partial(self._show_slides, session)
            )
        else:
            self._show_slides(session, [])

    def open_adjacent_result(self, step: int) -> None:
        """Open the batch's next result if `step` is 1, or its previous one if -1."""
        find_result = partial(self.controller.require_session().find_adjacent_result, step)
        self.controller.task_runner.submit(find_result, self.controller.open)

    def _show_slides(self, session: ReviewSession, slides: list[BatchSlide]) -> None:
        if session is not self.controller.session:
            return
        self._slides = slides
        self.slide_list.clear()
        self.slide_list.addItems([slide.title for slide in slides])
        if not session.output_directory:
            self.slide_list.addItem("This slide is in no batch.")
            self.slide_list.item(0).setFlags(Qt.ItemFlag.NoItemFlags)
            return
        directories = [slide.directory for slide in slides]
        if (directory := session.find_slide_directory(session.output_directory)) in directories:
            self.slide_list.setCurrentRow(directories.index(directory))

    def _open_selected_result(self) -> None:
        if self._slides:
            slide = self._slides[self.slide_list.currentRow()]
            if slide.directory is None:
                raise ResultError(f"{slide.title}. It has no result; summary.csv gives the cause.")
            self.controller.open(slide.directory)
