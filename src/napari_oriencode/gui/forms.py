"""Form fields made from the settings models."""

from collections.abc import Callable
from typing import Generic, TypeVar

from magicgui.widgets import LineEdit
from pydantic import ValidationError
from qtpy.QtCore import Qt, Signal  # type: ignore[attr-defined]
from qtpy.QtWidgets import QFileDialog, QFormLayout, QHBoxLayout, QLabel, QLineEdit, QPushButton, QSizePolicy, QWidget

from napari_oriencode.errors import InputError, explain
from napari_oriencode.settings import Settings

_S = TypeVar("_S", bound=Settings)


def text_label() -> QLabel:
    """A label that wraps, and never reads a file's name as markup."""
    label = QLabel()
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(True)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    return label


def form_layout(parent: QWidget) -> QFormLayout:
    layout = QFormLayout(parent)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setVerticalSpacing(2)
    layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    return layout


class SettingsForm(Generic[_S]):
    """Text fields, not spin boxes: a figure that only the user knows starts empty, and none is clamped."""

    def __init__(self, kind: type[_S]) -> None:
        self._kind, self.widget = kind, QWidget()
        self.layout = form_layout(self.widget)
        self.fields: dict[str, LineEdit] = {}
        for name, field in kind.model_fields.items():
            self.fields[name] = edit = LineEdit(name=name, label=field.title, tooltip=field.description)
            edit.native.setPlaceholderText("required" if field.is_required() else _shown(field.default) or "optional")
            self.layout.addRow(field.title, edit.native)

    def on_change(self, react: Callable[[], object]) -> None:
        for edit in self.fields.values():
            edit.native.textChanged.connect(react)

    @property
    def typed(self) -> dict[str, str]:
        return {name: edit.value.strip() for name, edit in self.fields.items() if edit.value.strip()}

    def read(self) -> _S:
        try:
            return self._kind.model_validate(self.typed)
        except ValidationError as error:
            titles = {name: edit.label for name, edit in self.fields.items()}
            raise InputError(explain(error, titles)) from error

    def fill(self, settings: _S) -> None:
        for name, edit in self.fields.items():
            edit.value = _shown(getattr(settings, name))


def _shown(value: object) -> str:
    return "" if value is None else str(value).removesuffix(".0")


class StackChooser(QWidget):
    """The path of a stack: typed, or picked as a file or as a folder of frames."""

    changed = Signal()

    def __init__(self, what: str) -> None:
        super().__init__()
        self._what, self._last = what, ""
        self.edit, self.file_button, self.folder_button = (
            QLineEdit(),
            QPushButton("File…"),
            QPushButton("Folder…"),
        )
        self.edit.setPlaceholderText(f"The {what}")
        self.file_button.setToolTip("A TIFF stack")
        self.folder_button.setToolTip("A folder with one TIFF for each frame")
        self.edit.editingFinished.connect(lambda: self.choose(self.edit.text()))
        self.file_button.clicked.connect(self._pick_file)
        self.folder_button.clicked.connect(self._pick_folder)
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        for widget in self.edit, self.file_button, self.folder_button:
            layout.addWidget(widget)

    @property
    def text(self) -> str:
        # Windows' "Copy as path" adds quotes.
        return self.edit.text().strip().strip('"')

    def read(self) -> str:
        if not self.text:
            raise InputError(f"Choose the {self._what} first.")
        return self.text

    def choose(self, path: object) -> None:
        if path:
            self.edit.setText(str(path))
        if self.text != self._last:
            self._last = self.text
            self.changed.emit()

    def _pick_file(self) -> None:
        kinds = "TIFF (*.tif *.tiff *.TIF *.TIFF);;All files (*)"
        self.choose(QFileDialog.getOpenFileName(self, f"Choose the {self._what}", self.text, kinds)[0])

    def _pick_folder(self) -> None:
        self.choose(QFileDialog.getExistingDirectory(self, f"Choose the {self._what}", self.text))
