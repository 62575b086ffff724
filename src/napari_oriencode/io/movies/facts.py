"""What metadata can tell of a movie, and how to read it from the words that programs use for cameras and objectives.

The facts are `pixel_size_nm`, `em_gain` (1 if it was off, or the camera has none), `binning`, `immersion_index`, `na`,
`z_step_nm`, and `z_step_from_stage`, which is there if the step's sign is a stage's and so need not be the focus's.
`pixel_height_nm` and `binning_y` are there only if the pixels are not square.
"""

import math
import re
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from napari_oriencode.optics import Optics
from napari_oriencode.table import NM_PER

Facts = dict[str, float]

# Programs round a pixel's width and height differently.
_SQUARE = 0.005
# No water, glycerol or silicone objective reaches the lower NA, and those above the upper need an oil of their own.
_OIL_APERTURES = 1.39, 1.51
# Silicone comes first, since it is also called an oil. Olympus puts one letter after the magnification.
_IMMERSIONS = {
    "silicone": r"\bsil|\dxs\d?\b",
    "glycerol": r"\bglyc",
    "oil": r"(\b|\d|x)oil\b|\dxo(\d|hr|tirf\w*)?\b",
    "water": r"\bwater|\bwi?\b|\dxw\d?\b",
    "air": r"\b(air|dry)\b",
}
_CMOS = r"cmos|zyla|\bneo\b|\bsona|marana|flash ?[24]|orca.?(fusion|quest|fire)|c1(1440|3440|4440|5440|5550)|kinetix"
_CMOS += r"|prime ?(95|bsi)|pco.?(edge|panda)|dhyana"
_EM_OFF = r"(Output Amplifier|Readout Mode):\s*Conventional|Digitizer:.*\((Standard|Normal|Conventional)\)"


def kept(**facts: Any) -> Facts:
    """Programs write 0, or leave a blank, for what they do not know."""
    numbers = {}
    for name, value in facts.items():
        with suppress(TypeError, ValueError):
            numbers[name] = float(f"{float(value):.5g}")
    return {name: value for name, value in numbers.items() if 0 < abs(value) < math.inf}


def in_nm(length: Any, unit: object = "um") -> float | None:
    # ImageJ spells the micro sign as an escape.
    name = str(unit).lower().replace("\\u00b5", "u").removesuffix("s")
    scale = NM_PER.get(name)
    return float(length) * scale if length and scale else None


def pixel_size(width_nm: float | None, height_nm: float | None = None) -> Facts:
    if width_nm and height_nm and not math.isclose(width_nm, height_nm, rel_tol=_SQUARE):
        return kept(pixel_size_nm=width_nm, pixel_height_nm=height_nm)
    return kept(pixel_size_nm=width_nm)


def stage_step(step_nm: float | None) -> Facts:
    """A step as the stage counts it. Some stages count towards the sample, and others away from it."""
    step = kept(z_step_nm=step_nm)
    return step | {"z_step_from_stage": True} if step else {}


def binning(text: object) -> Facts:
    """From `2` or `2 x 2`."""
    found = re.match(r"\s*(\d+)(?:\s*[x*]\s*(\d+))?", str(text), re.IGNORECASE)
    if not found:
        return {}
    if found[2] and found[2] != found[1]:
        return kept(binning=found[1], binning_y=found[2])
    return kept(binning=found[1])


def em_gain(setting: Any) -> Facts:
    """A gain that is set to 0 is off."""
    try:
        return kept(em_gain=max(float(setting), 1))
    except (TypeError, ValueError):
        return {}


def camera_model(name: str) -> Facts:
    """A CMOS camera has no EM gain."""
    return em_gain(1) if re.search(_CMOS, name.replace("_", " "), re.IGNORECASE) else {}


def objective(name: str, na: Any = None, immersion: Any = None) -> Facts:
    """From a `name` like "Apo TIRF 100x Oil NA 1.49", and from the figures beside it, which know better.

    `immersion` is an index or a medium. Programs write an index of 1 for an objective that they were not told about.
    """
    words = name.lower().replace("_", " ")
    in_name = re.search(r"(?<![\d.])[01][.,]\d{1,2}(?![\d.]| ?x\b)", words)
    aperture = kept(na=na).get("na")
    if not aperture and in_name:
        aperture = float(in_name[0].replace(",", "."))
    try:
        Optics(na=aperture)
    except ValidationError:
        aperture = None

    candidates = [immersion] if aperture or immersion not in (1, "1") else []
    candidates += [medium for medium, pattern in _IMMERSIONS.items() if re.search(pattern, words)]
    if aperture and _OIL_APERTURES[0] <= aperture <= _OIL_APERTURES[1]:
        candidates.append("oil")
    for medium in filter(None, candidates):
        with suppress(ValidationError):
            optics = Optics(immersion_index=medium, sample_index=medium, na=aperture)
            return kept(na=aperture, immersion_index=optics.immersion_index)
    return kept(na=aperture)


def in_text(text: str, objective_name: str = "") -> Facts:
    """MetaMorph's and NIS-Elements' descriptions, with a line like "Binning: 1x1" for each setting."""

    def setting(label: str, value: str = r"[^\r\n]*") -> str:
        found = re.search(rf"(?:{label}):[ \t]*({value})", text)
        return found[1] if found else ""

    facts = em_gain(setting("Multiplication Gain|Multiplier|EM Gain", r"\d+"))
    facts |= camera_model(setting("Camera Name|Camera Type"))
    if re.search(_EM_OFF, text):
        facts |= em_gain(1)
    facts |= binning(setting("Binning"))
    number = r"\d(?:\.\d+)?"
    return facts | objective(objective_name, setting("Numerical Aperture", number), setting("Refractive Index", number))
