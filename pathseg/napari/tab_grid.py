"""Tabs in several rows, since one row of them would be wider than the dock."""

from collections.abc import Sequence

from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QButtonGroup,
    QGridLayout,
    QPushButton,
    QSizePolicy,
    QStackedWidget,
    QVBoxLayout,
    QWidget,
)

from pathseg.napari.panels.base import Panel

_BUTTON_STYLE = "QPushButton:checked { background: #2f6fe0; color: white }"


class TabGrid(QWidget):
    """A button for each of `panel_rows`, which selects that panel in `stack`.

    The id of a button in `button_group` is the index of its panel in `stack`.
    """

    def __init__(self, panel_rows: Sequence[Sequence[Panel]]) -> None:
        super().__init__()
        self.stack = QStackedWidget()
        self.button_group = QButtonGroup(self)
        grid = QGridLayout(spacing=2)
        for row, panels in enumerate(panel_rows):
            for column, panel in enumerate(panels):
                button = QPushButton(panel.title, checkable=True, styleSheet=_BUTTON_STYLE)
                button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
                self.button_group.addButton(button, self.stack.addWidget(panel))
                grid.addWidget(button, row, column)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addLayout(grid)
        layout.addWidget(self.stack)
        self.button_group.idClicked.connect(self.stack.setCurrentIndex)
        self.stack.currentChanged.connect(self._on_page_selected)
        self._on_page_selected(0)

    def _on_page_selected(self, index: int) -> None:
        self.button_group.button(index).setChecked(True)
        # A stack is as high as its highest page, unless the size of the others is ignored.
        for page_index in range(self.stack.count()):
            policy = (
                QSizePolicy.Policy.Preferred if page_index == index else QSizePolicy.Policy.Ignored
            )
            self.stack.widget(page_index).setSizePolicy(policy, policy)
