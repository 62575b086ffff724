"""Train the starter model on random microscopes and samples, and write it into the package.

The defaults are for a GPU with 20 GB, fed by many cores, and have not been tried on one.
The shipped starter was made on a CPU, with one lesson in each step.
"""

import argparse
import math
import multiprocessing
import os
import time
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from napari_oriencode.camera import Camera
from napari_oriencode.device import choose_device, upload
from napari_oriencode.network.architecture import Architecture
from napari_oriencode.psf.aberrations import Aberrations
from napari_oriencode.psf.pupil import RADIUS, pupil_images, zernike
from napari_oriencode.psf.round import round_psf
from napari_oriencode.psf.shape import focal_peak, normalised
from napari_oriencode.psf.spline import through_planes
from napari_oriencode.simulation.depth import Depth
from napari_oriencode.simulation.emitters import log_uniform
from napari_oriencode.simulation.ranges import Ranges
from napari_oriencode.simulation.simulator import Simulator
from napari_oriencode.training import lessons, starter
from napari_oriencode.training.learner import Learner, Weights
from napari_oriencode.training.lessons import Lesson

WARM_UP_STEPS, WEIGHT_DECAY = 200, 0.03
PLANAR_SHARE, NO_CONTEXT_SHARE = 0.08, 0.04
# Zernike order and turns, and the spread of each aberration in radians RMS.
ABERRATIONS = {(4, 0): 0.12, (3, 1): 0.05, (3, -1): 0.05, (3, 3): 0.04, (3, -3): 0.04, (4, 2): 0.03, (4, -2): 0.03}
LESSONS_PER_MICROSCOPE, MOVIES, FRAMES, REPLAYED = 6, 2, 26, 30_000


def around(rng, typical, spread):
    return typical * math.exp(spread * np.clip(rng.normal(), -2.5, 2.5))


def random_psf(rng, pixel_nm, astigmatism_rad):
    """Of a pupil with a cylindrical lens, which most users align with the camera's axes."""
    na, wavelength_nm = rng.uniform(1.1, 1.45), rng.uniform(560, 720)
    turn = rng.normal(0, 0.15) if rng.uniform() < 0.9 else rng.uniform(-np.pi / 2, np.pi / 2)
    wavefront = astigmatism_rad * (math.cos(turn) * zernike(2, 2) + math.sin(turn) * zernike(2, -2))
    wavefront = wavefront + sum(rng.normal(0, spread) * zernike(*mode) for mode, spread in ABERRATIONS.items())
    pupil, z_nm = torch.exp(rng.uniform(-0.6, 0.4) * RADIUS**2 + 1j * wavefront), torch.arange(-1900, 1901, 100.0)
    figures = torch.tensor([na * pixel_nm / wavelength_nm, rng.uniform(0.75, 0.92), rng.uniform(25, 85) / pixel_nm])
    planes = pupil_images(pupil, *figures[:2].float(), z_nm / pixel_nm, figures[2].float(), round(1900 / pixel_nm))
    return normalised(through_planes(planes, pixel_nm, -1900.0, 100.0))


def random_camera(rng, pixel_nm):
    em_gain, read_noise_e = (log_uniform(rng, 30, 300), 60) if rng.uniform() < 0.7 else (1, rng.uniform(1, 2.5))
    figures = {"em_gain": em_gain, "read_noise_e": read_noise_e, "quantum_efficiency": rng.uniform(0.7, 1)}
    return Camera(pixel_size_nm=pixel_nm, baseline_adu=100, electrons_per_adu=1, **figures)


def random_ranges(rng, psf):
    photons, rough = around(rng, 3500, 0.7), rng.uniform() < 0.5
    background = photons * focal_peak(psf) * around(rng, 0.25, 0.7)
    density = min(around(rng, 0.95, 0.45), 3)
    companions = rng.uniform(0, 2) * (rng.uniform() < 0.2)
    return Ranges(
        photons=photons,
        photon_spread=rng.uniform(0.2, 0.7 if rough else 0.35),
        background_low=background / 1.25,
        background_high=background * 1.25,
        density_per_um2=density,
        haze_per_um2=max(4 * rng.uniform() ** 1.7, companions * density),
        on_time_frames=around(rng, 1.8, 0.45),
        flicker=rough * rng.uniform(0, 0.3),
        blotchiness=rough * rng.uniform(0, 0.4),
        crowding=(rng.uniform() < 0.35) * rng.uniform(0.3, 1),
        companions=companions,
    )


