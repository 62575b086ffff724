"""The demo's beads and movie, made by the product's own optics."""

from pathlib import Path

import numpy as np
import tifffile
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_oriencode.io.atomic import replacing
from napari_oriencode.io.camera_file import save_camera
from napari_oriencode.psf.blur import blur
from napari_oriencode.psf.pupil import astigmatic_psf
from napari_oriencode.psf.render import render
from napari_oriencode.psf.spline import PSF
from napari_oriencode.sample import CALIBRATION, CAMERA, Z_STEP_NM, Sample
from napari_oriencode.simulation.emitters import Array, blink

_BLUR_NM = 30.0
_SIDE_PX, _BLOCK_FRAMES = 64, 100


def write_sample(folder: Path, frames: int = 1500) -> Sample:
    files = Sample(folder / "demo-beads.tif", folder / "demo-movie.tif", folder / "demo-camera.toml")
    psf, rng = astigmatic_psf(CAMERA.pixel_size_nm, blur_nm=_BLUR_NM), np.random.default_rng(0)
    noise = torch.Generator().manual_seed(0)
    for path, light in (files.beads, _beads(rng)), (files.movie, _movie(psf, rng, frames)):
        with replacing(path) as temporary:
            tifffile.imwrite(temporary, CAMERA.to_counts(CAMERA.expose(light, noise)), photometric="minisblack")
    save_camera(CAMERA, files.camera)
    return files


def _tensor(values: NDArray[np.floating]) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)


def _beads(rng: np.random.Generator) -> Tensor:
    """Five beads, and one too near the edge, from 1.5 µm above the focus to 1.5 µm below."""
    psf = astigmatic_psf(CAMERA.pixel_size_nm, blur_nm=np.hypot(_BLUR_NM, CALIBRATION.bead_diameter_nm / 20**0.5))
    xy = np.array([[25, 26], [103, 24], [64, 64], [24, 102], [102, 104], [4, 64]]) + rng.uniform(0, 1, (6, 2))
    beads = np.column_stack([xy * CAMERA.pixel_size_nm, rng.normal(0, 20, len(xy))])
    photons, heights = _tensor(rng.uniform(2e4, 4e4, (1, len(xy)))), np.arange(1500, -1501, -Z_STEP_NM)
    slices = [render(psf, _tensor(beads + np.array([0, 0, z])), photons, (128, 128)) for z in heights]
    return torch.cat(slices) * torch.linspace(1, 0.9, len(heights))[:, None, None] + 5


def _filaments(rng: np.random.Generator, count: int) -> Array:
    """A ring that rises and falls, and three strands plaited across it."""
    t, strand = rng.uniform(0, 1, count), rng.integers(5, size=count)
    turn, twist = 2 * np.pi * t, 2 * np.pi * (2 * t + strand / 3)
    ring = np.column_stack([3200 + 2500 * np.cos(turn), 3200 + 2500 * np.sin(turn), 420 * np.sin(2 * turn)])
    aside = 420 * np.cos(twist)
    plait = np.column_stack([500 + 5400 * t + aside, 5900 - 5400 * t + aside, 400 * np.sin(twist)])
    return np.where(strand[:, None] < 3, plait, ring) + rng.normal(0, 10, (count, 3))


def _movie(psf: PSF, rng: np.random.Generator, frames: int) -> Tensor:
    """Blinking molecules on the filaments, under three times as many out of focus."""
    shape, blocks = (_SIDE_PX, _SIDE_PX), []
    for start in range(0, frames, _BLOCK_FRAMES):
        near, far = (blink(rng, lit, 2.0, min(_BLOCK_FRAMES, frames - start)) for lit in (10, 30))
        haze = rng.uniform([0, 0, 700], [6400, 6400, 1500], (far.shape[1], 3))
        haze[::2, 2] *= -1
        xyz = np.vstack([_filaments(rng, near.shape[1]), haze])
        photons = np.hstack([near, far]) * rng.lognormal(np.log(5000), 0.3, len(xyz))
        blocks.append(render(psf, _tensor(xyz), _tensor(photons), shape))
    return torch.cat(blocks) + blur(_tensor(rng.exponential(40, shape)), 6)
