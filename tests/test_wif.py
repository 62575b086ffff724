import numpy as np
import optics
import pandas as pd
import pytest
import tifffile
import torch
from optics import CPU, XYZ, spot
from scipy.optimize import minimize

from napari_oriencode import api
from napari_oriencode.camera import Camera
from napari_oriencode.progress import finish
from napari_oriencode.psf.fit import fit_spots
from napari_oriencode.psf.render import Spots
from napari_oriencode.survey.clips import read_excerpts
from napari_oriencode.survey.shapes import measure_sigma_nm
from napari_oriencode.wif.confidence_map import confidence_map
from napari_oriencode.wif.scorer import Scorer

CAMERA = Camera(pixel_size_nm=100, baseline_adu=0, electrons_per_adu=20, em_gain=100)
SHAPE, TRIALS = (21, 21), 300
X, Y, Z = XYZ


@pytest.fixture(scope="module")
def scorer(psf):
    return Scorer(psf, CAMERA, (-600, 600), CPU)


class Trials:
    """One emitter in the middle of each frame: 1000 to 5000 photons on a background of 50 to 100."""

    def __init__(self, count=TRIALS):
        self.rng = rng = np.random.default_rng(0)
        self.xyz = rng.uniform([1000, 1000, -500], [1100, 1100, 500], (count, 3))
        self.photons, self.background = rng.uniform(1000, 5000, count), rng.uniform(50, 100, count)

    def aside(self, nm):
        angle = self.rng.uniform(0, 2 * np.pi, len(self.xyz))
        return np.column_stack([nm * np.cos(angle), nm * np.sin(angle), 0 * angle])

    def defocused(self):
        return self.rng.choice([-1, 1], len(self.xyz)) * self.rng.uniform(800, 1500, len(self.xyz))

    def expose(self, *emitters, spot=spot):
        light = np.zeros((len(self.xyz), *SHAPE)) + self.background[:, None, None]
        for xyz in emitters:
            light += self.photons[:, None, None] * np.stack([spot(*at, SHAPE) for at in xyz])
        return optics.expose(light, CAMERA)

    def fitted(self, counts, psf):
        """As a single-emitter fitter would report them, with z limited to ±600 nm."""
        limited = optics.through_planes(
            psf.spots(psf.centred(torch.arange(-650.0, 651, 50), 15), (31, 31)), 100, -650, 50
        )
        fit = fit_spots(limited, CAMERA, CAMERA.to_photons(counts[:, 3:18, 3:18], CPU))
        return fit.xyz.numpy() + np.array([300, 300, 0]), fit.photons.numpy()

    def score(self, scorer, counts, xyz, photons):
        spots = Spots(torch.arange(len(xyz)), torch.tensor(xyz).float(), torch.tensor(photons).float())
        background = torch.tensor(self.background)[:, None, None].expand(-1, *SHAPE)
        return finish(scorer.score(counts, spots, 2**18, background))


def scaled(factor):
    def wider(x, y, z, shape):
        rows, columns = (np.arange(n + 1) * 100 for n in shape)
        sigma_x, sigma_y = np.multiply(optics.widths(z), factor)
        return np.outer(np.diff(optics.ndtr((rows - y) / sigma_y)), np.diff(optics.ndtr((columns - x) / sigma_x)))

    return wider


# The medians that an independent prototype gave, and how near ours must come; further where scores spread widely.
@pytest.mark.parametrize(
    ("aside_nm", "above_nm", "median", "within"),
    [
        (30, 0, 0.96, 0.1),
        (60, 0, 0.9, 0.1),
        (100, 0, -0.53, 0.3),
        (0, 100, 0.88, 0.1),
        (0, 200, 0.14, 0.5),
        (0, 400, -0.91, 0.15),
    ],
)
def test_a_misplaced_localization(scorer, aside_nm, above_nm, median, within):
    trials = Trials()
    claimed = trials.xyz + trials.aside(aside_nm)
    sign = trials.rng.choice([-1, 1], TRIALS)
    claimed[:, 2] += above_nm * np.where(abs(claimed[:, 2] + sign * above_nm) > 600, -sign, sign)
    scores = trials.score(scorer, trials.expose(trials.xyz), claimed, trials.photons)
    assert scores.wif.median() == pytest.approx(median, abs=within)


