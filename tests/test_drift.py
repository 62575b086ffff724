"""Drift is corrected only where the data show it."""

import numpy as np
import pandas as pd
import pytest
from optics import XYZ, localized, with_fiducial

from napari_oriencode import api
from napari_oriencode.pipeline import analysing
from napari_oriencode.progress import finish

FRAMES = 1000


def wander(t):
    return t * [150, -90, 80] + np.sin(7 * t) * [30, 20, -15]


def still(t):
    return t * [0, 0, 0]


def jumping(by, start=0.4375, stop=2):
    return lambda t: wander(t) + ((t > start) & (t < stop)) * np.array(by)


def filaments(count=9000, seed=0):
    rng = np.random.default_rng(seed)
    a, b, c = rng.uniform([0, 0, -400], [6000, 6000, 400], (3, 10, 3))[:, rng.integers(10, size=count)]
    t = rng.uniform(size=(count, 1))
    return (1 - t) ** 2 * a + 2 * t * (1 - t) * b + t**2 * c + rng.normal(0, 15, (count, 3))


def disc(count, seed=0):
    rng = np.random.default_rng(seed)
    place = 4000 * np.sqrt(rng.uniform(size=count)) * np.exp(2j * np.pi * rng.uniform(size=count))
    return np.column_stack([place.real, place.imag])


def blinks_at(places, path):
    """A table with one blink of one frame at each place."""
    rng = np.random.default_rng(1)
    frame = rng.integers(1, FRAMES + 1, len(places))
    axes = places.shape[1]
    seen = places + path(frame[:, None] / FRAMES)[:, :axes] + rng.normal(size=places.shape) * [10, 10, 25][:axes]
    return pd.DataFrame(seen, columns=XYZ[:axes]).assign(frame=frame)


def corrected(table, **settings):
    return finish(analysing.correct_drift(table, **settings))


def errors_nm(table, result, path):
    """Each row's error of correction along each axis, less a constant."""
    axes = [axis for axis in XYZ if axis in table]
    errors = (table[axes] - result[axes]).to_numpy() - path(table[["frame"]].to_numpy() / FRAMES)[:, : len(axes)]
    return errors - np.median(errors, axis=0)


def test_an_evenly_filled_disc_is_refused():
    with pytest.raises(api.InputError, match="too little structure"):
        corrected(blinks_at(disc(25_000), still))


@pytest.mark.parametrize("path", [still, wander])
def test_a_few_clusters_among_scattered_blinks_are_enough(path):
    clusters = np.repeat(disc(50, seed=2), 25, axis=0) + np.random.default_rng(3).normal(0, 20, (1250, 2))
    table = blinks_at(np.vstack([disc(24_000), clusters]), path)
    assert errors_nm(table, corrected(table)[0], path).std(0).max() < 6


def test_a_sample_that_stands_still_is_not_moved():
    table = blinks_at(filaments(), still)
    result, drift = corrected(table)
    assert not drift.unfixed
    assert abs(result[XYZ] - table[XYZ]).max(axis=None) < 4


def straight(degrees):
    rng = np.random.default_rng(0)
    strand = rng.integers(8, size=9000)
    place = rng.uniform(0, 8000, 9000) + 1j * (rng.uniform(0, 6000, 8)[strand] + rng.normal(0, 12, 9000))
    place *= np.exp(1j * np.radians(degrees))
    return blinks_at(np.column_stack([place.real, place.imag, rng.uniform(-200, 200, 8)[strand]]), wander)


def taller_than_the_z_range():
    rng = np.random.default_rng(0)
    table = blinks_at(np.column_stack([np.tile(disc(60), (300, 1)), rng.uniform(-1000, 1000, 18_000)]), wander)
    return table[table["z [nm]"].abs() < 500]


@pytest.mark.parametrize(
    ("table", "unfixed"), [(straight(0), "x"), (straight(45), "x and y"), (taller_than_the_z_range(), "z")]
)
def test_an_axis_that_the_structure_leaves_open_is_left_alone_and_named(table, unfixed):
    said = []
    result, drift = finish(analysing.correct_drift(table), said.append)
    for axis, error_nm in zip(XYZ, errors_nm(table, result, wander).std(0), strict=True):
        if axis[0] in unfixed.split():
            np.testing.assert_array_equal(result[axis], table[axis])
        else:
            assert error_nm < 3
    assert f"not corrected in {unfixed}." in str(drift)
    assert [progress.note for progress in said if progress.warning] == result.attrs["warnings"]
    assert f"does not fix {unfixed}," in result.attrs["warnings"][0]


@pytest.mark.parametrize(
    "path",
    [
        jumping([120, 0, 0]),
        jumping([1500, 0, 0]),
        jumping([3000, -4000, 100]),
        jumping([0, 0, 400]),
        jumping([1500, 0, 0], 0.97),
        jumping([0, 1000, 0], 0.5, 0.54),
    ],
)
def test_a_jump_is_followed_to_the_frame(path):
    table = blinks_at(filaments(), path)
    errors = errors_nm(table, corrected(table)[0], path)
    assert (abs(errors).max(1) > 30).mean() < 0.003


