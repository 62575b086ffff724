"""The mouse wheel scrolls the dock, and never changes a field that passes under the pointer."""

from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtWidgets import QAbstractSpinBox, QComboBox, QTabBar, QWidget


class WheelGuard(QObject):
    """Guards every field in `dock`. A focused one too, since it keeps the focus while the user scrolls on."""

    def __init__(self, dock: QWidget) -> None:
        super().__init__(dock)
        for field in dock.findChildren(QWidget):
            if isinstance(field, QComboBox | QAbstractSpinBox | QTabBar):
                field.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
                field.installEventFilter(self)

    def eventFilter(self, watched: QObject | None, event: QEvent | None) -> bool:
        if event and event.type() == QEvent.Type.Wheel:
            # Qt hands an ignored event on to the scroll area.
            event.ignore()
            return True
        return False
