"""The same code on other devices: for real where there is a GPU, and on fake tensors everywhere."""

import numpy as np
import optics
import pytest
import tifffile
import torch
from optics import EMCCD, XYZ
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from napari_oriencode import api, device
from napari_oriencode.localization.bursts import pooled
from napari_oriencode.network.detection import detect
from napari_oriencode.network.network import Network
from napari_oriencode.psf.aberrations import Aberrations
from napari_oriencode.psf.fit import fit_spots
from napari_oriencode.psf.render import Spots
from napari_oriencode.simulation.simulator import Simulator
from napari_oriencode.training.adversary import Adversary
from napari_oriencode.training.learner import Learner, Weights
from napari_oriencode.training.lessons import Lesson
from napari_oriencode.wif.scorer import Scorer

META = torch.device("meta")


def strict_tensors():
    """Unlike plain meta tensors, fake ones refuse every operation that mixes two devices."""
    return FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv())


def test_fake_tensors_do_catch_a_mix_up():
    with strict_tensors(), pytest.raises(RuntimeError, match="device"):
        torch.ones(2, 2, device=META) @ torch.ones(2, 2)


def simulator_on(on, model):
    return Simulator(Aberrations.blur_only(model.psf), EMCCD, model.depth, 5, np.random.default_rng(0), on)


def test_simulation_and_training_stay_on_their_device(model):
    simulator, network = simulator_on(META, model), Network(model.network.architecture).to(META)
    learner = Learner(network, 0, Weights())
    learner.adversary = Adversary(network)
    with strict_tensors():
        batch = simulator.batch(model.ranges, 2, 4, 18)
        for _ in range(4):
            learner.step([Lesson.of(batch, EMCCD, model.scales)] * 2, 0.001)
    assert {field.device for field in batch} == {META}


def test_simulation_and_training_never_wait_for_their_device(model):
    """A meta tensor has no values, so asking for one, or for a size that depends on one, fails."""
    learner, simulator = Learner(Network(model.network.architecture).to(META), 0, Weights()), simulator_on(META, model)
    for _ in range(4):
        learner.step([lesson := Lesson.of(simulator.batch(model.ranges, 2, 4, 18), EMCCD, model.scales)], 0.001)
    with pytest.raises(RuntimeError, match="meta"):
        lesson.light.sum().item()


def test_localization_and_fitting_stay_on_their_device(model):
    network, psf = Network(model.network.architecture).to(META), model.psf.to(META)
    with strict_tensors(), torch.no_grad():
        photons = EMCCD.to_photons(np.zeros((3, 15, 15), np.uint16), META)
        raw = network.read(network(model.scales.scale_light(photons)[None]))
        found = pooled(detect(raw, network.thresholds, model.scales, (15, 15)), (3, 15, 15))
        fit = fit_spots(psf, EMCCD, photons)
    assert {field.device for field in (*found, *fit)} == {META}


def test_wif_stays_on_its_device(model):
    scorer = Scorer(model.psf, EMCCD, (-100, 100), META)
    with strict_tensors():
        frames, xyz = torch.zeros(2, 20, 20, device=META), torch.zeros(3, 3, device=META)
        spots = Spots(torch.zeros(3, dtype=torch.long, device=META), xyz, torch.ones(3, device=META))
        *_, scores = scorer.score_frames(frames, spots, torch.arange(3, device=META), None, 500)
    assert (scores.device, scores.shape) == (META, (2, 3))


@pytest.mark.cuda
def test_cuda_simulates_what_the_cpu_does(model):
    cpu, cuda = (simulator_on(torch.device(name), model).batch(model.ranges, 2, 16, 32) for name in ("cpu", "cuda"))
    for expected, actual in zip(cpu, cuda, strict=True):
        torch.testing.assert_close(actual.cpu(), expected, rtol=0.01, atol=0.05)
    frames = EMCCD.expose(cuda.light, device.noise_generator(cuda.light.device, 0)).cpu()
    difference = (frames - cpu.light) / EMCCD.variance(cpu.light).sqrt()
    assert difference.std() == pytest.approx(1, abs=0.08)


@pytest.mark.cuda
def test_cuda_calibrates_as_the_cpu_does(lab):
    cpu, cuda = (api.calibrate(lab.beads, lab.camera, z_step_nm=25, device=name).psf for name in ("cpu", "cuda"))
    at = cpu.centred(torch.linspace(-500, 500, 5), 8)
    torch.testing.assert_close(cuda.spots(at, (17, 17)), cpu.spots(at, (17, 17)), rtol=0, atol=1e-3)


@pytest.mark.cuda
def test_cuda_localizes_as_the_cpu_does(lab, model):
    cpu, cuda = (api.localize(lab.movie, model, device=name) for name in ("cpu", "cuda"))
    ours, theirs = optics.matched(cuda, cpu)
    assert len(ours) > 0.97 * max(len(cpu), len(cuda))
    assert np.median(abs(ours[XYZ].to_numpy() - theirs[XYZ].to_numpy())) < 2


@pytest.mark.cuda
def test_cuda_scores_as_the_cpu_does(lab):
    cpu, cuda = (api.wif(lab.movie, lab.truth, lab.psf, lab.camera, device=name)["wif"] for name in ("cpu", "cuda"))
    assert (cpu - cuda).abs().quantile(0.95) < 0.02


@pytest.mark.cuda
def test_cuda_trains_as_well_as_the_cpu(lab):
    models = (api.train(lab.movie, lab.psf, lab.camera, steps=250, device=name) for name in ("cpu", "cuda"))
    cpu, cuda = (len(optics.matched(api.localize(lab.movie, model), lab.truth)[0]) for model in models)
    assert cuda == pytest.approx(cpu, rel=0.1)


@pytest.mark.cuda
def test_a_gpu_with_little_memory_gives_the_same_table(tmp_path, lab, model):
    tifffile.imwrite(tmp_path / "a.tif", np.tile(tifffile.imread(lab.movie), (2, 6, 5)))
    roomy = api.localize(tmp_path / "a.tif", model, device="cuda:0", check=False)
    failures = torch.cuda.memory_stats()["num_ooms"]
    torch.cuda.set_per_process_memory_fraction(1e9 / torch.cuda.mem_get_info()[1])
    try:
        cramped = api.localize(tmp_path / "a.tif", model, device="cuda:0", check=False)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > failures
    assert len(cramped) == pytest.approx(len(roomy), rel=0.005)
    assert cramped["wif"].mean() == pytest.approx(roomy["wif"].mean(), abs=0.005)