def random_lessons(rng):
    """For ever: a lesson, and the description of its microscope and sample."""
    while True:
        pixel_nm = float(np.clip(around(rng, 110, 0.17), 65, 165))
        camera, z_range_nm = random_camera(rng, pixel_nm), around(rng, 500, 0.25) if rng.uniform() < 0.3 else 500
        if planar := rng.uniform() < PLANAR_SHARE:
            gaussian = round_psf(rng.uniform(115, 190), pixel_nm)
            psf, z_range_nm = gaussian if rng.uniform() < 0.6 else random_psf(rng, pixel_nm, 0), 200
        else:
            psf = random_psf(rng, pixel_nm, around(rng, 0.6, 0.25))
        depth = Depth.of(psf, z_range_nm)
        if starter.wide_below(psf, lessons.scales_for(psf, random_ranges(rng, psf), depth, planar)):
            psf = starter.upside_down(psf)
        simulator = Simulator(Aberrations.blur_only(psf), camera, depth, Architecture().context, rng, psf.device)
        for _ in range(LESSONS_PER_MICROSCOPE):
            ranges = random_ranges(rng, psf)
            scales, side_px = lessons.scales_for(psf, ranges, depth, planar), lessons.trimmed(rng, 32)
            lesson = Lesson.of(simulator.batch(ranges, MOVIES, FRAMES, side_px), camera, scales)
            yield lesson, starter.describe(psf, camera, ranges, scales)


def simulate(seed, queue):
    torch.set_num_threads(1)
    for lesson, description in random_lessons(np.random.default_rng(seed)):
        # Only the adversary needs the frames without haze.
        queue.put([field.numpy() for field in (*lesson._replace(unhazed=torch.zeros(0)), description)])


def in_steps(queue, rng, device, size):
    """For ever: `size` lessons and their descriptions. All that the simulators have made joins the recent ones."""
    recent, made = {}, 0
    while True:
        while made < 8 * size or not queue.empty():
            *fields, description = (upload(field, device) for field in queue.get())
            recent[made % REPLAYED], made = (Lesson(*fields), description), made + 1
        # Lessons with like numbers of targets share a step, since all are padded to the longest.
        drawn = sorted((recent[at] for at in rng.integers(len(recent), size=3 * size)), key=lambda x: len(x[0].targets))
        for part in rng.permutation(3):
            chosen, descriptions = zip(*drawn[part * size : (part + 1) * size], strict=True)
            if rng.uniform() < NO_CONTEXT_SHARE:
                chosen = [one._make(f.flatten(0, 1)[:, None] if f.ndim == 4 else f for f in one) for one in chosen]
            yield list(chosen), torch.stack(descriptions), made


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=9)
    parser.add_argument("--rate", type=float, default=0.003, help="the learning rate, which falls to zero")
    parser.add_argument("--lessons", type=int, default=16, help="in each step")
    parser.add_argument("--start", type=Path, help="an earlier output to go on from")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--output", type=Path, default=starter.FILE, help="written every minute")
    arguments = parser.parse_args()

    spawn = multiprocessing.get_context("spawn")
    queue = spawn.Queue(256)
    for index in range(max(os.cpu_count() - 2, 1)):
        spawn.Process(target=simulate, args=([arguments.seed, index], queue), daemon=True).start()
    torch.set_num_threads(1)
    torch.manual_seed(arguments.seed)
    device, rng = choose_device(arguments.device), np.random.default_rng(arguments.seed)
    model = starter.Starter().to(device)
    if arguments.start:
        model.load_state_dict(safetensors.torch.load_file(arguments.start))
    learner = Learner(model.network, arguments.seed, Weights(), trunk=model)
    kernels = [weights.data for weights in model.parameters() if weights.ndim == 4]
    began, minutes, saved = time.monotonic(), 0.0, 0
    for steps, (chosen, descriptions, made) in enumerate(in_steps(queue, rng, device, arguments.lessons), 1):
        rate = arguments.rate * min(steps / WARM_UP_STEPS, 1) * (1 - minutes / arguments.minutes)
        learner.step(chosen, rate, descriptions)
        torch._foreach_mul_(kernels, 1 - rate * WEIGHT_DECAY)
        minutes = (time.monotonic() - began) / 60
        if minutes >= min(saved + 1, arguments.minutes):
            saved += 1
            halved = {name: weights.cpu().half().contiguous() for name, weights in model.state_dict().items()}
            if not all(weights.isfinite().all() for weights in halved.values()):
                raise SystemExit("Training broke down.")
            safetensors.torch.save_file(halved, arguments.output)
            print(f"{minutes:.1f} minutes, {steps} steps, {made} lessons", flush=True)
        if minutes >= arguments.minutes:
            break


if __name__ == "__main__":
    main()
