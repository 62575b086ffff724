"""Tables as ThunderSTORM's CSV, with the record of how they were made beside them."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow
import pyarrow.csv

from napari_oriencode.io.atomic import replacing

_DECIMALS = 3


def record_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


@contextmanager
def writing_csv(path: Path, record: Mapping[str, object]) -> Iterator[Callable[[pd.DataFrame], None]]:
    """A function that appends rows. The table and its record appear when the block ends well."""
    with replacing(record_path(path)) as beside, replacing(path) as temporary, temporary.open("wb") as file:

        def append(rows: pd.DataFrame) -> None:
            rounded = pyarrow.table({name: column for name, column in rows.round(_DECIMALS).items()})  # noqa: C416
            pyarrow.csv.write_csv(rounded, file, pyarrow.csv.WriteOptions(include_header=not file.tell()))

        yield append
        beside.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
