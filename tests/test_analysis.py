import html.parser

import numpy as np
import optics
import pandas as pd
import pytest
import tifffile
from optics import XYZ, localized
from PIL import Image

from napari_oriencode import api
from napari_oriencode.analysis import checks, plots
from napari_oriencode.analysis.rendering import section
from napari_oriencode.cli import main
from napari_oriencode.pipeline import analysing
from napari_oriencode.progress import finish

RAW = ["x_raw [nm]", "y_raw [nm]", "z_raw [nm]"]


def wander(t):
    return t * [150, -90, 80] + np.sin(7 * t) * [30, 20, -15]


def trace_error(drift, path, frames, at=None):
    trace = drift.trace if at is None else drift.trace[drift.trace["frame"].isin(at)]
    axes = [axis for axis in XYZ if axis in trace]
    return (trace[axes].to_numpy() - path(trace[["frame"]].to_numpy() / frames)[:, : len(axes)]).std(0)


@pytest.mark.parametrize("size", [1, 8])
def test_drift_is_measured_on_the_structure(size):
    table = localized(3000, drift=lambda t: size * wander(t) * [1, 1, 1 / size**0.5])
    corrected, drift = api.correct_drift(table)
    assert (trace_error(drift, lambda t: size * wander(t) * [1, 1, 1 / size**0.5], 3000) < [4, 4, 8]).all()
    assert (corrected["x [nm]"] - corrected["true x"]).std() < 9.5
    np.testing.assert_array_equal(corrected[RAW], table[XYZ])


def test_drift_across_empty_frames_in_2d_and_in_any_order():
    table = localized(3000, drift=wander).drop(columns="z [nm]").query("not 1200 < frame <= 1700")
    _, drift = api.correct_drift(table.sample(frac=1, random_state=0))
    assert (trace_error(drift, wander, 3000, table["frame"]) < 4).all()
    assert len(drift.trace) == np.ptp(table["frame"]) + 1


def test_a_second_correction_keeps_the_first_raw_positions():
    table = localized(1500, drift=wander)
    np.testing.assert_array_equal(api.correct_drift(api.correct_drift(table)[0])[0][RAW], table[XYZ])


def test_drift_is_refused_with_the_cause():
    scattered = localized(3000).drop_duplicates("burst")
    scattered[XYZ[:2]] = np.random.default_rng(0).uniform(0, 8000, (len(scattered), 2))
    for table, cause in (localized(200), "too few"), (scattered, "too little structure"), (scattered[:0], "no rows"):
        with pytest.raises(api.InputError, match=cause):
            api.correct_drift(table)
    with pytest.raises(api.InputError, match="no fiducial"):
        api.correct_drift(localized(200), fiducials=True)


def test_drift_from_fiducials_that_are_then_removed():
    table = optics.with_fiducial(localized(400, drift=wander), [9000, 500, 0], wander)
    table = optics.with_fiducial(table, [-900, 4000, -200], wander, seed=1)
    table = table[~((table["burst"] < 0) & (table["x [nm]"] < 0) & table["frame"].between(100, 160))]
    corrected, drift = api.correct_drift(table, fiducials=True, remove_fiducials=True)
    assert (trace_error(drift, wander, 400) < 2).all()
    assert corrected.index.tolist() == table.index[table["burst"] >= 0].tolist()
    assert "2 fiducials" in str(drift)


@pytest.mark.parametrize("shared", [0, 0.9])
def test_merged_bursts_have_an_honest_uncertainty(shared):
    table = localized(2000, 4, shared=shared)
    merged = api.merge(table, gap_frames=0)
    assert len(merged) == pytest.approx(table["burst"].nunique(), rel=0.02)
    assert (merged["intensity [photon]"].sum(), merged["detections"].sum()) == (1000 * len(table), len(table))
    long = merged[merged["detections"] == 3]
    assert ((long["x [nm]"] - long["true x"]) / long["uncertainty_xy [nm]"]).std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("gap", "frames"), [(0, [1, 4]), (1, [1])])
