"""What each program calls its columns, and where it puts the origin."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from napari_oriencode import table as t

PIXELS = ("px", "pix", "pixel", "pixels")


class Dialect(NamedTuple):
    """A table is in a dialect if it has one of its `signs`. Names are compared as `plain` gives them.

    Lateral lengths whose name has no unit are in `unit`; axial ones are in nm. Ours are the
    dialect's positions plus `origin_px`, and its frames plus `1 - first_frame`.
    """

    program: str
    signs: tuple[str, ...]
    names: Mapping[str, str]
    unit: str | None = "nm"
    origin_px: float = 0.0
    first_frame: int = 1


def plain(header: str) -> tuple[str, str | None]:
    """A column's name in small letters and digits alone, and the unit in brackets after it."""
    found = re.fullmatch(r"(.*?)[\[(]\s*([^\[\]()]*?)\s*[\])]\s*", header.lower())
    name, unit = found.groups() if found else (header.lower(), None)
    return re.sub(r"[\W_]", "", name), unit


_COMMON = {plain(column)[0]: column for column in t.ORDER} | {f"{axis[0]}rawnm": raw for axis, raw in t.RAW.items()}
_NM_IN_NAME = {f"{axis}{unit}": _COMMON[axis] for axis in "xyz" for unit in ("nm", "nano")}

SMAP_NAMES = {
    t.FRAME: "frame",
    t.X: "xnm",
    t.Y: "ynm",
    t.Z: "znm",
    t.PHOTONS: "phot",
    t.BACKGROUND: "bg",
    t.UNCERTAINTY_XY: "locprecnm",
    t.UNCERTAINTY_Z: "locprecznm",
    t.WIDTH_X: "PSFxnm",
    t.WIDTH_Y: "PSFynm",
}
SMAP = Dialect(
    "SMAP",
    ("phot", "locprec", "locprecnm", "xnm"),
    _COMMON
    | {theirs.lower(): ours for ours, theirs in SMAP_NAMES.items()}
    | {"locprec": t.UNCERTAINTY_XY, "locprecz": t.UNCERTAINTY_Z},
    origin_px=-0.5,
)
PICASSO_NAMES = {
    t.FRAME: "frame",
    t.X: "x",
    t.Y: "y",
    t.Z: "z",
    t.PHOTONS: "photons",
    t.WIDTH_X: "sx",
    t.WIDTH_Y: "sy",
    t.BACKGROUND: "bg",
    t.UNCERTAINTY_X: "lpx",
    t.UNCERTAINTY_Y: "lpy",
    t.UNCERTAINTY_Z: "lpz",
}
PICASSO = Dialect(
    "Picasso", ("lpx",), _COMMON | {v: k for k, v in PICASSO_NAMES.items()}, "px", origin_px=0.5, first_frame=0
)
_NETWORK_NAMES = {"phot": t.PHOTONS, "photon": t.PHOTONS, "bg": t.BACKGROUND, "prob": t.PROBABILITY}
# DECODE's x runs along the rows.
DECODE = Dialect(
    "DECODE",
    ("frameix",),
    _NETWORK_NAMES
    | {"frameix": t.FRAME, "x": t.Y, "y": t.X, "z": t.Z}
    | {"xsig": t.UNCERTAINTY_Y, "ysig": t.UNCERTAINTY_X, "zsig": t.UNCERTAINTY_Z},
    unit=None,
    origin_px=0.5,
    first_frame=0,
)
ZOLA = Dialect(
    "ZOLA-3D",
    ("crlbx",),
    _COMMON | {"background": t.BACKGROUND} | {f"crlb{axis}": _COMMON[f"uncertainty{axis}"] for axis in "xyz"},
    first_frame=0,
)
RAPIDSTORM = Dialect(
    "rapidSTORM",
    ("position00",),
    {"position00": t.X, "position10": t.Y, "position20": t.Z, "imagenumber00": t.FRAME},
    origin_px=0.5,
    first_frame=0,
)
# These share ThunderSTORM's conventions.
NM_IN_NAME = Dialect(
    "LiteLoc or the SMLM challenge",
    ("xnano", "photon"),
    _COMMON | _NM_IN_NAME | _NETWORK_NAMES | {f"{a}sig": _COMMON[f"uncertainty{a}"] for a in "xyz"},
)
THUNDERSTORM = Dialect("ThunderSTORM", (), _COMMON | {"uncertainty": t.UNCERTAINTY_XY, "photons": t.PHOTONS}, unit=None)


def recognise(headers: list[str]) -> Dialect:
    units = dict(map(plain, headers))
    # Positions with their unit in brackets are ThunderSTORM's, whatever other columns came along.
    candidates = (ZOLA,) if units.get("x") else (DECODE, PICASSO, NM_IN_NAME, SMAP, ZOLA, RAPIDSTORM)
    return next((dialect for dialect in candidates if units.keys() & dialect.signs), THUNDERSTORM)


def names_positions(headers: list[str]) -> bool:
    names = recognise(headers).names
    return {t.X, t.Y} <= {names.get(plain(header)[0]) for header in headers}
