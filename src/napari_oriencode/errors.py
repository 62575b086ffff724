"""Failures, in words that a microscopist can act on."""

from collections.abc import Mapping

from pydantic import ValidationError


class InputError(Exception):
    """A file or a setting cannot be used. The message names it, the cause and the remedy."""


class ResultWarning(UserWarning):
    """The job went on, but its result may mislead someone who has not read this."""


def explain(error: BaseException, titles: Mapping[str, str] | None = None) -> str:
    """One line for any failure, with no traceback. `titles` are the names that the user knows settings by."""
    text = next(iter(str(error).strip().splitlines()), "")
    match error:
        case InputError():
            return text
        case ValidationError():
            return "; ".join(_complaints(error, titles or {})) + "."
        case OSError(strerror=str(cause), filename=name):
            return f"{name}: {cause}." if name else f"{cause}."
    if isinstance(error, MemoryError) or "out of memory" in text or "can't allocate memory" in text:
        return "There is not enough memory. Close other programs, or choose the CPU as the device."
    return f"The job stopped on an unexpected {type(error).__name__}: {text.rstrip('.')}."


def _complaints(error: ValidationError, titles: Mapping[str, str]) -> list[str]:
    complaints = []
    for item in error.errors():
        name, rule = ".".join(map(str, item["loc"])), item["msg"].removeprefix("Value error, ")
        name = titles.get(name, name)
        if item["type"] == "missing":
            complaints.append(f"{name} is missing")
        elif item["type"] == "extra_forbidden":
            complaints.append(f"{name} is not a known setting")
        elif name:
            complaints.append(f"{name} cannot be {item['input']!r}: {rule.replace('Input', 'it', 1)}")
        else:
            complaints.append(rule)
    return complaints
