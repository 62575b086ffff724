"""Where each acquisition program leaves its facts in a TIFF file."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import tifffile

from napari_oriencode.io.movies import facts as f
from napari_oriencode.io.movies.facts import Facts, in_nm
from napari_oriencode.io.movies.planes import UNREADABLE

_NIKON_PIXEL_UM = 65326
_NIKON_STAGE_UM = 65329
_NIKON_TEXT = 65330
_OBJECTIVE_LABEL = re.compile(r"(objective|nose.?piece|revolver).*-Label$", re.IGNORECASE)


def _imagej(tiff: tifffile.TiffFile) -> Facts:
    """ImageJ names the units of y and z only if they differ from that of x."""
    header = tiff.imagej_metadata or {}
    unit = header.get("unit")
    per_unit_x, per_unit_y = tiff.pages.first.resolution
    facts = f.pixel_size(in_nm(1 / per_unit_x, unit), in_nm(1 / per_unit_y, header.get("yunit", unit)))
    facts |= f.kept(z_step_nm=in_nm(header.get("spacing"), header.get("zunit", unit)))
    return facts | f.in_text(header.get("Info", ""))


def _elements(xml: str, name: str) -> list[dict[str, str]]:
    """The attributes of each element of that name."""
    tags = re.findall(rf"<(?:\w+:)?{name}\s[^>]*", xml)
    return [dict(re.findall(r'(\w+)="([^"]*)"', tag)) for tag in tags]


def _in_use(xml: str, device: str) -> dict[str, str]:
    """The first image's objective or detector, with its settings. A microscope may list several."""
    settings = next(iter(_elements(xml, f"{device}Settings")), {})
    listed = _elements(xml, device)
    if len(listed) > 1:
        listed = [one for one in listed if one.get("ID") == settings.get("ID")]
    return next(iter(listed), {}) | settings


def _ome(tiff: tifffile.TiffFile) -> Facts:
    xml = tiff.ome_metadata or ""
    pixels = next(iter(_elements(xml, "Pixels")), {})
    x, y, z = (in_nm(pixels.get(f"PhysicalSize{a}"), pixels.get(f"PhysicalSize{a}Unit", "um")) for a in "XYZ")
    facts = f.pixel_size(x, y) | f.kept(z_step_nm=z)
    detector = _in_use(xml, "Detector")
    facts |= f.camera_model(f"{detector.get('Type')} {detector.get('Model')}") | f.binning(detector.get("Binning"))
    lens = _in_use(xml, "Objective")
    name = " ".join(lens.get(key, "") for key in ("Model", "Immersion", "Medium"))
    return facts | f.objective(name, lens.get("LensNA"), lens.get("RefractiveIndex"))


def _metamorph_stack(tiff: tifffile.TiffFile) -> Facts:
    header = tiff.stk_metadata or {}
    facts = f.in_text(tiff.pages.first.description)
    if header.get("SpatialCalibration"):
        facts |= f.pixel_size(*(in_nm(header.get(f"{a}Calibration"), header.get("CalibrationUnits")) for a in "XY"))
    return facts | f.stage_step(in_nm(next(iter(header.get("ZDistance", ())), 0)))


def _metamorph_series(tiff: tifffile.TiffFile) -> Facts:
    """MetaMorph's TIFFs, from version 7.5."""
    header = tiff.metaseries_metadata or {}
    plane = header.get("PlaneInfo", {})
    facts = f.in_text(str(header.get("Description", "")))
    if plane.get("spatial-calibration-state"):
        unit = plane.get("spatial-calibration-units")
        facts |= f.pixel_size(*(in_nm(plane.get(f"spatial-calibration-{a}"), unit) for a in "xy"))
    facts |= f.binning(f"{plane.get('camera-binning-x')}x{plane.get('camera-binning-y')}")
    return facts | f.objective(str(plane.get("_MagSetting_", "")), plane.get("_MagNA_"), plane.get("_MagRI_"))


def _nikon(tiff: tifffile.TiffFile) -> Facts:
    tags = tiff.pages.first.tags
    text = bytes(tags[_NIKON_TEXT].value).replace(b"\0", b"").decode("latin-1")
    lens = re.search(r"TextInfoItem_13([^\0-\x1f]*)", text)
    return f.pixel_size(in_nm(tags.valueof(_NIKON_PIXEL_UM))) | f.in_text(text, lens[1] if lens else "")


def stage_z_nm(tiff: tifffile.TiffFile) -> float | None:
    """The focus position of a single frame exported by NIS-Elements."""
    stage = tiff.pages.first.tags.valueof(_NIKON_STAGE_UM)
    return 1000 * float(stage[2]) if isinstance(stage, tuple) and len(stage) > 2 else None


def _micromanager(tiff: tifffile.TiffFile) -> Facts:
    summary = (tiff.micromanager_metadata or {}).get("Summary", {})
    plane = tiff.pages.first.tags.valueof("MicroManagerMetadata") or {}
    values = {key: value.get("PropVal") if isinstance(value, dict) else value for key, value in plane.items()}
    pixel_um = values.get("PixelSizeUm") or values.get("PixelSize_um") or summary.get("PixelSize_um")
    facts = f.pixel_size(in_nm(pixel_um)) | f.stage_step(in_nm(summary.get("z-step_um")))
    labels = [str(label) for key, label in values.items() if _OBJECTIVE_LABEL.search(key)]
    if len(labels) == 1:
        facts |= f.objective(labels[0])
    return facts | _camera_in_use(values)


def _camera_in_use(values: Mapping[str, Any]) -> Facts:
    """Of all Micro-Manager's devices: other cameras, and focus locks, have gains too."""
    device = values.get("Camera") or values.get("Core-Camera")
    prefix = f"{device}-"
    camera = {key.removeprefix(prefix): str(value) for key, value in values.items() if key.startswith(prefix)}
    facts = f.binning(camera.get("Binning") or values.get("Binning"))
    port = " ".join(camera.get(key, "") for key in ("Output_Amplifier", "Port", "CCDMode"))
    if "Conventional" in port or "Normal" in port or camera.get("EMSwitch") == "Off":
        return facts | f.em_gain(1)
    gain = camera.get("MultiplierGain") or camera.get("EMGain") or camera.get("EM GAIN")
    # Andor calls its EM gain just "Gain"; for other makers that is the analogue one.
    if not gain and ("EMSwitch" in camera or "Multiplying" in port):
        gain = camera.get("Gain")
    names = [camera.get(key, "") for key in ("CameraName", "CameraModel", "ChipName", "Description")]
    return facts | f.camera_model(" ".join([str(device), *names])) | f.em_gain(gain)


def tiff_facts(tiff: tifffile.TiffFile) -> Facts:
    """Later sources know better. Metadata that cannot be read are left out: the frames still serve."""
    facts: Facts = {}
    for source in _imagej, _ome, _metamorph_stack, _metamorph_series, _nikon, _micromanager:
        with suppress(*UNREADABLE, AttributeError):
            facts |= source(tiff)
    return facts
