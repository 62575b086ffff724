"""Form fields made from the settings models. Each knows where its text came from, so that none is stale unnoticed."""

import math
from collections.abc import Callable, Collection, Mapping
from enum import Enum, auto
from typing import Any, Generic, Literal, TypeVar, get_args, get_origin

from magicgui.widgets import CheckBox, LineEdit
from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from qtpy.QtWidgets import QComboBox, QWidget

from napari_oriencode.errors import InputError, explain
from napari_oriencode.gui.step import Step
from napari_oriencode.settings import Settings

_S = TypeVar("_S", bound=Settings)
# An answer that leaves the setting out, where an empty field would be no answer.
NOT_KNOWN = "not known"
# Metadata and users round a figure differently.
_SAME_FIGURE = 0.01


class Origin(Enum):
    """Where a field's text came from. The first two are the user's own."""

    FOR_NEXT_FILE = auto()
    FOR_THIS_FILE = auto()
    LAST_TIME = auto()
    FILE = auto()
    MODEL = auto()
    SAMPLE = auto()


_USERS_OWN = Origin.FOR_NEXT_FILE, Origin.FOR_THIS_FILE


class SettingsForm(Generic[_S]):
    """Text fields, not spin boxes: a figure that nobody has given stays empty, and none is clamped."""

    def __init__(self, kind: type[_S], step: Step, prominent: Collection[str] = (), title: str = "{}") -> None:
        self._kind = kind
        self.fields: dict[str, LineEdit] = {}
        self.switches: dict[str, CheckBox] = {}
        self._lists: dict[str, QComboBox] = {}
        self._origins: dict[str, Origin] = {}
        self._file = ""
        self._stated: Mapping[str, float] = {}
        self._set_aside: dict[str, str] = {}
        for name, field in kind.model_fields.items():
            if field.title:
                self._add(name, field, title.format(field.title), step, folded=name not in prominent)
        self.on_change(step.count_folded)
        self.suggest({})

    def _add(self, name: str, field: FieldInfo, label: str, step: Step, folded: bool) -> None:
        form = step.more if folded else step.form
        if field.annotation is bool:
            self.switches[name] = CheckBox(text=field.title, tooltip=field.description)
            widget: QWidget = self.switches[name].native
            self.switches[name].native.toggled.connect(lambda: self._edited(name))
            form.addRow(widget)
        else:
            self.fields[name] = LineEdit(name=name, label=label, tooltip=field.description)
            widget = self.fields[name].native
            self.fields[name].native.textChanged.connect(lambda: self._edited(name))
            if choices := _choices(field):
                widget = self._lists[name] = QComboBox()
                widget.addItems(["", *choices])
                widget.setLineEdit(self.fields[name].native)
                widget.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
                widget.setToolTip(field.description)
            form.addRow(label, widget)
        if folded:
            step.fold(label, widget, lambda: name in self.typed)

    def _edited(self, name: str) -> None:
        self._origins[name] = Origin.FOR_THIS_FILE if self._file else Origin.FOR_NEXT_FILE
        self._set_aside.pop(name, None)

    def allow_not_known(self, name: str) -> None:
        self._lists[name].addItem(NOT_KNOWN)

    def suggest(self, found: Mapping[str, str]) -> None:
        """Show, greyed, what an empty field stands for: its text in `found`, or else its default."""
        for name, edit in self.fields.items():
            edit.native.setPlaceholderText(found.get(name) or self.shown(name, self._kind.model_fields[name].default))

    def on_change(self, react: Callable[[], object]) -> None:
        for edit in self.fields.values():
            edit.native.textChanged.connect(lambda: react())
        for switch in self.switches.values():
            switch.native.toggled.connect(lambda: react())

    def on_entry(self, react: Callable[[], object]) -> None:
        for edit in self.fields.values():
            edit.native.editingFinished.connect(react)

    @property
    def typed(self) -> dict[str, str]:
        ticked = {name: "true" for name, switch in self.switches.items() if switch.value}
        return {name: edit.value.strip() for name, edit in self.fields.items() if edit.value.strip()} | ticked

    def read(self, *without: Origin) -> _S:
        """The settings, but for the fields whose text has an origin in `without`."""
        given = {
            name: text for name, text in self.typed.items() if text != NOT_KNOWN and self._origins[name] not in without
        }
        try:
            return self._kind.model_validate(given)
        except ValidationError as error:
            titles = {name: edit.label for name, edit in self.fields.items()}
            raise InputError(explain(error, titles)) from error

    def fill(self, settings: _S, origin: Origin = Origin.FOR_NEXT_FILE) -> None:
        for name in *self.fields, *self.switches:
            self.put(name, getattr(settings, name), origin)

    def put(self, name: str, value: Any, origin: Origin) -> None:
        if name in self.switches:
            self.switches[name].value = bool(value)
        elif value == self._kind.model_fields[name].default:
            self.fields[name].value = ""
        else:
            self.fields[name].value = self.shown(name, value)
        self._origins[name] = origin

    def offer(self, figures: Mapping[str, Any], origin: Origin) -> None:
        """Fill in the `figures`, except over what the user has entered or the file has given."""
        for name in figures.keys() & self.fields.keys():
            if name not in self.typed or self._origins[name] not in (*_USERS_OWN, Origin.FILE):
                self.put(name, figures[name], origin)

    def withdraw(self, *origins: Origin) -> None:
        """Empty the fields whose text has one of these `origins`."""
        for name in self.typed:
            if self._origins[name] in origins:
                self.put(name, None, self._origins[name])

    def forget_answer(self, name: str) -> None:
        """Empty a field that answers a question about one file, unless it was filled in for the next."""
        if name in self.typed and self._origins[name] is not Origin.FOR_NEXT_FILE:
            self.put(name, None, Origin.FILE)

    def mark_used(self) -> None:
        """What was entered belongs to the present file from now on."""
        for name, origin in self._origins.items():
            if origin is Origin.FOR_NEXT_FILE and self._file:
                self._origins[name] = Origin.FOR_THIS_FILE

    def meet_file(self, file: str, stated: Mapping[str, float]) -> None:
        """Another file is chosen, which has `stated` these figures. They replace those not entered for it.

        A user who overrode the last file's figure knows better than this one too, if it states the same.
        """
        self.withdraw(Origin.FILE)
        overridden = {name for name, value in stated.items() if value == self._stated.get(name)}
        self._file = file
        self._stated = stated
        self._set_aside = {}
        for name, text in self._contradicted().items():
            origin = self._origins[name]
            if origin is not Origin.FOR_NEXT_FILE and not (origin is Origin.FOR_THIS_FILE and name in overridden):
                self.put(name, None, Origin.FILE)
                self._set_aside[name] = text
        self.mark_used()

    def prefill_from_file(self) -> None:
        set_aside = dict(self._set_aside)
        for name, value in self._stated.items():
            if self.typed.get(name, NOT_KNOWN) == NOT_KNOWN:
                self.put(name, value, Origin.FILE)
        self._set_aside = set_aside

    def cautions(self) -> list[str]:
        """A sentence for each field on which the file and the user disagree, or did."""
        entered = dict.fromkeys(self._contradicted(), "but the {} entered here is used.")
        entered |= dict.fromkeys(
            self._set_aside, "so the earlier {} is not used. If the file is wrong, enter it again."
        )
        texts = self.typed | self._set_aside
        return [
            f"{self.fields[name].label}: {self._file} says {self.shown(name, self._stated[name])}, "
            + ending.format(texts[name])
            for name, ending in entered.items()
        ]

    def _contradicted(self) -> dict[str, str]:
        """The texts that differ from the file's figures. Signs are ignored: a z step's is the user's to give."""
        contradicted = {}
        for name, text in self.typed.items():
            entered = self._parsed(name, text) if name in self._stated else None
            if entered is not None and not math.isclose(abs(entered), abs(self._stated[name]), rel_tol=_SAME_FIGURE):
                contradicted[name] = text
        return contradicted

    def _parsed(self, name: str, text: str) -> Any:
        try:
            return TypeAdapter(self._kind.model_fields[name].rebuild_annotation()).validate_python(text)
        except ValidationError:
            return None

    def shown(self, name: str, value: object) -> str:
        """A value as its field shows it: by name, if it has one, as oil has."""
        if value is None:
            return ""
        named = (text for text in _choices(self._kind.model_fields[name]) if self._parsed(name, text) == value)
        return next(named, str(value).removesuffix(".0"))


def _choices(field: FieldInfo) -> list[str]:
    """What a field's list offers: its examples, or all that its type allows."""
    if field.examples:
        return [str(example) for example in field.examples]
    for kind in field.annotation, *get_args(field.annotation):
        if kind is bool:
            return ["yes", "no"]
        if get_origin(kind) is Literal:
            return [str(choice) for choice in get_args(kind)]
    return []
