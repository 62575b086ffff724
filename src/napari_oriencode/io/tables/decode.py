"""DECODE's HDF5 files."""

from typing import Any

import h5py
import pandas as pd

from napari_oriencode.io.limits import check_dataset
from napari_oriencode.io.tables.dialects import DECODE, Dialect


def read_decode(file: h5py.File) -> tuple[pd.DataFrame, Dialect, dict[str, Any]]:
    columns: dict[str, Any] = {}
    for name, values in file["data"].items():
        if values.shape is None or name == "id":
            continue
        check_dataset(values, "table")
        if name.startswith("xyz"):
            columns |= {axis + name[3:]: along for axis, along in zip("xyz", values[:].T, strict=True)}
        else:
            columns[name] = values[:]
    facts = file["meta"].attrs
    sizes = facts.get("px_size")
    record = {"pixel_nm": (float(sizes[1]), float(sizes[0]))} if getattr(sizes, "shape", None) == (2,) else {}
    unit = str(facts.get("xy_unit"))
    return pd.DataFrame(columns), DECODE._replace(unit=unit if unit in ("px", "nm") else None), record