def test_a_burst_goes_on_across_the_gap(gap, frames):
    table = pd.DataFrame({"frame": [1, 2, 4], "x [nm]": [100.0, 110, 90], "y [nm]": 50.0, "note": ["a", "b", "c"]})
    merged = api.merge(table, gap_frames=gap)
    assert (merged["frame"].tolist(), merged["note"][0]) == (frames, "a")
    assert api.merge(table[:0]).empty


@pytest.mark.parametrize("stated", [8, 5, 14])
def test_nena_measures_the_true_precision_though_consecutive_errors_are_alike(stated):
    table = localized(2000, molecules=1500, shared=0.95).assign(**{"uncertainty_xy [nm]": float(stated)})
    assert api.quality(table).precision.lateral_nm == pytest.approx(8, rel=0.2)


def test_nena_is_refused_for_molecules_that_blink_once():
    assert "Too few molecules blink again" in api.quality(localized(2000, shared=0.95)).precision


def test_frc_is_not_flattered_by_bursts_and_worsens_with_error():
    once = localized(4000, shared=1).drop_duplicates("burst")
    thrice = pd.concat([once.assign(frame=once["frame"] + later) for later in range(3)])
    blurred = localized(4000, shared=1, sigma=(30, 30, 60))
    sharp, repeated, blunt = (api.quality(table).resolution.resolution_nm for table in (once, thrice, blurred))
    assert repeated == pytest.approx(sharp, rel=0.1)
    assert 40 < sharp < 0.8 * blunt
    assert "100 frames or more" in api.quality(localized(40)).resolution


def test_comparison_counts_and_measures_as_the_supplement_does():
    truth = pd.DataFrame(
        {"frame": [1, 1, 1, 1, 2, 3], "x [nm]": [0, 1e3, 2e3, 3e3, 0, 0], "y [nm]": 0.0, "z [nm]": 0.0}
    )
    misses = np.array([[30, 0, 0], [-30, 0, 0], [0, 0, 40], [0, 0, -40], [0, 260, 0], [0, 0, 510]])
    table = truth.copy()
    table[XYZ] += misses + np.array([5, 0, 20])
    found = api.compare(table, truth)
    assert found[:4] == (4, 2, 2, 0.5)
    assert (found.rmse_lateral_nm, found.rmse_axial_nm, found.rmse_nm) == pytest.approx((450**0.5, 800**0.5, 1250**0.5))
    assert found.shift_nm == [5, 0, 20]
    assert api.compare(table[:0], truth).jaccard == api.compare(table, truth[:0]).jaccard == 0


def test_the_checks_see_a_pixel_grid_and_a_pile_up():
    table = pd.DataFrame(np.random.default_rng(0).uniform(-500, 500, (50_000, 3)), columns=XYZ)
    assert checks.pixel_grid(table, 100).passed
    assert checks.z_pile_up(table).passed
    table["x [nm]"] += 3 * np.sin(2 * np.pi * table["x [nm]"] / 100)
    table["z [nm]"] = table["z [nm]"].clip(upper=450)
    assert not checks.pixel_grid(table, 100).passed
    assert not checks.z_pile_up(table).passed


def test_a_section_measures_along_and_across_its_line():
    table = pd.DataFrame(
        [[130, 140, 7], [100 - 8, 100 + 6 + 1e-6, 8], [200, 100, 9], [460, 580, 1]], columns=XYZ, dtype=float
    )
    np.testing.assert_allclose(
        section(table, np.array([[100, 100], [500, 400]]), 50), [[50, 0, 7], [0, 10, 8]], atol=1e-3
    )


