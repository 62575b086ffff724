"""Choosing a stack."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from qtpy.QtCore import Signal  # type: ignore[attr-defined]
from qtpy.QtGui import QDragEnterEvent, QDropEvent
from qtpy.QtWidgets import QFileDialog, QHBoxLayout, QLineEdit, QMenu, QPushButton, QWidget

from napari_oriencode.errors import InputError
from napari_oriencode.gui.controls import Controls
from napari_oriencode.gui.movie_layer import as_file, users_stacks
from napari_oriencode.io.movies.facts import Facts
from napari_oriencode.io.movies.series import open_planes

STACKS = "*.tif *.tiff *.stk *.nd2"
# Windows forbids it in names, and nobody else uses it.
BETWEEN_PATHS = " | "


class StackChooser(QWidget):
    """The path of a stack, or of `several`: typed, dropped, picked, or taken from an open layer."""

    changed = Signal()
    chosen_again = Signal()

    def __init__(self, controls: Controls, what: str, patterns: str = STACKS, several: bool = False) -> None:
        super().__init__()
        self._controls, self._several = controls, several
        self._what, self._kinds, self._last = what, f"{what} ({patterns} {patterns.upper()});;All files (*)", ""
        self.edit, self.file_button, self.other_button = QLineEdit(), QPushButton("File…"), QPushButton("Other")
        self.edit.setPlaceholderText(f"The {what}; or drop it here")
        self.edit.setToolTip(f"The path of the {what}")
        self.edit.setAcceptDrops(False)
        self.setAcceptDrops(True)
        self.file_button.setToolTip(f"{'One or several of' if several else 'One of'} {patterns}")
        self.other_button.setToolTip("A folder with one TIFF for each frame, or a layer that is open in napari")
        self.menu = QMenu(self)
        self.menu.aboutToShow.connect(self._list_others)
        self.other_button.setMenu(self.menu)
        self.edit.editingFinished.connect(self._take_text)
        self.edit.returnPressed.connect(lambda: self.choose(self.edit.text()))
        self.file_button.clicked.connect(self._pick_files if several else self._pick_file)
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        for widget in self.edit, self.file_button, self.other_button:
            layout.addWidget(widget)

    def dragEnterEvent(self, event: QDragEnterEvent | None) -> None:
        if event and _files_in(event):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent | None) -> None:
        files = _files_in(event)
        if len(files) > 1 and not self._several:
            self._controls.jobs.complain(
                InputError(f"Drop one {self._what} at a time. Of a series, any one file will do.")
            )
        else:
            self.choose(BETWEEN_PATHS.join(files))

    def _list_others(self) -> None:
        def taking(layer: Any) -> Callable[[], None]:
            return lambda: self._controls.attempt(lambda: self._controls.jobs.start(as_file(layer), self.choose))

        self.menu.clear()
        self.menu.addAction("A folder of frames…", self._pick_folder)
        for layer in [] if self._controls.jobs.busy else users_stacks(self._controls.viewer):
            self.menu.addAction(f"The layer {layer.name.replace('&', '&&')}", taking(layer))

    @property
    def text(self) -> str:
        # Windows' "Copy as path" adds quotes.
        return self.edit.text().strip().strip('"')

    def read(self) -> str:
        if not self.text:
            raise InputError(f"Choose the {self._what} first.")
        return self.text

    def read_several(self) -> list[str]:
        return self.read().split(BETWEEN_PATHS)

    def facts(self) -> Facts:
        """What the first file's metadata say. Whoever goes on to read it tells why, if it cannot be read."""
        try:
            return open_planes(Path(self.read_several()[0])).facts
        except (InputError, OSError):
            return {}

    def choose(self, path: object) -> None:
        if not path:
            return
        self.edit.setText(str(path))
        if self.text == self._last:
            self.chosen_again.emit()
        self._take_text()

    def display(self, path: object) -> None:
        """Show a path without announcing it."""
        self.edit.setText(str(path))
        self._last = self.text

    def _take_text(self) -> None:
        if self.text != self._last:
            self._last = self.text
            self.changed.emit()

    def _pick_file(self) -> None:
        self.choose(QFileDialog.getOpenFileName(self, f"Choose the {self._what}", self.text, self._kinds)[0])

    def _pick_files(self) -> None:
        picked = QFileDialog.getOpenFileNames(self, f"Choose the {self._what}", self.text, self._kinds)[0]
        self.choose(BETWEEN_PATHS.join(picked))

    def _pick_folder(self) -> None:
        self.choose(QFileDialog.getExistingDirectory(self, f"Choose the {self._what}", self.text))


def _files_in(event: Any) -> list[str]:
    return [url.toLocalFile() for url in event.mimeData().urls() if url.isLocalFile()]
