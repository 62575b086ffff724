"""Tables as CSV, with the record of how they were made beside them."""

import json
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow
import pyarrow.csv

from napari_oriencode import table as t
from napari_oriencode.errors import InputError
from napari_oriencode.io.atomic import replacing_all
from napari_oriencode.io.limits import check_size
from napari_oriencode.io.tables import dialects, spreadsheet
from napari_oriencode.io.tables.dialects import Dialect
from napari_oriencode.io.tables.ending import ending

# Our own figures are single precision. Another program's keep all the digits that a conversion has not made up.
_DECIMALS, _DOUBLE_DECIMALS = 3, 9
_ROWS_AT_ONCE, _MOST_THREADS = 50_000, 8
_FORMULA = r"^(?=[=+\-@\t\r])"


def record_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


def read_text(path: Path) -> tuple[pd.DataFrame, Dialect, dict[str, Any], list[str]]:
    """The columns as the file names them, its dialect, what else is known of it, and warnings."""
    header = _rapidstorm_header(path) or spreadsheet.find_header(path, dialects.names_positions)
    beside = record_path(path)
    ours = beside.is_file()
    record = json.loads(check_size(beside, "description").read_text(encoding="utf-8")) if ours else {}
    above = " ".join(header.above)
    dialect = dialects.recognise(header.names, above, ours)
    end = ending(path, header, ours)
    if end == "cut":
        raise InputError(
            f"{path} is cut short: it stops in the middle of a line. Copy or export it again; "
            "or, to use the rows that are there, delete that last line."
        )

    known = dialects.known_columns(header.names, dialect)
    # A channel may have a name instead of a number.
    numeric = {index for index, column in known.items() if column.name != t.CHANNEL}
    single = {index for index in numeric if "model" in record and known[index].name not in (t.ID, t.FRAME)}
    rows = spreadsheet.read_rows(path, header, numeric, single)
    rows.columns = pd.Index([header.names[index] or f"column {index + 1}" for index in range(rows.shape[1])])
    warnings = []
    if end == "probably cut":
        rows = rows.iloc[:-1]
        warnings.append(f"{path.name} seems cut short in its last number. That row is left out; more may be lost.")
    elif end == "doubtful":
        warnings.append(f"{path.name} does not end its last line. If it was cut short, its last number is incomplete.")

    if dialect is dialects.DECODE:
        # Read by pattern, since a spreadsheet re-quotes the JSON in these comment lines.
        unit = re.search(r"xy_unit\W+(px|nm)", above)
        dialect = dialect._replace(unit=unit[1] if unit else None)
        if sizes := re.search(r"px_size\W+([\d.]+)\W+([\d.]+)", above):
            record["pixel_nm"] = float(sizes[2]), float(sizes[1])
    return rows, dialect, record, warnings


def _rapidstorm_header(path: Path) -> spreadsheet.Header | None:
    first = b"".join(spreadsheet.head_lines(path)[:1])
    if b"<localizations" not in first:
        return None
    return spreadsheet.Header(re.findall(r'identifier="([^"]+)"', first.decode()), " ", len(first), [])


@contextmanager
def writing_csv(path: Path, record: Mapping[Any, object]) -> Iterator[Callable[[pd.DataFrame], None]]:
    """A function that appends rows. The table and its record appear when the block ends well."""
    pending: deque[Future[pyarrow.Buffer]] = deque()
    with (
        replacing_all(path, record_path(path)) as (temporary, beside),
        temporary.open("wb") as file,
        ThreadPoolExecutor(threads := min(pyarrow.cpu_count(), _MOST_THREADS)) as pool,
    ):

        def append(rows: pd.DataFrame) -> None:
            for start in range(0, max(len(rows), 1), _ROWS_AT_ONCE):
                part = rows.iloc[start : start + _ROWS_AT_ONCE]
                pending.append(pool.submit(_as_text, part, header=not pending and not file.tell()))
                while len(pending) > threads or (pending and pending[0].done()):
                    file.write(pending.popleft().result())

        yield append
        file.writelines(text.result() for text in pending)
        beside.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")


def _as_text(rows: pd.DataFrame, header: bool) -> pyarrow.Buffer:
    columns = {re.sub(_FORMULA, "'", str(name)): _as_written(values) for name, values in rows.items()}
    text = pyarrow.BufferOutputStream()
    pyarrow.csv.write_csv(pyarrow.table(columns), text, pyarrow.csv.WriteOptions(include_header=header))
    return text.getvalue()


def _as_written(values: pd.Series) -> pyarrow.Array:
    """Lengths and photons lose their meaningless digits; text is kept from running as a formula."""
    if not pd.api.types.is_numeric_dtype(values):
        return pyarrow.array([re.sub(_FORMULA, "'", str(text)) for text in values], pyarrow.string())
    decimals = _DECIMALS if values.dtype == "float32" else _DOUBLE_DECIMALS
    measured = values.name in t.ORDER or values.name in dialects.SMAP_NAMES.values()
    return pyarrow.array((values.round(decimals) if measured else values).to_numpy())
