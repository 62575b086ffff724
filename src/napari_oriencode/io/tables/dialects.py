"""What each program calls its columns, and where it puts the origin."""

import re
from typing import NamedTuple

from napari_oriencode import table as t

PIXELS = ("px", "pix", "pixel", "pixels")
_UNIT_IN_NAME = re.compile(rf"(.+?)(nm|nano|[u\u00b5\u03bc]m|{'|'.join(PIXELS)})")


class Dialect(NamedTuple):
    """A table is in a dialect if it has every column of one of its `headers`, spelt as there.

    `names` are compared as `plain` gives them. Lateral lengths whose name has no unit are in `unit`, which is
    None if the user must say. Ours are the dialect's positions plus `origin_px`, and its frames plus
    `1 - first_frame`. Its channels count from `first_channel`.
    """

    program: str
    headers: tuple[str, ...]
    names: dict[str, str]
    unit: str | None = "nm"
    origin_px: float = 0.0
    first_frame: int = 1
    first_channel: int = 1


def _name_and_unit(header: str) -> tuple[str, str | None]:
    found = re.fullmatch(r"(.*?)[\[(]\s*([^\[\]()]*?)\s*[\])]\s*", header.lower())
    return (found[1], found[2]) if found else (header.lower(), None)


def plain(header: str) -> tuple[str, str | None]:
    """A column's name in small letters and digits alone, and the unit in brackets after it."""
    name, unit = _name_and_unit(header)
    return re.sub(r"[\W_]", "", name), unit


def _spelt(header: str) -> str:
    """Stricter than `plain`: `xnm` is SMAP's, while `x_nm` and `x [nm]` are anyone's."""
    name, unit = _name_and_unit(header)
    name = re.sub(r"[\W_]+", "_", name).strip("_")
    return f"{name}[{unit}]" if unit else name


_COMMON = {plain(column)[0]: column for column in t.ORDER} | {f"{axis[0]}rawnm": raw for axis, raw in t.RAW.items()}
_CHANNEL_NAMES = dict.fromkeys(("channel", "ch", "chan", "channelid", "channelindex", "channelname"), t.CHANNEL)
_COMMON |= _CHANNEL_NAMES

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
    (
        *(f"frame xnm ynm {own}" for own in ("phot", "locprecnm", "psfxnm")),
        *(f"frame x y phot locprec {own}" for own in ("locprecz", "filenumber", "numberingroup")),
    ),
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
    "Picasso",
    ("frame x y lpx lpy",),
    _COMMON | {theirs: ours for ours, theirs in PICASSO_NAMES.items()},
    unit="px",
    origin_px=0.5,
    first_frame=0,
)
_SHORT_NAMES = {"phot": t.PHOTONS, "photon": t.PHOTONS, "photons": t.PHOTONS, "bg": t.BACKGROUND, "prob": t.PROBABILITY}
# DECODE's x runs along the rows.
DECODE = Dialect(
    "DECODE",
    ("frame_ix x y z phot prob x_sig y_sig z_sig x_cr y_cr z_cr",),
    _SHORT_NAMES
    | {"frameix": t.FRAME, "x": t.Y, "y": t.X, "z": t.Z}
    | {"xsig": t.UNCERTAINTY_Y, "ysig": t.UNCERTAINTY_X, "zsig": t.UNCERTAINTY_Z},
    unit=None,
    origin_px=0.5,
    first_frame=0,
)
ZOLA = Dialect(
    "ZOLA-3D",
    ("frame x[nm] y[nm] z[nm] intensity background crlbx crlby crlbz",),
    _COMMON | {"background": t.BACKGROUND} | {f"crlb{axis}": _COMMON[f"uncertainty{axis}"] for axis in "xyz"},
    first_frame=0,
)
RAPIDSTORM = Dialect(
    "rapidSTORM",
    ("position_0_0 position_1_0 imagenumber_0_0",),
    {"position00": t.X, "position10": t.Y, "position20": t.Z, "imagenumber00": t.FRAME},
    origin_px=0.5,
    first_frame=0,
)
# Any header that is not wholly another program's. Its units are those that it names, and its origin is ours.
THUNDERSTORM = Dialect(
    "ThunderSTORM", (), _COMMON | _SHORT_NAMES | {"uncertainty": t.UNCERTAINTY_XY, "frameix": t.FRAME}, unit=None
)
LITELOC = Dialect(
    "LiteLoc",
    ("frame xnm ynm znm photon prob", "frame xnm ynm znm photon x_sig y_sig z_sig"),
    THUNDERSTORM.names | {f"{axis}sig": _COMMON[f"uncertainty{axis}"] for axis in "xyz"},
)
CHALLENGE = Dialect("the SMLM challenge", ("frame xnano ynano",), THUNDERSTORM.names)
ONI = Dialect("ONI", ("channel frame x(nm) y(nm) z(nm) photons",), THUNDERSTORM.names, unit=None, first_channel=0)
# Its X and Y are not the drift-corrected positions, and its rows are of several kinds.
NIKON = Dialect("Nikon's N-STORM", ("x y xc yc",), THUNDERSTORM.names)