@pytest.mark.parametrize(
    ("case", "median", "within"),
    [
        (lambda t: t.expose(t.xyz), 0.97, 0.03),
        (lambda t: t.expose(t.xyz + (half := t.aside(50)), t.xyz - half), 0.97, 0.1),
        (lambda t: t.expose(t.xyz + (half := t.aside(75)), t.xyz - half), 0.93, 0.1),
        (lambda t: t.expose(t.xyz + (half := t.aside(100)), t.xyz - half), 0.69, 0.3),
        (lambda t: t.expose(t.xyz + (half := t.aside(150)), t.xyz - half), 0.12, 0.5),
        (lambda t: t.expose(np.column_stack([t.xyz[:, :2], t.defocused()])), -0.99, 0.1),
        (lambda t: t.expose(t.xyz, np.column_stack([(t.xyz + t.aside(450))[:, :2], t.defocused()])), 0.69, 0.3),
        (lambda t: t.expose(t.xyz, spot=scaled(0.8)), 0.97, 0.1),
        (lambda t: t.expose(t.xyz, spot=scaled(1.1)), 0.95, 0.1),
        (lambda t: t.expose(t.xyz, spot=scaled(1.2)), 0.90, 0.1),
        (lambda t: t.expose(t.xyz, spot=scaled(1.4)), 0.67, 0.4),
    ],
    ids=[
        "correct",
        "pair 100",
        "pair 150",
        "pair 200",
        "pair 300",
        "haze",
        "by haze",
        "0.8 x",
        "1.1 x",
        "1.2 x",
        "1.4 x",
    ],
)
def test_a_single_emitter_fit(scorer, psf, case, median, within):
    trials = Trials()
    counts = case(trials)
    assert trials.score(scorer, counts, *trials.fitted(counts, psf)).wif.median() == pytest.approx(median, abs=within)


def test_light_that_is_not_there_has_no_flux_and_no_likelihood(scorer, psf):
    trials = Trials()
    counts, real = trials.expose(), trials.score(scorer, trials.expose(trials.xyz), trials.xyz, trials.photons)
    claimed = trials.score(scorer, counts, trials.xyz, np.full(TRIALS, 1000))
    noise_peak = trials.score(scorer, counts, *trials.fitted(counts, psf))
    assert (claimed.wif.median(), noise_peak.wif.median()) == pytest.approx((0, 0), abs=0.1)
    assert claimed.log_likelihood_ratio.max() < 3
    assert noise_peak.log_likelihood_ratio.quantile(0.95) < 6 < real.log_likelihood_ratio.min()


def test_the_likelihood_ratio_allows_for_read_noise(psf):
    """Dim spots under 8 e- of read noise, where the ratio is half the squared signal over the variance."""
    camera = Camera(pixel_size_nm=100, baseline_adu=500, electrons_per_adu=0.5, read_noise_e=8)
    trials = Trials()
    trials.background[:] = 5
    photons = np.full(TRIALS, 250.0)
    light = 250 * np.stack([spot(*at, SHAPE) for at in trials.xyz])
    scorer = Scorer(psf, camera, (-600, 600), CPU)
    real = trials.score(scorer, optics.expose(5 + light, camera), trials.xyz, photons)
    window = light[:, 3:18, 3:18]
    expected = ((window - window.mean((1, 2), keepdims=True)) ** 2 / (8**2 + 5 + window / 2)).sum((1, 2)) / 2
    assert real.log_likelihood_ratio.mean() == pytest.approx(expected.mean(), rel=0.12)
    # Without the spot, no ratio of likelihoods exceeds k in more than one case in k.
    absent = trials.score(scorer, optics.expose(5 + 0 * light, camera), trials.xyz, photons / 4)
    assert (absent.log_likelihood_ratio > np.log(20)).float().mean() < 1 / 20


def literal_wif(image, x, y, z):
    """The paper's Eq. (14) as it stands, with the Poisson likelihood and explicit cones, by a general solver."""
    radii, angle = 0.6 * np.hypot(optics.widths(z), 100 / 12**0.5), np.arange(8) * np.pi / 4
    outward = np.column_stack([np.cos(angle), np.sin(angle)])

    def q(at):
        return spot(*at, z, SHAPE)[3:18, 3:18].ravel()

    nodes, seen = np.array([x, y]) + outward * radii, image[3:18, 3:18].ravel()
    slopes = [[(q(at + h) - q(at - h)) / 2 * r for at in nodes] for h, r in zip(np.eye(2), radii, strict=True)]
    columns = np.vstack([1000 * np.array([*map(q, nodes), *slopes[0], *slopes[1]]), np.full(len(seen), 10)])
    photons, background = np.linalg.lstsq(np.column_stack([q((x, y)), np.ones_like(seen)]), seen)[0]
    penalty = 1000 * np.sqrt(2 * (q((x, y)) ** 2 / (photons * q((x, y)) + background)).sum())

    def objective(u):
        model, size = (u @ columns).clip(min=1e-3), np.sqrt((u[:24].reshape(3, 8) ** 2).sum(0) + 1e-8)
        gradient = columns @ (1 - seen / model) + penalty * np.append(u[:24] / np.tile(size, 3), 0)
        return ((model - seen - seen * np.log(model / seen)).sum() + penalty * size.sum()) / 100, gradient / 100

    cones = {"type": "ineq", "fun": lambda u: u[:8] / 2 - np.sqrt(u[8:16] ** 2 + u[16:24] ** 2 + 1e-10) + 1e-5}
    start = np.concatenate([np.full(8, photons / 8000), np.zeros(16), [background / 10]])
    u = minimize(
        objective, start, jac=True, method="SLSQP", constraints=cones, options={"maxiter": 500, "ftol": 1e-9}
    ).x
    moves = u[8:24].reshape(2, 8).T
    return -(moves * outward).sum() / np.linalg.norm(moves, axis=1).sum()


