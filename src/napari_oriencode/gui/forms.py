"""Form fields made from the settings models."""

from collections.abc import Callable, Collection, Mapping
from typing import Generic, TypeVar

from magicgui.widgets import CheckBox, LineEdit
from pydantic import ValidationError
from qtpy.QtWidgets import QComboBox

from napari_oriencode.errors import InputError, explain
from napari_oriencode.gui.step import Step
from napari_oriencode.settings import Settings

_S = TypeVar("_S", bound=Settings)


class SettingsForm(Generic[_S]):
    """Text fields, not spin boxes: a figure that nobody has given stays empty, and none is clamped."""

    def __init__(self, kind: type[_S], step: Step, prominent: Collection[str] = (), title: str = "{}") -> None:
        self._kind = kind
        self.fields: dict[str, LineEdit] = {}
        self.switches: dict[str, CheckBox] = {}
        for name, field in kind.model_fields.items():
            if not field.title:
                continue
            form = step.form if name in prominent else step.more
            if field.annotation is bool:
                self.switches[name] = CheckBox(text=field.title, tooltip=field.description)
                form.addRow(self.switches[name].native)
                continue
            self.fields[name] = edit = LineEdit(name=name, label=title.format(field.title), tooltip=field.description)
            widget = edit.native
            if field.examples:
                widget = QComboBox()
                widget.addItems(["", *field.examples])
                widget.setLineEdit(edit.native)
                widget.setToolTip(field.description)
            form.addRow(edit.label, widget)
        self.suggest({})

    def suggest(self, found: Mapping[str, object]) -> None:
        """Show, greyed, what an empty field stands for."""
        for name, edit in self.fields.items():
            default = _shown(self._kind.model_fields[name].default)
            edit.native.setPlaceholderText(f"{_shown(found[name])}, from the file" if name in found else default)

    def on_change(self, react: Callable[[], object]) -> None:
        for edit in self.fields.values():
            edit.native.textChanged.connect(react)
        for switch in self.switches.values():
            switch.native.toggled.connect(react)

    def on_entry(self, react: Callable[[], object]) -> None:
        for edit in self.fields.values():
            edit.native.editingFinished.connect(react)

    @property
    def typed(self) -> dict[str, str]:
        ticked = {name: "true" for name, switch in self.switches.items() if switch.value}
        return {name: edit.value.strip() for name, edit in self.fields.items() if edit.value.strip()} | ticked

    def read(self) -> _S:
        try:
            return self._kind.model_validate(self.typed)
        except ValidationError as error:
            titles = {name: edit.label for name, edit in self.fields.items()}
            raise InputError(explain(error, titles)) from error

    def fill(self, settings: _S) -> None:
        for name, edit in self.fields.items():
            value = getattr(settings, name)
            edit.value = "" if value == self._kind.model_fields[name].default else _shown(value)
        for name, switch in self.switches.items():
            switch.value = getattr(settings, name)


def _shown(value: object) -> str:
    return "" if value is None else str(value).removesuffix(".0")
