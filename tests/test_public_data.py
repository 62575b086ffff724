"""Files that nobody here made: the SMLM challenges' (Sage et al., Nat. Methods 16, 387) and other programs'."""

import nd2
import numpy as np
import optics
import pandas as pd
import pytest
import tifffile
from optics import XYZ

from napari_oriencode import api
from napari_oriencode.calibration.calibrate import calibrate
from napari_oriencode.camera import Camera
from napari_oriencode.io.movies.movie import Movie
from napari_oriencode.io.smap import read_smap
from napari_oriencode.progress import finish
from napari_oriencode.psf.fit import fit_spots


def test_the_challenges_microtubules(public_data):
    folder = public_data / "challenge"
    movie, camera = folder / "MT0.N1.LD-astigmatic", folder / "camera.toml"
    psf = api.calibrate(folder / "beads-astigmatic", camera, z_step_nm=-10).psf
    table = api.localize(movie, api.train(movie, psf, camera, steps=400))

    truth = pd.read_csv(folder / "MT0.N1.LD-truth.csv", header=0, names=["id", "frame", *XYZ, "photons"])
    truth = truth[(truth.photons >= 1500) & (truth["z [nm]"].abs() <= 500)]
    found, true = optics.matched(table, truth)
    miss = found[XYZ].to_numpy() - true[XYZ].to_numpy()
    variance = ((miss - np.median(miss, 0)) ** 2).mean(0)
    print(f"{len(found)} of {len(truth)}, RMSE {variance[:2].sum() ** 0.5:.1f} and {variance[2] ** 0.5:.1f} nm")
    assert (len(truth), len(found) >= 43) == (47, True)
    assert variance[:2].sum() ** 0.5 <= 30
    assert variance[2] ** 0.5 <= 45


@pytest.mark.parametrize("name", ["beads-astigmatic", "beads-double-helix.tif"])
def test_beads_left_out_of_the_calibration_are_recovered(public_data, name):
    folder = public_data / "challenge"
    camera = Camera(**dict(api.load_camera(folder / "camera.toml")))
    with Movie(folder / name) as movie:
        stack = movie[:]
    truth = pd.read_csv(folder / "beads-truth.csv", header=None, names=["id", "frame", *XYZ, "photons"])
    slices = np.flatnonzero(abs(truth["z [nm]"][: len(stack)]) <= 500)
    misses = []
    for half in np.s_[:, :95], np.s_[:, 95:]:
        used = np.full_like(stack, 100)
        used[half] = stack[half]
        psf = finish(calibrate([used], camera, -10, 0, optics.CPU)).psf
        for x, y in truth[XYZ[:2]][:: len(stack)].to_numpy() // 100:
            if used[75, int(y), int(x)] == 100:
                windows = stack[slices, int(y) - 13 : int(y) + 14, int(x) - 13 : int(x) + 14]
                z = fit_spots(psf, camera, camera.to_photons(windows, optics.CPU)).xyz[:, 2]
                misses.append((half[1].stop, z.numpy() - truth["z [nm]"][slices].to_numpy()))
    # Each calibration has a z = 0 of its own.
    by_psf = [np.stack([miss for key, miss in misses if key == half]) for half in (95, None)]
    error = np.sqrt(np.concatenate([(miss - miss.mean()).ravel() ** 2 for miss in by_psf]).mean())
    print(f"{name}: {len(misses)} beads left out, axial RMSE {error:.1f} nm")
    assert len(misses) == 6
    assert error < 15


