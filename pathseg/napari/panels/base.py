"""The base class of the panels, and shared widgets. Names are shown as plain text, never markup."""

from collections.abc import Mapping, Sequence

from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import (
    QFormLayout,
    QHBoxLayout,
    QLabel,
    QListWidget,
    QListWidgetItem,
    QPushButton,
    QWidget,
)

from pathseg.errors import UsageError
from pathseg.inference.classes import LabelClass
from pathseg.napari.controller import ViewerController
from pathseg.napari.task_runner import Callback

_SWATCH_SIDE = 14


class Panel(QWidget):
    """One tab of the dock. The dock sets `is_current`; `buttons` are keyed by their text."""

    title: str
    shows_run_controls = False

    def __init__(self, controller: ViewerController) -> None:
        super().__init__()
        self.controller = controller
        self.form = QFormLayout(self)
        self.buttons: dict[str, QPushButton] = {}
        self.is_current = False

    def on_activated(self) -> None:
        """Handle the selection of this tab, or a new session while it is selected."""

    def on_deactivated(self) -> None:
        """Handle the selection of another tab."""

    def undo(self) -> None:
        """Undo this tab's last change."""
        raise UsageError(f"The {self.title} tab has nothing to undo.")

    def add_instruction(self, text: str) -> None:
        """Append a row of plain `text`."""
        self.form.addRow(create_plain_label(text))

    def add_buttons(self, actions: Mapping[str, Callback]) -> None:
        """Append a row with a button for each text and action."""
        row = QHBoxLayout()
        for text, action in actions.items():
            button = QPushButton(text)
            button.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # key presses stay with the canvas
            button.clicked.connect(self.controller.wrap_action(action))
            row.addWidget(button)
            self.buttons[text] = button
        self.form.addRow(row)

    def add_list(self) -> QListWidget:
        """Append an empty list widget, and return it."""
        widget = QListWidget()
        widget.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.form.addRow(widget)
        return widget


def create_plain_label(text: str = "") -> QLabel:
    """Return a word-wrapped label that does not interpret markup."""
    label = QLabel(text)
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(True)
    return label


def fill_class_list(
    widget: QListWidget, classes: Sequence[LabelClass], suffixes: Sequence[str] = ()
) -> None:
    """Replace the rows of `widget` with `classes`, keeping the selected row if it still exists.

    `suffixes` are appended to the names of the first classes.
    """
    selected_row = widget.currentRow()
    widget.clear()
    for index, label_class in enumerate(classes):
        swatch = QPixmap(_SWATCH_SIDE, _SWATCH_SIDE)
        swatch.fill(QColor(label_class.colour))
        suffix = suffixes[index] if index < len(suffixes) else ""
        widget.addItem(QListWidgetItem(QIcon(swatch), label_class.name + suffix))
    widget.setCurrentRow(min(max(selected_row, 0), len(classes) - 1))
