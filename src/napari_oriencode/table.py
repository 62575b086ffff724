"""The columns of a localization table, under ThunderSTORM's names."""

from collections.abc import Mapping
from typing import Any, Literal

Format = Literal["thunderstorm", "picasso", "smap"]

ID = "id"
FRAME = "frame"
# A recording's channel, from 1. No step joins rows of different channels.
CHANNEL = "channel"
X = "x [nm]"
Y = "y [nm]"
Z = "z [nm]"
WIDTH = "sigma [nm]"
WIDTH_X = "sigma1 [nm]"
WIDTH_Y = "sigma2 [nm]"
PHOTONS = "intensity [photon]"
BACKGROUND = "offset [photon]"
UNCERTAINTY_XY = "uncertainty_xy [nm]"
UNCERTAINTY_Z = "uncertainty_z [nm]"
UNCERTAINTY_X = "uncertainty_x [nm]"
UNCERTAINTY_Y = "uncertainty_y [nm]"
PROBABILITY = "probability"
WIF = "wif"
LOG_LIKELIHOOD_RATIO = "log_likelihood_ratio"
# A merged row stands for this many frames, and a drift-corrected one keeps its position as it was found.
DETECTIONS = "detections"
RAW = {X: "x_raw [nm]", Y: "y_raw [nm]", Z: "z_raw [nm]"}

ORDER = (
    *(ID, FRAME, CHANNEL, X, Y, Z, WIDTH, WIDTH_X, WIDTH_Y, PHOTONS, BACKGROUND),
    *(UNCERTAINTY_XY, UNCERTAINTY_Z, UNCERTAINTY_X, UNCERTAINTY_Y, PROBABILITY, WIF, LOG_LIKELIHOOD_RATIO),
    *(DETECTIONS, *RAW.values()),
)

# The columns that users colour and filter by.
TITLES = {
    Z: "z (nm)",
    UNCERTAINTY_XY: "Lateral uncertainty (nm)",
    UNCERTAINTY_Z: "Axial uncertainty (nm)",
    WIF: "WIF confidence",
    PHOTONS: "Photons",
    FRAME: "Frame",
}

# The micro sign, and the Greek letter that looks like it.
NM_PER = {"nm": 1.0, "um": 1e3, "\u00b5m": 1e3, "\u03bcm": 1e3, "micron": 1e3, "mm": 1e6, "m": 1e9}


def lateral(along_x: Any, along_y: Any) -> Any:
    """One uncertainty for both lateral axes: their root mean square."""
    return ((along_x**2 + along_y**2) / 2) ** 0.5


def axes(rows: Any) -> list[str]:
    """x, y and, in a 3D table, z."""
    return [name for name in (X, Y, Z) if name in rows]


def as_seen(rows: Any, axis: str) -> Any:
    """Where the rows lie on the camera's frames, whether or not drift has been corrected."""
    return rows[RAW[axis] if RAW[axis] in rows else axis]


def in_stage_nm(record: Mapping[Any, Any]) -> bool:
    """Whether the table's record says that its z is not corrected for the refractive indices."""
    return str(record.get("z")).startswith("in the stage's nm")


def title(column: str, record: Mapping[Any, Any]) -> str:
    """A column's label on any picture. `record` is the table's `attrs`, which tell the unit of its z."""
    label = TITLES.get(column, column)
    if column in (Z, UNCERTAINTY_Z, RAW[Z]) and in_stage_nm(record):
        return label.replace("nm", "stage nm")
    return label


def with_step(record: Mapping[Any, Any], step: str, **facts: Any) -> dict[Any, Any]:
    """The record after one more step. Its "history" lists every step in order, however often one is repeated."""
    return {**record, "history": [*record.get("history", []), {"step": step, **facts}]}