def test_isolated_emitters_agree_with_a_literal_solution(scorer):
    trials = Trials(30)
    counts, claimed = trials.expose(trials.xyz), trials.xyz + trials.aside(np.tile([0, 40, 130], 10))
    ours = trials.score(scorer, counts, claimed, trials.photons).wif.numpy()
    images = counts / CAMERA.adu_per_photon
    literal = np.array([literal_wif(image, *at) for image, at in zip(images, claimed, strict=True)])
    print(f"median difference {np.median(abs(ours - literal)):.3f}, correlation {np.corrcoef(ours, literal)[0, 1]:.3f}")
    assert np.median(abs(ours - literal)) < 0.02
    assert np.corrcoef(ours, literal)[0, 1] > 0.97


@pytest.fixture(scope="module")
def theirs(lab):
    """Another program's table of the lab's movie."""
    table = lab.truth[lab.truth.photons > 1000].rename(columns={"photons": "intensity [photon]"})
    table[XYZ] += np.random.default_rng(0).normal(0, 10, (len(table), 3))
    return table.sample(frac=1, random_state=0).assign(chi2=lambda rows: np.arange(len(rows)) / 7)


def test_a_table_keeps_its_rows_order_and_columns_and_bad_rows_score_low(tmp_path, lab, theirs):
    table = theirs.assign(**{X: theirs[X] + 160 * (np.arange(len(theirs)) % 5 == 0)})
    table.to_csv(tmp_path / "a.csv", index=False)
    api.wif(lab.movie, tmp_path / "a.csv", lab.psf, lab.camera, output=tmp_path / "b.csv")
    scored = pd.read_csv(tmp_path / "b.csv")
    np.testing.assert_allclose(scored[list(table)], table, rtol=0, atol=1e-8)
    assert scored["wif"][::5].median() < 0
    assert scored["wif"][1::5].median() > 0.8


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.assign(**{X: t[X] - 50, Y: t[Y] - 50, Z: t[Z] + 150}),
        lambda t: t.assign(**{Z: 0.7 * t[Z]}),
        lambda t: t.assign(**{"intensity [photon]": 13 * t["intensity [photon]"]}),
        lambda t: t.drop(columns="intensity [photon]"),
    ],
    ids=["origin and focus", "z corrected", "counts", "no photons"],
)
def test_a_programs_conventions_do_not_cost_it_confidence(lab, theirs, change):
    clean, changed = (api.wif(lab.movie, table, lab.psf, lab.camera)["wif"] for table in (theirs, change(theirs)))
    assert (clean - changed).abs().median() < 0.03


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda t: t.assign(**{X: t[X] / 1000, Y: t[Y] / 1000}), "units are µm"),
        (lambda t: t.assign(**{X: t[X] / 100, Y: t[Y] / 100}), "units are pixels"),
        (lambda t: t.assign(**{X: t[X] * 1.6, Y: t[Y] * 1.6}), "pixels of about 1(5[6-9]|6[0-4]) nm"),
        (lambda t: t.assign(**{X: t[X] * 1.03, Y: t[Y] * 1.03}), "pixels of about 10[2-4] nm"),
        (lambda t: t.assign(**{X: t[Y], Y: t[X]}), "swapped"),
        (lambda t: t.assign(**{Y: 4500 - t[Y]}), "y is mirrored"),
        (lambda t: t.assign(**{X: t[X] + 300}), "origin is off by (29|30). nm in x"),
        (lambda t: t.assign(**{Z: -t[Z]}), "opposite sign"),
        (lambda t: t.assign(**{Z: t[Z] / 1000}), "unit of its z"),
        (lambda t: t.assign(frame=t.frame + 1), "off by one"),
        (lambda t: t.assign(frame=t.frame + 1).query("frame <= 120"), "one too high"),
        (lambda t: t.assign(frame=t.frame - 1).query("frame >= 1"), "one too low"),
        (lambda t: t.assign(**{X: t[X] - 0.6 * t.frame}), "drift-corrected"),
        (lambda t: t.assign(**{Y: t[Y] + 5 * t.frame}), "drift-corrected"),
        (lambda t: t.assign(**{X: t[X] + 30 * t.frame}), "drift-corrected"),
        (lambda t: optics.blinking(seed=5)[1], "no spots at its positions"),
        (lambda t: t.drop(columns=Z), "has no z"),
    ],
)
def test_a_table_that_does_not_belong_is_refused_with_the_cause(tmp_path, lab, theirs, spoil, cause):
    with pytest.raises(api.InputError, match=cause):
        api.wif(lab.movie, spoil(theirs), lab.psf, lab.camera, output=tmp_path / "a.csv")
    assert not list(tmp_path.iterdir())


