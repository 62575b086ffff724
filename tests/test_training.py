import copy
import signal
import subprocess
import sys
from threading import Event

import numpy as np
import optics
import pytest
import tifffile
import torch
from optics import CPU, EMCCD, XYZ

from napari_oriencode import api
from napari_oriencode.network import channels
from napari_oriencode.network.architecture import Architecture
from napari_oriencode.network.network import Network
from napari_oriencode.network.suppression import Thresholds
from napari_oriencode.optics import Optics
from napari_oriencode.pipeline import training
from napari_oriencode.progress import finish
from napari_oriencode.psf.aberrations import Aberrations, aberrations_of
from napari_oriencode.psf.pupil import pupil_images, zernike
from napari_oriencode.psf.spline import through_planes
from napari_oriencode.simulation.simulator import Simulator
from napari_oriencode.survey.correction import Windows, measure_aberrations
from napari_oriencode.training import starter
from napari_oriencode.training.learner import Learner, Weights
from napari_oriencode.training.lessons import Lesson
from napari_oriencode.training.losses import (
    anchor_loss,
    efficiency_and_upkeep,
    localization_loss,
    suppression_loss,
    without_padding,
)


def median_misses(table, truth):
    bright = truth[truth.photons > 2500]
    found, true = optics.matched(table, bright)
    assert len(found) > 0.85 * len(bright)
    return np.median(abs(found[XYZ].to_numpy() - true[XYZ].to_numpy()), 0)


def test_the_starter_is_small():
    assert starter.FILE.stat().st_size < 5e6


@pytest.mark.parametrize("way_up", [1, -1])
def test_the_starter_localizes_at_once_whichever_way_the_lens_is_turned(tmp_path, way_up):
    def spot(x, y, z, shape):
        return optics.spot(x, y, way_up * z, shape)

    light, truth = optics.blinking(haze=5, spot=spot)
    tifffile.imwrite(tmp_path / "a.tif", optics.expose(light))
    model = api.train(tmp_path / "a.tif", optics.gaussian_psf(spot), EMCCD, steps=1)
    assert (median_misses(api.localize(tmp_path / "a.tif", model, wif=False), truth) < [12, 12, 45]).all()


def test_steering_folds_into_a_plain_network():
    steered, plain, movies = starter.Starter(), Network(Architecture()), torch.randn(4, 3, 8, 8)
    torch.nn.init.normal_(steered.steering[-1].weight)
    for layer in steered.network.stem, steered.network.fusion:
        torch.nn.init.normal_(layer.bias)
    descriptions = torch.randn(2, steered.steering[0].in_features)
    plain.adopt(steered.weights(descriptions[1]))
    expected = steered.network.read(steered(movies, descriptions)[2:])
    torch.testing.assert_close(plain.read(plain(movies[2:])), expected, rtol=1e-4, atol=1e-4)


def lesson_for(model, density=1, side_px=32, movies=6):
    rng = np.random.default_rng(0)
    simulator = Simulator(Aberrations.blur_only(model.psf), EMCCD, model.depth, 5, rng, CPU)
    return Lesson.of(simulator.batch(model.ranges.at_least(density), movies, 12, side_px), EMCCD, model.scales)


@torch.no_grad()
def output_for(model, lessons):
    frames = lessons.seen(lessons.light, torch.Generator().manual_seed(0))
    return without_padding(model.network.read(model.network(frames)), lessons)


@pytest.fixture
def lesson(model):
    lessons = Lesson.stacked([lesson_for(model)])
    return output_for(model, lessons), lessons


def test_stacked_and_padded_lessons_lose_what_each_does_alone(model):
    def losses(raw, lessons):
        error, _ = efficiency_and_upkeep(raw, model.network.thresholds, lessons)
        return torch.stack([localization_loss(raw, lessons), anchor_loss(raw, lessons), error.mean()])

    lessons = [lesson_for(model, 1, 30, 2), lesson_for(model, 3, 32, 2)]
    raw = output_for(model, stack := Lesson.stacked(lessons))
    alone = [losses(part, Lesson.stacked([one])) for part, one in zip(raw.chunk(2), lessons, strict=True)]
    torch.testing.assert_close(losses(raw, stack), sum(alone) / 2, rtol=1e-3, atol=1e-3)


def test_a_lesson_with_no_targets_does_no_harm(model):
    network, lesson = copy.deepcopy(model.network), lesson_for(model, movies=1)
    learner = Learner(network, 0, Weights())
    for _ in range(4):
        learner.step([lesson._replace(targets=lesson.targets[:0])], 0.001)
    assert all(weights.isfinite().all() for weights in network.parameters())


def test_the_second_stage_moves_only_sigma_and_its_widths(lesson):
    raw, lessons = lesson
    (gradient,) = torch.autograd.grad(anchor_loss(raw.requires_grad_(), lessons), raw)
    moved = gradient.flatten(0, -2).abs().sum(0).nonzero().flatten().tolist()
    assert moved == [*range(channels.CHANNELS)[channels.SIGMA][:3], *range(channels.CHANNELS)[channels.WIDTH]]


def test_suppression_is_differentiable_and_has_learned_better_thresholds(model, lesson):
    raw, lessons = lesson
    fixed = Thresholds()
    loss = suppression_loss(raw.requires_grad_(), fixed, lessons)
    by_output, by_threshold = torch.autograd.grad(loss, [raw, fixed.last.bias])
    assert by_output[..., channels.PROBABILITY].abs().sum() > 0
    assert (by_threshold != 0).all()
    assert suppression_loss(raw, model.network.thresholds, lessons) < loss


