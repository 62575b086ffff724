"""What acquisition programs say of the camera and the objective."""

import json

import numpy as np
import pytest
import tifffile

from napari_oriencode.errors import InputError
from napari_oriencode.io.movies.facts import in_text, objective
from napari_oriencode.io.movies.movie import Movie

FRAME = np.zeros((8, 8), np.uint16)


def facts_of(folder, **options):
    tifffile.imwrite(folder / "a.tif", FRAME, **{"metadata": None} | options)
    with Movie(folder / "a.tif") as movie:
        return movie.facts


def micromanager(values):
    return {"extratags": [(51123, "s", 0, json.dumps({"Camera": "Cam"} | values), True)]}


def ome(instrument="", settings="", channel="", pixels=""):
    return {
        "description": '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">'
        f'<Instrument ID="Instrument:0">{instrument}</Instrument><Image ID="Image:0">{settings}'
        f'<Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint16" {pixels} SizeX="8" SizeY="8" SizeC="1" SizeZ="1" '
        f'SizeT="1"><Channel ID="Channel:0:0" SamplesPerPixel="1">{channel}</Channel><TiffData/></Pixels></Image></OME>'
    }


def metamorph(*properties):
    listed = "".join(f'<prop id="{name}" type="{kind}" value="{value}"/>' for name, kind, value in properties)
    return {"software": "MetaSeries", "description": f"<MetaData><PlaneInfo>{listed}</PlaneInfo></MetaData>"}


@pytest.mark.parametrize(
    ("name", "na", "index"),
    [
        ("6-Apo TIRF 100x NA 1.49 Oil", 1.49, 1.518),
        ("alpha Plan-Apochromat 100x/1,46", 1.46, 1.518),
        ("UPLSAPO 100XO", None, 1.518),
        ("UPLSAPO60XS2", None, 1.406),
        ("100x 1.35 silicone oil", 1.35, 1.406),
        ("Plan Apo IR 60x WI 1.27", 1.27, 1.333),
        ("HC PL APO 93x/1.30 GLYC", 1.3, 1.47),
        ("100x Oil with 1.5x lens", None, 1.518),
        ("60x 1.30", 1.3, None),
        ("Nikon 10X S Fluor", None, None),
        ("Position-2", None, None),
    ],
)
def test_an_objective_is_known_by_its_name(name, na, index):
    facts = objective(name)
    assert (facts.get("na"), facts.get("immersion_index")) == (na, index)


def test_an_index_that_was_never_set_is_not_believed():
    assert objective("", 1.49, 1.0) == {"na": 1.49, "immersion_index": 1.518}
    assert objective("", 1.2, 1.0) == {"na": 1.2}
    assert objective("", 0, 1.0) == {}


@pytest.mark.parametrize(
    ("text", "gain"),
    [
        ("Digitizer: 10 MHz (EM Gain)\r\nMultiplication Gain: 50", 50),
        ("Digitizer: 5 MHz (Standard)\r\nMultiplication Gain: 50", 1),
        ("Camera Type: Andor DU-897\r\nEM Gain Multiplier: 0", 1),
        ("EnableGainMultiplier = 1", None),
        ("Camera Name: Flash4.0, SN:000123", 1),
        ("Camera Name: Andor DU-897\r\nConversion Gain: Gain 2", None),
    ],
)
def test_em_gain_in_a_description(text, gain):
    assert in_text(text).get("em_gain") == gain


@pytest.mark.parametrize(
    ("options", "facts"),
    [
        (
            micromanager({"Cam-Binning": "2x2", "Cam-CameraName": "C13440-20CU", "Objective-Label": "100x Oil 1.45"}),
            {"binning": 2, "em_gain": 1, "na": 1.45, "immersion_index": 1.518},
        ),
        (micromanager({"Cam-EMSwitch": "On", "Cam-Gain": "0"}), {"em_gain": 1}),
        (micromanager({"Cam-Gain": "3", "Zyla-Description": "sCMOS", "Filter-Label": "Oil 1.49"}), {}),
        (
            ome(
                '<Detector ID="D" Type="CMOS"/><Objective ID="A" LensNA="0.3" Immersion="Air"/>'
                '<Objective ID="B" LensNA="1.2" Immersion="Water"/>',
                '<ObjectiveSettings ID="B"/>',
                '<DetectorSettings ID="D" Binning="2x2"/>',
            ),
            {"binning": 2, "em_gain": 1, "na": 1.2, "immersion_index": 1.333},
        ),
        (ome('<Objective ID="A" Immersion="Air"/><Objective ID="B" Immersion="Oil"/>'), {}),
        (ome(pixels='PhysicalSizeZ="0.05"'), {"z_step_nm": 50}),
        (
            metamorph(
                ("spatial-calibration-state", "bool", "on"),
                ("spatial-calibration-x", "float", 0.16),
                ("spatial-calibration-units", "string", "um"),
                ("camera-binning-x", "int", 2),
                ("_MagNA_", "float", 1.49),
                ("_MagRI_", "float", 1.515),
            ),
            {"pixel_size_nm": 160, "binning": 2, "na": 1.49, "immersion_index": 1.515},
        ),
    ],
    ids=["Micro-Manager", "gain 0", "other devices", "OME", "which objective", "no stage", "MetaMorph"],
)
def test_the_camera_and_the_objective_in_use(tmp_path, options, facts):
    assert facts_of(tmp_path, **options) == facts


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"imagej": True, "resolution": (1 / 0.127, 1 / 0.117), "metadata": {"unit": "um"}}, "127 x 117 nm"),
        (ome(pixels='PhysicalSizeX="0.127" PhysicalSizeY="0.117"'), "127 x 117 nm"),
        (micromanager({"Cam-Binning": "1x2"}), "binned 1 x 2"),
    ],
    ids=["ImageJ", "OME", "binning"],
)
def test_oblong_pixels_are_refused(tmp_path, options, complaint):
    with pytest.raises(InputError, match=complaint):
        facts_of(tmp_path, **options)
