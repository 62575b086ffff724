import pytest
import torch
from torch.nn import functional as F

from napari_oriencode.network import channels
from napari_oriencode.network.architecture import Architecture
from napari_oriencode.network.detection import detect
from napari_oriencode.network.elastica import DirectionalConv, ElasticaGate
from napari_oriencode.network.network import Network
from napari_oriencode.network.suppression import Thresholds
from napari_oriencode.network.timeline import Timeline
from napari_oriencode.training.optimizer import orthogonalised

SCALES = channels.Scales(pixel_size_nm=100, z_nm=250, photons=4000, background=50, contrast=3)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("along_y", [False, True])
def test_a_directional_kernel_ignores_flat_regions_whatever_it_learns(along_y):
    layer = DirectionalConv(3, along_y)
    torch.nn.init.normal_(layer.taps)
    assert layer(torch.full((1, 3, 6, 6), 5.0))[..., 1:-1, 1:-1].abs().max() < 1e-5
    kernels = layer.kernels().mT if along_y else layer.kernels()
    assert (kernels[:, [0, 2], 1] == 0).all()


def test_the_curvature_of_a_cones_level_lines_is_one_over_their_radius():
    at = torch.arange(-20.0, 21)
    curvature, size = ElasticaGate(1, 1).terms(5 * torch.hypot(at, at[:, None])[None, None])
    # The kernels start as Sobel's, which span two pixels.
    assert curvature[0, 0, 20, 30].item() / 2 == pytest.approx(1 / 10, rel=0.03)
    assert size[0, 0, 20, 30].item() / 2 == pytest.approx(5, rel=0.03)


def test_an_output_depends_on_its_context_and_reach_and_no_further():
    architecture = Architecture()
    network, movie = Network(architecture).double(), torch.randn(1, 13, 65, 67).double().requires_grad_()
    network.head.float()
    raw = network.read(network(movie))
    assert raw.shape[-1] == 13
    for pixel in range(32, 36):
        output = channels.as_image(raw.sum(-1), (65, 67))[6, pixel, pixel]
        frame, row, column = torch.autograd.grad(output, movie, retain_graph=True)[0][0].nonzero().T
        assert set(frame.tolist()) == set(range(6 - architecture.context, 7 + architecture.context))
        assert (torch.cat([row, column]) - pixel).abs().max() <= architecture.reach_px


@pytest.mark.parametrize("passes", [[11, 1, 2, 6], 1, 3, 5], ids=str)
@pytest.mark.parametrize("context", [True, False])
def test_a_movie_in_passes_gives_what_it_gives_whole(context, passes):
    network, movie = Network(Architecture().with_context(context)), torch.randn(1, 23, 8, 12)
    whole, timeline, margin = network(movie), Timeline(opening=False, closing=False), network.architecture.context
    parts = [network(part, timeline) for part in movie[:, :20].split(passes, 1)]
    timeline.closing = True
    torch.testing.assert_close(torch.cat([*parts, network(movie[:, 20:], timeline)], 1), whole[:, margin:])


def test_without_context_a_network_sees_each_frame_as_a_movie_of_its_own():
    network, single, movie = (
        Network(Architecture()),
        Network(Architecture().with_context(False)),
        torch.randn(1, 3, 8, 8),
    )
    single.adopt(network.state_dict())
    torch.testing.assert_close(single(movie)[0], network(movie.transpose(0, 1))[:, 0])


def output_with(*guesses):
    """Raw output for an 8 x 8 frame, from rows of (row, column, p, x and y in pixels)."""
    image = F.pad(torch.full((8, 8, 1), -20.0), (0, 12))
    for row, column, p, x, y in guesses:
        image[row, column, :3] = torch.tensor([torch.tensor(p).logit() + 5, x - column - 0.5, y - row - 0.5])
        image[row, column, channels.SIGMA] = -0.7
    return image.view(1, 4, 2, 4, 2, 13).transpose(2, 3)


def test_probability_split_over_pixels_is_one_emitter():
    found = detect(
        output_with((3, 3, 0.45, 4.0, 3.2), (3, 4, 0.45, 4.0, 3.2), (2, 4, 0.05, 4.0, 3.2)),
        Thresholds(),
        SCALES,
        (8, 8),
    )
    assert found.xyz.tolist() == [pytest.approx([400, 320, 0])]
    assert found.probability.item() == pytest.approx(0.95, abs=1e-3)
    assert found.photons.item() == pytest.approx(4000)
    assert found.background.item() == pytest.approx(50)


def test_neighbouring_pixels_that_disagree_are_two_emitters():
    found = detect(
        output_with((3, 3, 0.9, 3.1, 3.5), (3, 4, 0.8, 4.9, 3.5), (6, 1, 0.3, 1.5, 6.5)), Thresholds(), SCALES, (8, 8)
    )
    assert found.xyz[:, 0].tolist() == pytest.approx([310, 490])


@pytest.mark.parametrize("shape", [(2, 16, 50), (2, 50, 16)])
def test_muons_updates_are_nearly_orthogonal(shape):
    singular = torch.linalg.svdvals(orthogonalised(torch.randn(shape) * torch.logspace(0, 1, shape[-1])))
    assert 0.6 < singular.min() < singular.max() < 1.25
