"""Delimited text as programs and spreadsheets leave it: any separator, decimal mark, quoting or title."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.compute as pc
import pyarrow.csv

from napari_oriencode.errors import InputError
from napari_oriencode.io.limits import MOST_COLUMNS

_HEAD_BYTES, _BLOCK_BYTES = 2**20, 2**22
_SEPARATORS = ",;\t|"
_OTHER_MARK = {".": ",", ",": "."}
_SPACING = "[ '\u00a0\u202f]"
# How people and languages, spreadsheets, and old Windows programs spell a number that is not there.
_NO_VALUE = pyarrow.array(
    [
        *("", "na", "n/a", "null", "none", "-"),
        *("#n/a", "#div/0!", "#num!", "#value!"),
        *("1.#qnan", "-1.#qnan", "-1.#ind", "1.#inf", "-1.#inf"),
    ]
)


class Header(NamedTuple):
    """`offset` is where the rows begin, in bytes; `above` are the lines before the header."""

    names: list[str]
    separator: str
    offset: int
    above: list[str]


def _cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    # A spreadsheet that took the whole line for one cell has quoted it once more.
    if len(cells) == 1 and separator in cells[0] and cells[0] != line:
        return _cells(cells[0], separator)
    return [cell.strip().strip('"') for cell in cells]


def head_lines(path: Path) -> list[bytes]:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES).splitlines(keepends=True)[:200]


def find_header(path: Path, is_header: Callable[[list[str]], bool]) -> Header:
    above, offset = list[str](), 0
    for raw in head_lines(path):
        line, offset = raw.decode("utf-8-sig").strip("\r\n"), offset + len(raw)
        for separator in _SEPARATORS:
            if is_header(names := _cells(line.lstrip("# "), separator)):
                return Header(names, separator, offset, above)
        above.append(line)
    raise InputError(f"{path} has no header line that names an x and a y column, such as 'x [nm]' and 'y [nm]'.")


def read_rows(path: Path, header: Header, numeric: set[int], single: set[int]) -> pd.DataFrame:
    """Columns by position. Those in `numeric` must hold numbers; any other is numbers if it can be.

    The `single` ones are kept in single precision. Only a block of the text is ever in memory.
    """
    kinds = {index: np.float32 if index in single else np.float64 for index in sorted(numeric)}
    # These grow in place, where joining the blocks at the end would take twice the memory.
    numbers, mark = {index: bytearray() for index in kinds}, ""
    others = defaultdict[int, list[pyarrow.Array]](list)
    for cells in _blocks(path, header):
        mark = mark or _decimal_mark(path, header, [cells[index] for index in kinds])
        for index, column in enumerate(cells):
            if index not in kinds:
                others[index].append(column)
                continue
            try:
                numbers[index] += _numbers(column, mark).astype(kinds[index]).data
            except pyarrow.ArrowInvalid as error:
                shown = re.search("'.*'", str(error))
                raise InputError(
                    f"In {path}, the column {header.names[index]!r} holds {shown[0] if shown else 'text'}, "
                    f"which is not a number written with '{mark}' as its decimal mark."
                ) from error
    columns = {index: np.frombuffer(numbers[index], kind) for index, kind in kinds.items()}
    for index, blocks in others.items():
        try:
            columns[index] = _numbers(pyarrow.chunked_array(blocks), mark)
        except pyarrow.ArrowInvalid:
            columns[index] = pyarrow.chunked_array(blocks).to_pandas()
    return pd.DataFrame(dict(sorted(columns.items())), copy=False)


def _blocks(path: Path, header: Header) -> Iterator[list[pyarrow.Array]]:
    """The cells of some rows at a time, with no empty rows."""
    with path.open("rb") as file:
        file.seek(header.offset)
        sample = file.read(_HEAD_BYTES)
        rows = csv.reader(sample.decode(errors="ignore").splitlines()[:20], delimiter=header.separator)
        widths = [len(row) for row in rows if "".join(row).strip()]
        if not widths:
            yield [pyarrow.array([], pyarrow.string()) for _ in header.names]
            return
        if (widest := max(widths[0], len(header.names))) > MOST_COLUMNS:
            raise InputError(f"{path} has {widest:,} columns, and the limit is {MOST_COLUMNS}.")
        file.seek(header.offset)
        source: io.IOBase = file
        if widths[0] == 1:  # The rows, too, were quoted whole.
            inner = (row[0] for row in csv.reader(io.TextIOWrapper(file, "utf-8"), delimiter=header.separator) if row)
            source = io.BytesIO("\n".join(inner).encode())
        # A trailing separator, on the header or on the rows alone, adds a column with no name.
        named = max(index for index, name in enumerate(header.names) if name) + 1
        names = [str(index) for index in range(max(named, widths[0]))]
        try:
            for block in pyarrow.csv.open_csv(
                source,
                # With its own UTF-8, pyarrow would print a traceback on a bad byte in a bad row.
                pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES, encoding="utf-8-sig"),
                pyarrow.csv.ParseOptions(
                    delimiter=header.separator,
                    invalid_row_handler=lambda row: "error" if row.text.strip(f'{_SEPARATORS} "\x1a') else "skip",
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.string())),
            ):
                yield _filled(path, header, [pc.utf8_trim_whitespace(column) for column in block.columns])
        except pyarrow.ArrowInvalid as error:
            raise InputError(f"{path} is cut short, or a row does not fit its header ({error}).") from error


def _filled(path: Path, header: Header, columns: list[pyarrow.Array]) -> list[pyarrow.Array]:
    filled = [pc.not_equal(column, "").to_numpy(zero_copy_only=False) for column in columns]
    if any(used.any() for used in filled[len(header.names) :]):
        raise InputError(f"The rows of {path} have more cells than its header. Is the separator also the decimal mark?")
    keep = np.logical_or.reduce(filled)
    return [column if keep.all() else column.filter(keep) for column in columns[: len(header.names)]]


def _grouped(by: str) -> str:
    """A number whose thousands are set off `by` a pattern."""
    return rf"^[-+]?[1-9]\d{{0,2}}({by}\d{{3}})+"


def _decimal_mark(path: Path, header: Header, columns: list[pyarrow.Array]) -> str:
    """A mark is the decimal one if some cell could not have it between its thousands."""
    cells = [cell for column in columns for cell in column[:2000].to_pylist()]
    last_marks = [(found[1], cell) for cell in cells if (found := re.search(r"([.,])[^.,]*$", cell))]
    sure = {mark for mark, cell in last_marks if not re.match(_grouped(re.escape(mark)) + "$", cell)}
    if sure or not last_marks:
        return max(sure, default=".")
    if header.separator == "," and all(mark == "." for mark, _ in last_marks):
        return "."
    raise InputError(
        f"In {path}, {last_marks[0][1]!r} could be a fraction or a number of thousands. "
        "Save the table again with no thousands separator, or with a different number of decimals."
    )


def _numbers(column: pyarrow.Array, mark: str) -> np.ndarray:
    if mark == ".":
        try:
            return pc.cast(column, pyarrow.float64()).to_numpy()
        except pyarrow.ArrowInvalid:
            pass  # The slower way below also takes gaps and grouped thousands.
    between = f"([{_OTHER_MARK[mark]}]|{_SPACING})"
    column = pc.replace_substring(column, "\u2212", "-")
    is_grouped = pc.match_substring_regex(column, _grouped(between) + rf"([{mark}]\d*)?$")
    column = pc.if_else(is_grouped, pc.replace_substring_regex(column, between, ""), column)
    column = pc.if_else(pc.is_in(pc.utf8_lower(column), _NO_VALUE), "nan", column)
    return pc.cast(pc.replace_substring(column, mark, "."), pyarrow.float64()).to_numpy()
