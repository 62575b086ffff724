"""Asking before napari's window closes on work that is not saved."""

from collections.abc import Callable

from napari.qt import QtViewer
from qtpy.QtCore import QEvent, QObject
from qtpy.QtWidgets import QMainWindow, QMessageBox, QWidget


def main_window_of(widget: QWidget) -> QMainWindow | None:
    """A floating dock is a window of its own, but still a child of napari's."""
    parent = widget.parent()
    while parent is not None and not isinstance(parent, QMainWindow):
        parent = parent.parent()
    return parent


class CloseGuard(QObject):
    """Meets the close button, File > Close, File > Exit and their keys. `unsaved` names what would be lost."""

    def __init__(self, window: QMainWindow, unsaved: Callable[[], list[str]]) -> None:
        super().__init__(window)
        self._unsaved = unsaved
        window.installEventFilter(self)

    def eventFilter(self, watched: QObject | None, event: QEvent | None) -> bool:
        if not (event and event.type() == QEvent.Type.Close and isinstance(watched, QMainWindow)):
            return False
        if self._may_close(watched):
            return False
        event.ignore()
        return True

    def _may_close(self, window: QMainWindow) -> bool:
        # A program's `viewer.close()` has taken the canvas down by now, and can be neither undone nor kept waiting.
        if all(canvas.isHidden() for canvas in window.findChildren(QtViewer)):
            return True
        unsaved = self._unsaved()
        if not unsaved:
            return True
        buttons = QMessageBox.StandardButton
        question = f"The 3D localization panel holds work that is not saved: {', '.join(unsaved)}. Close, and lose it?"
        answer = QMessageBox.question(
            window, "Unsaved work", question, buttons.Discard | buttons.Cancel, buttons.Cancel
        )
        return answer == buttons.Discard