def test_it_never_pays_to_report_nothing_however_poor_the_positions(model, lesson):
    raw, poor = lesson
    poor.targets[0, :, 3] += 300 / model.scales.z_nm * (-1) ** torch.arange(poor.targets.shape[1])
    thresholds, errors = Thresholds(), []
    for strictness in 0, 30:
        thresholds.last.bias.data[:3] += strictness
        errors.append(efficiency_and_upkeep(raw, thresholds, poor)[0])
    assert errors[0] < 0.8 * errors[1]


def test_thresholds_that_pass_nothing_come_back(lab, model):
    shut = copy.deepcopy(model)
    shut.network.thresholds.last.weight.data[:3], shut.network.thresholds.last.bias.data[:3] = 0, 12
    assert len(api.localize(lab.movie, shut, wif=False)) < 0.2 * len(lab.truth)
    recovered = api.train(lab.movie, start=shut, steps=120)
    assert (median_misses(api.localize(lab.movie, recovered, wif=False), lab.truth) < [15, 15, 50]).all()


def test_adversarial_training_changes_the_weights_and_spoils_nothing(lab):
    plain, other = (api.train(lab.movie, lab.psf, lab.camera, steps=12, adversarial=on) for on in (False, True))
    assert not torch.equal(plain.network.stem.weight, other.network.stem.weight)
    assert (median_misses(api.localize(lab.movie, other, wif=False), lab.truth) < [15, 15, 50]).all()


def test_single_frames_follow_a_molecule_that_moves(tmp_path, lab):
    model = api.train(lab.movie, lab.psf, lab.camera, steps=60, single_frames=True)
    x = 1500 + 40 * (-1) ** np.arange(40)
    tifffile.imwrite(
        tmp_path / "a.tif", optics.expose(np.stack([40 + 5000 * optics.spot(at, 1500, 0, (30, 30)) for at in x]))
    )
    table = api.localize(tmp_path / "a.tif", model, wif=False, check=False)
    assert len(table) == len(x)
    assert np.polyfit(x, table["x [nm]"], 1)[0] == pytest.approx(1, abs=0.1)


def test_a_stopped_model_is_usable_and_replaces_no_file(tmp_path, lab):
    (tmp_path / "a.model").write_text("earlier")
    stop = Event()
    job = training.train(lab.movie, lab.psf, lab.camera, minutes=60, stop=stop, output=tmp_path / "a.model")
    finish(job, lambda progress: progress.stage == "Training" and progress.done > 0 and stop.set())
    assert (tmp_path / "a.model").read_text() == "earlier"
    table = api.localize(lab.movie, tmp_path / "a-stopped.model", wif=False)
    assert (median_misses(table, lab.truth) < [15, 15, 50]).all()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send Ctrl-C to one process")
def test_ctrl_c_keeps_the_model_and_fails_the_command(tmp_path, lab):
    options = ["--psf", lab.psf, "--camera", lab.camera, "--minutes", "60", "-o", tmp_path / "a.model"]
    command = [sys.executable, "-m", "napari_oriencode", "train", lab.movie, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if line.startswith("Running on"))
        process.send_signal(signal.SIGINT)
        assert "Stopped early" in process.stdout.read()
    assert process.returncode == 1
    assert api.load_model(tmp_path / "a.model").z_range_nm == 500


def test_training_goes_on_from_a_model_on_another_movie(tmp_path, lab, model):
    light, truth = optics.blinking(photons=9000, background=90, seed=4)
    tifffile.imwrite(tmp_path / "a.tif", optics.expose(light))
    further = api.train(tmp_path / "a.tif", start=lab.model, steps=30)
    assert (further.steps, further.camera) == (model.steps + 30, model.camera)
    assert further.ranges.photons == pytest.approx(9000, rel=0.15)
    assert (median_misses(api.localize(tmp_path / "a.tif", further, wif=False), truth) < [12, 12, 35]).all()


def microscope(spherical_rad=0.0, coma_rad=0.0):
    wavefront = 0.6 * zernike(2, 2) + spherical_rad * zernike(4, 0) + coma_rad * zernike(3, 1)
    z_px, figures = torch.arange(-10.0, 10.1, 0.5), torch.tensor([0.19, 0.85, 0.4])
    return through_planes(
        pupil_images(torch.exp(1j * wavefront), *figures[:2], z_px, figures[2], 12), 100.0, -1000.0, 50.0
    )


@pytest.mark.parametrize(("spherical_rad", "coma_rad"), [(0, 0), (0.12, -0.08)])
def test_aberrations_are_measured_on_molecules(spherical_rad, coma_rad):
    noise, beads = torch.Generator().manual_seed(0), microscope()
    xyz = beads.centred(torch.linspace(-500, 500, 1000), 6) + 30 * torch.randn(1000, 3, generator=noise)
    light = 5000 * microscope(spherical_rad, coma_rad).spots(xyz, (13, 13)) + 50
    windows = Windows(EMCCD.expose(light, noise) - 50, EMCCD.variance(light), xyz, torch.full((1000,), 5000.0))
    amounts = finish(measure_aberrations([windows], finish(aberrations_of(beads, Optics()))))
    assert amounts.tolist() == pytest.approx([0, spherical_rad / 0.12, coma_rad / 0.08, 0], abs=0.2)