@pytest.mark.parametrize(
    ("name", "pixel_size_nm", "z_step_nm"),
    [("zStack-25nm.tif", 160, 25), ("single_bead.tif", 110, 10), ("tetrapod-nikon", None, -100)],
)
def test_experimental_beads_calibrate(public_data, name, pixel_size_nm, z_step_nm):
    result = api.calibrate(
        public_data / "beads" / name, api.CameraSettings(pixel_size_nm=pixel_size_nm), z_step_nm=z_step_nm
    )
    slope = np.polyfit(*result.recovery, 1)[0]
    print(f"{name}: {result} Slope {slope:.3f}.")
    assert "z is usable" in str(result)
    assert result.recovery.error_nm < 30
    assert slope == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("name", "facts"),
    [
        ("stacks/renamed_internalfilenames.ome.tif", {"frames": 10, "positions": 2, "em_gain": 100}),
        (
            "stacks/HeLaS_Control_IFFISH_A647_WF1_MMStack_Pos0.ome.tif",
            {"frames": 1, "pixel_size_nm": 108, "em_gain": 1, "binning": 1, "na": None},
        ),
        ("stacks/renamed_internalfilenames.ome.tif", {"binning": 4, "na": 0.3, "immersion_index": 1}),
        ("stacks/cluster.nd2", {"na": 0.95, "immersion_index": 1, "z_step_from_stage": True}),
        ("beads/tetrapod-nikon", {"na": 1.45, "immersion_index": 1.515, "binning": 1, "z_step_from_stage": True}),
        ("stacks/flu.tif", {"frames": 4, "width": 512}),
        ("stacks/movie.stk", {"frames": 2, "pixel_size_nm": None}),
        ("stacks/ndtiff_v3_12bit", {"frames": 4, "channels": 2}),
        ("stacks/cluster.nd2", {"frames": 3, "planes": 10, "channels": 2, "z_step_nm": 500}),
        ("movies/dstorm-2d.tif", {"frames": 5, "pixel_size_nm": None}),
        ("beads/zStack-25nm.tif", {"frames": 121, "em_gain": 50}),
        ("beads/tetrapod-nikon", {"frames": 55, "pixel_size_nm": 160, "z_step_nm": -100, "em_gain": 200}),
        ("challenge/bundled-tubes-2d", {"frames": 361}),
    ],
)
def test_what_acquisition_programs_wrote(public_data, name, facts):
    found = api.info(public_data / name)
    assert {key: found.get(key) for key in facts} == facts
    assert not found["cut_short"]


def test_chosen_planes_are_those_of_the_formats_own_readers(public_data):
    stacks = public_data / "stacks"
    with Movie(stacks / "cluster.nd2", api.Selection(channel=2, time_point=3)) as movie:
        np.testing.assert_array_equal(movie[:], nd2.imread(stacks / "cluster.nd2")[2, :, 1])
    with Movie(path := stacks / "renamed_internalfilenames.ome.tif", api.Selection(position=2)) as movie:
        np.testing.assert_array_equal(movie[:], tifffile.imread(path)[:, 1])


def test_a_micromanager_file_cut_by_a_crash(public_data, tmp_path):
    whole = (path := public_data / "stacks/renamed_internalfilenames.ome.tif").read_bytes()
    (tmp_path / "a.ome.tif").write_bytes(whole[: len(whole) * 2 // 3])
    with Movie(tmp_path / "a.ome.tif", api.Selection(position=2)) as movie:
        assert movie.cut
        np.testing.assert_array_equal(movie[:], tifffile.imread(path)[:6, 1])


@pytest.mark.parametrize(
    ("name", "rows", "frame", "x", "y"),
    [
        ("tables/thunderstorm-2d.csv", None, 1, 33126.7688, 33766.62828),
        ("tables/thunderstorm-requoted.csv", None, 2001, 1320.10967, 26344.71246),
        ("tables/decode.h5", 96, 295, 139.39474 * 117, 0.35079171 * 127),
        ("tables/picasso-3d.hdf5", 525, 216, 257.70605 * 130, 169.89757 * 130),
        ("tables/smap.csv", 4382, 237, 497.5575 - 50, 279.4707 - 50),
        ("tables/zola-3d.csv", 14075, 343, 1905.06, 1711.62),
        ("movies/dstorm-2d-rapidstorm.txt", None, 2, 11135.1 + 50, 4757.58 + 50),
    ],
)
def test_other_programs_tables_survive_every_format(public_data, tmp_path, name, rows, frame, x, y):
    table, columns = api.read_table(public_data / name, pixel_size_nm=100), ["frame", "x [nm]", "y [nm]"]
    assert len(table) == (rows or len(table))
    assert table.loc[0, columns].tolist() == pytest.approx([frame, x, y], abs=0.01)
    for output, format in ("a.csv", None), ("b.csv", "smap"), ("c.hdf5", None):
        api.convert(public_data / name, tmp_path / output, format, pixel_size_nm=100)
        np.testing.assert_allclose(api.read_table(tmp_path / output)[columns], table[columns], atol=0.02)


def test_an_empty_table_and_a_calibration_not_from_beads(public_data, tmp_path):
    for output in "a.csv", "a.hdf5":
        api.convert(public_data / "tables/decode-empty.h5", tmp_path / output)
        assert api.read_table(tmp_path / output).empty
    assert read_smap(public_data / "calibrations/smap_3dcal.mat", 100).coefficients.shape == (7, 15, 15)
    with pytest.raises(api.InputError, match="reaches only from"):
        api.calibrate(public_data / "calibrations/smap_3dcal.mat", api.CameraSettings(pixel_size_nm=100))