def test_images_know_their_pixel_size_and_spare_raw_data(tmp_path):
    table = pd.DataFrame(
        {"frame": 1, "x [nm]": [1005.0, 1006, 1215], "y [nm]": [505.0, 505, 585], "z [nm]": [0.0, 0, 300]}
    )
    for _ in range(2):
        api.render(table, tmp_path / "a.tif", image_pixel_nm=20)
    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        image, facts = file.asarray(), file.imagej_metadata
        assert (file.pages[0].resolution, facts["unit"], facts["xorigin"], facts["yorigin"]) == (
            (50, 50),
            "um",
            -50,
            -25,
        )
    assert (image.shape, image[0, 0], image[4, 10], image.sum()) == ((5, 11), 2, 1, 3)
    api.render(table, tmp_path / "a.png", colour="z")
    with Image.open(tmp_path / "a.png") as png:
        assert 25.4e6 / png.info["dpi"][0] == pytest.approx(10)
        assert png.getpixel((21, 8))[0] > png.getpixel((21, 8))[2]
    tifffile.imwrite(tmp_path / "raw.tif", image)
    for name, options, cause in (
        ("raw.tif", {}, "would be lost"),
        ("a.jpg", {}, ".tif or .png"),
        ("a.png", {"colour": "q"}, "no numbers"),
    ):
        with pytest.raises(api.InputError, match=cause):
            api.render(table, tmp_path / name, **options)
    with pytest.raises(api.InputError, match="Choose pixels of"):
        api.render(table * 100, tmp_path / "a.png", image_pixel_nm=1)


def test_the_report_holds_every_part_and_keeps_text_as_text(tmp_path, lab, model):
    table = api.localize(lab.movie, model)
    table.attrs["movie"]["name"] = "<script>alert(1)</script>.tif"
    api.report(table, tmp_path / "a.html")
    page, tags, parser = (tmp_path / "a.html").read_text("utf-8"), [], html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.feed(page)
    assert "script" not in tags
    assert tags.count("img") >= 7
    for part in (
        f"{len(table)} in frames",
        "z is usable from",
        "WIF",
        "Resolution",
        "Precision",
        "Pixel grid",
        "z pile-up",
        "em_gain 100",
    ):
        assert part in page


@pytest.mark.parametrize("suffix", [".csv", ".hdf5"])
def test_the_commands(tmp_path, monkeypatch, capsys, suffix):
    monkeypatch.chdir(tmp_path)
    table = localized(2000, molecules=1500, drift=wander).drop(columns=["burst", "true x", "true y", "true z"])
    api.export(table.assign(**{axis: table[axis] + 1000 for axis in XYZ[:2]}), f"a{suffix}")
    lines = "drift a{0} -o b{0} --trace t.csv", "merge b{0} -o c{0} --gap-frames 0", "quality c{0}", "compare b{0} a{0}"
    for line in *lines, "render c{0} -o c.png --colour z --image-pixel 20", "report c{0} -o c.html":
        main(line.format(suffix).split())
    assert pd.read_csv("t.csv").columns.tolist() == ["frame", *XYZ]
    np.testing.assert_allclose(api.read_table(f"b{suffix}")[RAW], api.read_table(f"a{suffix}")[XYZ], atol=0.01)
    assert api.read_table(f"c{suffix}")["detections"].sum() == len(table)
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("The drift", "FRC resolution", "NeNA precision", "Jaccard index", "c.html"))
    with pytest.raises(SystemExit, match="an input of this job"):
        main(f"drift a{suffix} -o d.csv --trace a{suffix}".split())


def test_no_burst_joins_two_channels():
    table = pd.DataFrame({"frame": [1, 2, 2, 3], "channel": [1, 2, 1, 2], "x [nm]": [0.0, 10, 30, 20], "y [nm]": 0.0})
    assert api.merge(table)[["channel", "x [nm]", "detections"]].to_numpy().tolist() == [[1, 15, 2], [2, 15, 2]]
    assert api.compare(table, table).jaccard == 1
    assert api.compare(table[:1], table[:1].assign(channel=2)).jaccard == 0


