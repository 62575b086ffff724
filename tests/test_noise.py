"""What a movie's noise tells of the camera, whatever else has happened to its frames."""

from functools import cache

import numpy as np
import optics
import pytest
from optics import CMOS, EMCCD, expose

from napari_oriencode.io.movies.movie import Movie
from napari_oriencode.survey.noise import measure_noise

BOTH = pytest.mark.parametrize("camera", [EMCCD, CMOS], ids=["EM", "no EM"])
FRAMES, SIDE = 120, 64


@cache
def light(**scene):
    return optics.blinking(FRAMES, (SIDE, SIDE), **{"haze": 10} | scene)[0]


def added(counts, where, adu):
    counts = counts.astype(float)
    counts[where] += adu
    return counts.clip(0, 65535).astype(np.uint16)


def rays(counts, count, length=1):
    rng = np.random.default_rng(0)
    frame, row, column = rng.integers([FRAMES, SIDE, SIDE - length], size=(count, 3)).T[..., None]
    return added(counts, (frame, row, column + np.arange(length)), rng.uniform(500, 30_000, (count, 1)))


def lit(camera, frames, factor, plus=0):
    """Some frames have other light, on pixels whose sensitivity varies by 3 %."""
    scene = light().copy()
    scene[frames] = scene[frames] * factor + plus
    return expose(scene * np.random.default_rng(1).normal(1, 0.03, (SIDE, SIDE)), camera)


def clipped(counts, unevenness=0):
    ceiling = np.quantile(counts, 0.98) + np.random.default_rng(0).normal(0, unevenness, (SIDE, SIDE))
    return np.minimum(counts, ceiling).astype(np.uint16)


SPOILED = {
    "a hot pixel": lambda counts, _: added(counts, np.s_[:, 30, 20], 30_000),
    "warm pixels": lambda counts, _: added(counts, np.s_[:, 3::13, 5::11], 1500),
    "a hot cluster": lambda counts, _: added(counts, np.s_[:, 30:33, 20:23], 20_000),
    "a hot column": lambda counts, _: added(counts, np.s_[:, :, 20], 5000),
    "64 rays": lambda counts, _: rays(counts, 64),
    "600 rays": lambda counts, _: rays(counts, 600),
    "grazing rays": lambda counts, _: rays(counts, 100, length=10),
    "empty frames": lambda counts, _: added(counts, np.s_[::7], -65535),
    "white frames": lambda counts, _: added(counts, np.s_[::7], 65535),
    "repeated frames": lambda counts, _: np.repeat(counts, 3, 0),
    "mostly shuttered": lambda _, camera: lit(camera, np.s_[:80], 0),
    "shuttered in turn": lambda _, camera: lit(camera, np.s_[::2], 0),
    "activation": lambda _, camera: lit(camera, np.s_[::5], 1, plus=2000),
    "long activation": lambda _, camera: lit(camera, np.arange(FRAMES) % 20 < 5, 1, plus=8000),
    "saturation under rays": lambda counts, _: rays(clipped(counts), 20),
    "uneven saturation": lambda counts, _: clipped(counts, unevenness=3),
}


@BOTH
@pytest.mark.parametrize("fault", SPOILED)
def test_the_gain_and_the_baseline_survive(camera, fault):
    noise = measure_noise(SPOILED[fault](expose(light(), camera), camera))
    assert noise.variance_per_adu == pytest.approx(camera.variance_per_adu, rel=0.12)
    assert noise.baseline_adu == pytest.approx(camera.baseline_adu, abs=10 * camera.adu_per_photon)
    assert noise.em_register in (camera is EMCCD, None)


@BOTH
@pytest.mark.parametrize("photons", [0, 5, 500])
def test_even_frames_tell_nothing(camera, photons):
    assert measure_noise(expose(np.full((60, SIDE, SIDE), photons * 1.0), camera)) is None


@BOTH
@pytest.mark.parametrize(
    "scene",
    [{}, {"background": 10, "haze": 0}, {"background": 100, "lit": 15}, {"lit": 60, "photons": 3000}],
    ids=["usual", "dim", "bright", "dense"],
)
def test_the_skew_tells_an_em_register(camera, scene):
    assert measure_noise(expose(np.tile(light(**scene), (4, 1, 1)), camera)).em_register is (camera is EMCCD)


@BOTH
@pytest.mark.parametrize(
    ("scene", "frames"),
    [({"background": 0.2, "haze": 0}, FRAMES), ({"background": 3000, "photons": 300_000}, FRAMES), ({}, 8)],
    ids=["read noise alone", "too bright for skew", "short"],
)
def test_weak_evidence_never_gives_the_wrong_camera(camera, scene, frames):
    for seed in range(3):
        noise = measure_noise(expose(light(**scene)[:frames], camera, seed))
        assert noise is None or noise.em_register in (camera is EMCCD, None)


@pytest.mark.parametrize(
    ("name", "em_register"),
    [
        ("experiments/tracking.tif", True),
        ("beads/tetrapod-nikon", True),
        ("beads/zStack-25nm.tif", True),
        ("experiments/scmos/frames.tif", False),
    ],
)
def test_real_cameras_are_told_apart(public_data, name, em_register):
    with Movie(public_data / name) as movie:
        assert measure_noise(movie).em_register is em_register
