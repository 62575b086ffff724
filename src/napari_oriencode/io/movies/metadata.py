"""The pixel size, EM gain and z step that acquisition programs leave in their files."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import tifffile

from napari_oriencode.io.movies.planes import UNREADABLE
from napari_oriencode.table import NM_PER

_NIKON_PIXEL_UM, _NIKON_STAGE_UM, _NIKON_TEXT = 65326, 65329, 65330


def kept(**facts: Any) -> dict[str, float]:
    """Programs write 0, or leave a blank, for what they do not know."""
    numbers = {}
    for name, value in facts.items():
        with suppress(TypeError, ValueError):
            numbers[name] = round(float(value), 2)
    return {name: value for name, value in numbers.items() if 0 < abs(value) < float("inf")}


def _nm(length: Any, unit: object = "um") -> float | None:
    # ImageJ spells the micro sign as an escape.
    scale = NM_PER.get(str(unit).lower().replace("\\u00b5", "u").removesuffix("s"))
    return float(length) * scale if length and scale else None


def gain_in_text(text: str) -> dict[str, float]:
    """MetaMorph's and NIS-Elements' descriptions of the camera."""
    if re.search(r"(Output Amplifier|Readout Mode):\s*Conventional", text):
        return {"em_gain": 1.0}
    found = re.search(r"(?:Multiplication Gain|Multiplier|EM Gain):\s*(\d+)", text)
    return kept(em_gain=found and max(int(found[1]), 1))


def _imagej(tiff: tifffile.TiffFile) -> dict[str, float]:
    facts = tiff.imagej_metadata or {}
    unit = facts.get("unit")
    pixel = _nm(1 / tiff.pages.first.resolution[0], unit)
    return kept(pixel_size_nm=pixel, z_step_nm=_nm(facts.get("spacing"), unit)) | gain_in_text(facts.get("Info", ""))


def _ome(tiff: tifffile.TiffFile) -> dict[str, float]:
    tag = re.search(r"<(?:\w+:)?Pixels\s[^>]*", tiff.ome_metadata or "")
    pixels = dict(re.findall(r'(\w+)="([^"]*)"', tag[0] if tag else ""))
    x, z = (_nm(pixels.get(f"PhysicalSize{a}"), pixels.get(f"PhysicalSize{a}Unit", "um")) for a in "XZ")
    return kept(pixel_size_nm=x, z_step_nm=z)


def _metamorph(tiff: tifffile.TiffFile) -> dict[str, float]:
    facts = tiff.stk_metadata or {}
    pixel = _nm(facts.get("XCalibration"), facts.get("CalibrationUnits")) if facts.get("SpatialCalibration") else None
    step = _nm(next(iter(facts.get("ZDistance", ())), 0))
    return kept(pixel_size_nm=pixel, z_step_nm=step) | gain_in_text(tiff.pages.first.description)


def _nikon(tiff: tifffile.TiffFile) -> dict[str, float]:
    tags = tiff.pages.first.tags
    text = bytes(tags[_NIKON_TEXT].value).replace(b"\0", b"").decode("latin-1")
    return kept(pixel_size_nm=_nm(tags.valueof(_NIKON_PIXEL_UM))) | gain_in_text(text)


def stage_z_nm(tiff: tifffile.TiffFile) -> float | None:
    """The focus position of a single frame exported by NIS-Elements."""
    stage = tiff.pages.first.tags.valueof(_NIKON_STAGE_UM)
    return 1000 * float(stage[2]) if isinstance(stage, tuple) and len(stage) > 2 else None


def _micromanager(tiff: tifffile.TiffFile) -> dict[str, float]:
    summary = (tiff.micromanager_metadata or {}).get("Summary", {})
    plane = tiff.pages.first.tags.valueof("MicroManagerMetadata") or {}
    values = {key: value.get("PropVal") if isinstance(value, dict) else value for key, value in plane.items()}
    pixel = values.get("PixelSizeUm") or values.get("PixelSize_um") or summary.get("PixelSize_um")
    return kept(pixel_size_nm=_nm(pixel), z_step_nm=_nm(summary.get("z-step_um")), em_gain=_device_gain(values))


def _device_gain(values: Mapping[str, Any]) -> Any:
    """Only the camera in use counts: other cameras and devices have gains too."""
    prefix = f"{values.get('Camera') or values.get('Core-Camera')}-"
    camera = {key.removeprefix(prefix): str(value) for key, value in values.items() if key.startswith(prefix)}
    port = " ".join(camera.get(key, "") for key in ("Output_Amplifier", "Port", "CCDMode"))
    if "Conventional" in port or "Normal" in port or camera.get("EMSwitch") == "Off":
        return 1
    named = camera.get("MultiplierGain") or camera.get("EMGain") or camera.get("EM GAIN")
    # Andor calls its EM gain just "Gain"; for other makers that is the analogue one.
    return named or (camera.get("Gain") if "EMSwitch" in camera or "Multiplying" in port else None)


def tiff_facts(tiff: tifffile.TiffFile) -> dict[str, float]:
    """Later sources know better. Metadata that cannot be read are left out: the frames still serve."""
    facts: dict[str, float] = {}
    for source in _imagej, _ome, _metamorph, _nikon, _micromanager:
        with suppress(*UNREADABLE, AttributeError):
            facts |= source(tiff)
    return facts
