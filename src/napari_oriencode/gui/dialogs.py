"""Asking for files, and showing a picture."""

from pathlib import Path

from qtpy.QtGui import QPixmap
from qtpy.QtWidgets import (
    QDialog,
    QFileDialog,
    QLabel,
    QMessageBox,
    QPushButton,
    QScrollArea,
    QVBoxLayout,
    QWidget,
)

from napari_oriencode.io.atomic import replacing

TABLES = ".csv *.hdf5 *.h5 *.txt"


def ask_which(parent: QWidget, near: str, what: str, suffix: str) -> Path | None:
    kinds = f"{what} (*{suffix});;All files (*)"
    path = QFileDialog.getOpenFileName(parent, f"Load a {what}", str(Path(near).parent), kinds)[0]
    return Path(path) if path else None


def ask_where(parent: QWidget, near: str, what: str, suffix: str) -> Path | None:
    """The name offered is that of the file `near`, but never that very file."""
    suggested = Path(near).parent / f"{Path(near).stem or what}{suffix}"
    if suggested == Path(near):
        suggested = suggested.with_stem(f"{suggested.stem}-copy")
    kinds = f"{what} (*.{suffix.rpartition('.')[2]})"
    path = QFileDialog.getSaveFileName(parent, f"Save the {what}", str(suggested), kinds)[0]
    return Path(path) if path else None


class ReportDialog(QDialog):
    def __init__(self, parent: QWidget, png: bytes, near: str) -> None:
        super().__init__(parent)
        self.setWindowTitle("Calibration report")
        self._png, self._near = png, near
        picture, self.picture, scroll, self.save_button = QPixmap(), QLabel(), QScrollArea(), QPushButton("Save…")
        picture.loadFromData(png)
        self.picture.setPixmap(picture)
        scroll.setWidget(self.picture)
        self.save_button.clicked.connect(self._save)
        layout = QVBoxLayout(self)
        layout.addWidget(scroll)
        layout.addWidget(self.save_button)
        self.resize(picture.width() + 50, 720)

    def _save(self) -> None:
        if path := ask_where(self, self._near, "report", ".png"):
            with replacing(path) as temporary:
                temporary.write_bytes(self._png)


def ask_movies_and_folder(parent: QWidget, near: str, patterns: str) -> tuple[list[Path], Path] | None:
    movies = QFileDialog.getOpenFileNames(parent, "Choose the movies", near, f"Movies ({patterns});;All files (*)")[0]
    folder = movies and QFileDialog.getExistingDirectory(
        parent, "Choose a folder for the tables", str(Path(movies[0]).parent)
    )
    return ([Path(movie) for movie in movies], Path(folder)) if movies and folder else None


def may_replace(parent: QWidget, files: list[Path]) -> bool:
    there = sum(file.exists() for file in files)
    question = f"That folder already has {there} of these tables. Replace them?"
    return not there or QMessageBox.question(parent, "Replace tables", question) == QMessageBox.StandardButton.Yes
