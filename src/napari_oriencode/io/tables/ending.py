"""Whether a text table that does not end its last line was cut in the middle of a number."""

import re
from collections import Counter
from pathlib import Path
from typing import Literal

from napari_oriencode.io.tables.spreadsheet import Header

_TAIL_BYTES = 2**16
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d*(e[-+]?\d*)?", re.IGNORECASE)
# Fewer whole numbers than this do not show how many digits to expect.
_ENOUGH_ROWS = 20
# Shares of the rows before whose last number is as short as the file's last.
_SELDOM = 0.15
_NEARLY_ALWAYS = 0.85

Ending = Literal["whole", "doubtful", "probably cut", "cut"]


def _decimals(number: str) -> int:
    """With the mark itself."""
    found = re.search(r"[.,].*", number)
    return len(found[0]) if found else 0


def _digits(number: str) -> int:
    return len(re.sub(r"\D", "", number).lstrip("0"))


def ending(path: Path, header: Header, ours: bool) -> Ending:
    """We end every line, as most programs do. Another's last number is judged by those above it."""
    with path.open("rb") as file:
        file.seek(max(header.offset, path.stat().st_size - _TAIL_BYTES))
        tail = file.read().decode(errors="ignore")
    if not tail or tail[-1] in '\r\n" \x1a':
        return "whole"
    if ours:
        return "cut"
    *above, last = (line.rpartition(header.separator)[2].strip() for line in tail.splitlines() if line.strip())
    above = [cell for cell in above if _NUMBER.fullmatch(cell)]
    if not above or not _NUMBER.fullmatch(last):
        return "whole"

    # A program writes either so many decimals or so many digits.
    fractions = any(map(_decimals, above))
    measures = (_decimals, _digits) if fractions else (len,)
    length = max(measures, key=lambda measure: max(Counter(map(measure, above)).values()))
    as_short = sum(length(cell) <= length(last) for cell in above) / len(above)
    enough = len(above) >= _ENOUGH_ROWS
    if as_short >= _NEARLY_ALWAYS:
        return "whole"
    if as_short == 0 and (enough or fractions):
        return "cut"
    return "probably cut" if enough and as_short < _SELDOM else "doubtful"