def test_the_record_keeps_every_step_however_often_it_is_repeated():
    table = localized(1000, drift=wander)
    once = api.merge(api.correct_drift(table)[0], gap_frames=0)
    twice = api.merge(api.correct_drift(once)[0], gap_frames=3)
    history = twice.attrs["history"]
    assert [step["step"] for step in history] == ["drift", "merge", "drift", "merge"]
    assert (history[0]["drift"], history[1]["rows"]) == (once.attrs["drift"], len(table))
    assert (twice.attrs["drift"], twice.attrs["merged"]["gap_frames"]) == (history[2]["drift"], 3)
    assert (len(once.attrs["history"]), table.attrs) == (2, {})


@pytest.mark.parametrize("shift", [(0, 0, 0), (260, 0, 0), (-3000, 12_345, 2000), (0, 0, -900)])
def test_comparison_finds_a_constant_shift_of_any_size(shift):
    table = localized(300)
    truth = table.assign(**{axis: table[f"true {axis[0]}"] for axis in XYZ})
    table[XYZ] += np.array(shift)
    found = api.compare(table, truth)
    assert (found.jaccard, found.hints) == (1, ())
    assert found.shift_nm == pytest.approx(shift, abs=2)


@pytest.mark.parametrize(
    ("change", "hint"),
    [
        ({"z [nm]": lambda rows: -rows["z [nm]"]}, "z seems to be inverted"),
        ({"frame": lambda rows: rows["frame"] + 1}, "frame 2 is the truth's 1"),
        ({"frame": lambda rows: rows["frame"] - 1, "x [nm]": lambda rows: rows["x [nm]"] + 900}, "the truth's 3"),
    ],
)
def test_comparison_hints_at_another_convention(change, hint):
    truth = localized(300)
    found = api.compare(truth.assign(**change), truth)
    assert len(found.hints) == 1
    assert hint in str(found)


def test_unrelated_tables_get_no_shift_and_no_hint():
    found = api.compare(localized(300, seed=1), localized(300, seed=2))
    assert found.jaccard < 0.1
    assert found.hints == ()
    assert np.abs(found.shift_nm[:2]).max() < 250


@pytest.mark.parametrize("far_nm", [4e5, 1e12])
def test_a_stray_row_costs_only_itself(tmp_path, far_nm):
    table = localized(1000, drift=wander)
    astray = pd.concat([table, table[:1].assign(**dict.fromkeys(XYZ[:2], far_nm))], ignore_index=True)
    said = []
    finish(analysing.render(astray, tmp_path / "a.tif"), said.append)
    assert sum(progress.warning for progress in said) == 1
    assert tifffile.imread(tmp_path / "a.tif").sum() == len(table)
    assert (trace_error(finish(analysing.correct_drift(astray))[1], wander, 1000) < 4).all()
    assert str(finish(analysing.quality(astray))) == str(api.quality(table))


@pytest.mark.parametrize("immersion", [None, "oil"])
def test_every_picture_of_z_says_whether_it_is_in_the_stages_nm(tmp_path, immersion):
    table = localized(60)
    table.attrs["z"] = api.Optics(immersion_index=immersion, sample_index=immersion and "water").describe_z()
    for name, colour in ("z.png", "z"), ("z.tif", "z"), ("plain.png", None):
        api.render(table, tmp_path / name, colour=colour, image_pixel_nm=20)
    api.report(table, tmp_path / "a.html")
    with Image.open(tmp_path / "z.png") as png, Image.open(tmp_path / "plain.png") as plain:
        captions = np.asarray(png)[plain.height :].any(), tifffile.imread(tmp_path / "z.tif")[plain.height :].any()
        texts = [png.info["Description"], (tmp_path / "a.html").read_text("utf-8")]
    texts.append(plots.overview(table).axes[1].get_ylabel())
    assert [*captions, *("stage nm" in text for text in texts)] == [not immersion] * 5