def test_every_second_frame_is_scored_as_a_movie_of_its_own(tmp_path, lab, theirs):
    own = tifffile.imread(lab.movie)
    tifffile.imwrite(tmp_path / "a.tif", np.stack([own[::-1], own], 1).reshape(-1, *own.shape[1:]))
    table, second = theirs.assign(frame=2 * theirs.frame), api.Selection(frames="2-:2")
    scored = api.wif(tmp_path / "a.tif", table, lab.psf, lab.camera, selection=second)
    np.testing.assert_allclose(scored["wif"], api.wif(lab.movie, theirs, lab.psf, lab.camera)["wif"], atol=1e-4)
    with pytest.raises(api.InputError, match="rows lie between the frames chosen, 2 to 240 in steps of 2"):
        api.wif(tmp_path / "a.tif", theirs.query("frame > 1"), lab.psf, lab.camera, selection=second)


def test_a_table_is_read_in_the_unit_given(tmp_path, lab, theirs):
    (theirs[XYZ] / 1000).set_axis(list("xyz"), axis=1).assign(frame=theirs.frame).to_csv(
        tmp_path / "a.csv", index=False
    )
    assert api.wif(lab.movie, tmp_path / "a.csv", lab.psf, lab.camera, unit="um")["wif"].median() > 0.8


def test_our_own_z_factor_is_undone_by_the_tables_record(lab, theirs):
    oil = api.Optics(immersion_index="oil")
    corrected = theirs.assign(**{Z: theirs[Z] * oil.z_factor})
    corrected.attrs["camera"] = {"optics": oil.model_dump()}
    plain, scored = (api.wif(lab.movie, table, lab.psf, lab.camera, check=False) for table in (theirs, corrected))
    np.testing.assert_allclose(scored["wif"], plain["wif"], atol=0.01)


def test_crowding_is_not_taken_for_a_convention(tmp_path, lab):
    light, truth = optics.blinking(40, lit=55, haze=20)
    tifffile.imwrite(tmp_path / "a.tif", optics.expose(light))
    table = truth.rename(columns={"photons": "intensity [photon]"})
    found = api.wif(tmp_path / "a.tif", table, lab.psf, lab.camera).attrs["wif"]
    assert (found["photon_scale"], found["z_scale"]) == (1, 1)


@pytest.mark.parametrize("rows", [0, 1, 5])
def test_a_very_short_table_is_scored(lab, theirs, rows):
    assert api.wif(lab.movie, theirs[:rows], lab.psf, lab.camera)["wif"].between(-1, 1).sum() == rows


def flat(sigma_nm):
    return lambda x, y, z, shape: scaled(sigma_nm / optics.widths(0)[0])(x, y, 0, shape)


@pytest.mark.parametrize(("sigma_nm", "lit"), [(95, 4), (130, 30), (190, 4)])
def test_the_width_is_measured_from_the_movie(sigma_nm, lit):
    movie = optics.expose(optics.blinking(lit=lit, haze=4, spot=flat(sigma_nm))[0])
    excerpts = finish(read_excerpts(movie, optics.EMCCD))
    assert finish(measure_sigma_nm(excerpts, optics.EMCCD)) == pytest.approx(sigma_nm, rel=0.04)


def test_2d_needs_no_beads(tmp_path):
    light, truth = optics.blinking(spot=flat(120))
    tifffile.imwrite(movie := tmp_path / "movie.tif", optics.expose(light))
    api.run(movie, None, optics.EMCCD, tmp_path / "a.csv", steps=100)
    table, bright = pd.read_csv(tmp_path / "a.csv"), truth[truth.photons > 2000].assign(**{Z: 0})
    assert Z not in table
    assert len(optics.matched(table.assign(**{Z: 0}), bright)[0]) > 0.85 * len(bright)
    assert table["wif"].median() > 0.8
    assert api.wif(movie, bright.drop(columns=Z), camera=optics.EMCCD)["wif"].median() > 0.9


def test_the_confidence_map_is_the_mean_in_each_20_nm_pixel():
    image, pixel_nm, corner_nm = confidence_map(pd.DataFrame({X: [101, 119, 145], Y: [61, 79, 85], "wif": [1, 0, -1]}))
    np.testing.assert_array_equal(image, [[0.5, np.nan, np.nan], [np.nan, np.nan, -1]])
    assert (pixel_nm, corner_nm) == (20, (60, 100))