def recognise(headers: list[str], above: str = "", ours: bool = False) -> Dialect:
    """`above` is the text before the header. A table is `ours` if our record lies beside it."""
    spelt = set(map(_spelt, headers))
    # Only its round brackets tell ONI's header from one that a user has typed.
    spelt |= {header.lower().replace(" ", "") for header in headers if "(" in header}
    if "frame_ix" in spelt and "xy_unit" in above:
        return DECODE
    if ours and {"xnm", "ynm"} <= spelt:
        return SMAP
    for dialect in DECODE, PICASSO, LITELOC, CHALLENGE, SMAP, ZOLA, RAPIDSTORM, ONI, NIKON:
        if any(set(header.split()) <= spelt for header in dialect.headers):
            return dialect
    return THUNDERSTORM


class Column(NamedTuple):
    """Our name for a column, and the unit that its own name gives, if any."""

    name: str
    unit: str | None


def _column(header: str, dialect: Dialect) -> Column | None:
    """None for a column that we do not know, or that holds counts where ours holds photons."""
    name, unit = plain(header)
    ours = dialect.names.get(name)
    if not unit and (found := _UNIT_IN_NAME.fullmatch(name)):
        length = ours or dialect.names.get(found[1], "")
        # Picasso's `lpx` does not end in a unit, and a `sigma_px` should not make a table in nm need a pixel size.
        if length.endswith("[nm]") and (found[2] not in PIXELS or length in (t.X, t.Y)):
            return Column(length, "nm" if found[2] == "nano" else found[2])
    if not ours or (ours.endswith("[photon]") and unit not in (None, "photon", "photons")):
        return None
    return Column(ours, unit)


def _claim(header: str, column: Column) -> tuple[bool, ...]:
    """Of two columns for one quantity, the one that leaves less to be assumed is taken."""
    in_brackets = plain(header)[1] is not None
    return column.unit in t.NM_PER, column.unit is not None, in_brackets, plain(header)[0] == t.CHANNEL


def known_columns(headers: list[str], dialect: Dialect) -> dict[int, Column]:
    """By their places among the `headers`. Two have the same name only if their claims to it are equal."""
    found = {index: column for index, header in enumerate(headers) if (column := _column(header, dialect))}
    claims = {index: _claim(headers[index], column) for index, column in found.items()}
    best: dict[str, tuple[bool, ...]] = {}
    for index, column in found.items():
        best[column.name] = max(claims[index], best.get(column.name, ()))
    return {index: column for index, column in found.items() if claims[index] == best[column.name]}


def names_positions(headers: list[str]) -> bool:
    return {t.X, t.Y} <= {column.name for column in known_columns(headers, recognise(headers)).values()}