@pytest.mark.parametrize(
    "path", [jumping([0, 0, 2000]), lambda t: wander(t) + np.clip((t - 0.4) * 12, 0, 1) * [1500, 0, 0]]
)
def test_a_move_that_cannot_be_followed_is_refused(path):
    with pytest.raises(api.InputError, match="cannot be followed near frame"):
        corrected(blinks_at(filaments(), path))


def two_structures(path):
    return [blinks_at(filaments(seed=seed), path).assign(channel=seed) for seed in (1, 2)]


def test_colours_in_turn_are_not_laid_on_each_other():
    first, second = two_structures(wander)
    table = pd.concat([first.query("frame <= 500"), second.query("frame > 500")], ignore_index=True)
    result, drift = corrected(table)
    assert errors_nm(table, result, wander).std(0).max() < 5
    assert drift.trace.groupby("channel")["frame"].min().tolist() == [1, 501]
    with pytest.raises(api.InputError, match=r"cannot be followed|too little structure"):
        corrected(table.drop(columns="channel"))


def test_each_channel_has_its_own_drift_and_a_poor_one_takes_anothers():
    own = pd.concat([two_structures(wander)[0], two_structures(still)[1]], ignore_index=True)
    result, _ = corrected(own)
    for channel, path in (1, wander), (2, still):
        rows = own["channel"] == channel
        assert errors_nm(own[rows], result[rows], path).std(0).max() < 3
    rich, poor = two_structures(wander)
    table = pd.concat([rich, poor[:500]], ignore_index=True)
    result, drift = corrected(table)
    assert errors_nm(table, result, wander).std(0).max() < 3
    assert "takes that of channel 1" in drift.warnings[0]
    with pytest.raises(api.InputError, match=r"Channel 2: .* too few"):
        corrected(pd.concat([rich, poor[:500].assign(frame=poor["frame"] + FRAMES)]))


def loose(t):
    return wander(t) + np.random.default_rng(5).normal(0, 4, (len(t), 3)).cumsum(0)


def with_spots(paths, per_frame=1, path=wander):
    table = localized(FRAMES, per_frame, drift=path)
    for index, own in enumerate(paths):
        table = with_fiducial(table, [9000 + 2000 * index, 500, 0], own, seed=index)
    return table


@pytest.mark.parametrize(
    ("paths", "per_frame"),
    [([wander, wander, loose], 1), ([still, wander, wander], 1), ([still, still, wander], 12), ([loose, wander], 12)],
)
def test_a_loose_bead_or_a_spot_on_the_camera_is_left_out(paths, per_frame):
    table = with_spots(paths, per_frame)
    result, drift = corrected(table, fiducials=True)
    assert errors_nm(table, result, wander).std(0).max() < 1
    assert drift.source.startswith(f"{paths.count(wander)} fiducial")
    assert "loose or fixed to the camera" in result.attrs["warnings"][0]


@pytest.mark.parametrize(
    ("paths", "per_frame", "cause"),
    [
        ([wander, loose], 1, "do not move alike"),
        ([still], 12, "No lasting spot moves as"),
        ([jumping([0, 1500, 0])] * 2, 1, "lost in frames"),
        ([jumping([0, 1500, 0], 0.96)] * 2, 1, "lost in frames"),
        ([jumping([0, 1500, 0], 0.992)] * 2, 1, "lost in frames"),
    ],
)
def test_fiducials_that_cannot_be_trusted_are_refused(paths, per_frame, cause):
    with pytest.raises(api.InputError, match=cause):
        corrected(with_spots(paths, per_frame), fiducials=True)


def test_a_chain_of_long_blinks_is_no_fiducial():
    blinks = blinks_at(filaments(2500), still)
    table = pd.concat([blinks.assign(frame=blinks["frame"] + later) for later in range(30)], ignore_index=True)
    with pytest.raises(api.InputError, match="no fiducial"):
        corrected(table, fiducials=True)


@pytest.mark.parametrize("path", [still, jumping([100, 0, 300])])
def test_good_fiducials_are_all_used_and_follow_a_short_jump(path):
    table = with_spots([path] * 3, path=path)
    result, drift = corrected(table, fiducials=True)
    assert (drift.source, drift.warnings) == ("3 fiducials", ())
    assert errors_nm(table, result, path).std(0).max() < 1.5


@pytest.mark.parametrize("fiducials", [False, True])
def test_drift_in_every_third_frame(fiducials):
    table = with_spots([wander] * 2, 12)
    result, _ = corrected(table.assign(frame=3 * table["frame"] - 2), fiducials=fiducials)
    assert errors_nm(table, result, wander).std(0).max() < 4
