import optics
import pytest
import torch
from optics import CMOS, CPU, EMCCD

from napari_oriencode.api import CameraSettings, InputError, Optics, load_camera
from napari_oriencode.io.camera_file import preset_names, remember_camera, save_camera


@pytest.mark.parametrize(
    ("camera", "variance"), [(EMCCD, (2 * 45 + 0.4**2) / 0.9**2), (CMOS, (40 + 1.5**2) / 0.8**2)], ids=["EM", "no EM"]
)
def test_noise_has_the_textbook_mean_and_variance(camera, variance):
    light = torch.full((200_000,), 50.0)
    ours = camera.expose(light, torch.Generator().manual_seed(0))
    theirs = camera.to_photons(optics.expose(light.numpy(), camera), CPU)
    for reading in ours, theirs, camera.to_photons(camera.to_counts(ours), CPU):
        assert reading.mean() == pytest.approx(50, abs=0.1)
        assert reading.var() == pytest.approx(variance, rel=0.02)
    assert camera.variance(light)[0] == pytest.approx(variance)


def test_a_dark_pixel_has_read_noise_alone():
    dark = EMCCD.expose(torch.zeros(50_000), torch.Generator().manual_seed(0))
    assert dark.std() == pytest.approx(0.4 / 0.9, rel=0.02)


@pytest.mark.parametrize("off", [0, 1, "off", "Off", "0", False])
def test_every_way_of_saying_no_em_gain(off):
    assert CameraSettings(em_gain=off).em_gain == 1


def test_a_camera_file_from_notepad(tmp_path):
    path = tmp_path / "camera.toml"
    path.write_bytes(b"\xef\xbb\xbfpixel_size_nm = 108\r\nbaseline_adu = 100\r\n\r\nelectrons_per_adu = 0.46\r\n")
    assert load_camera(path) == CameraSettings(pixel_size_nm=108, baseline_adu=100, electrons_per_adu=0.46)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("pixel_size_nm = 0.108", "pixel_size_nm cannot be 0.108"),
        ("pixel_size_nm = nan", "finite"),
        ("pixel_size_nm = 100\nquantum_efficiency = 90", "quantum_efficiency cannot be 90"),
        ("pixel_size_nm = 100\nemgain = 300", "emgain is not a known setting"),
        ("pixel_size_nm: 100", "is not a camera file"),
    ],
)
def test_a_wrong_camera_file_is_named_with_its_fault(tmp_path, line, complaint):
    path = tmp_path / "camera.toml"
    path.write_text(f"baseline_adu = 100\nelectrons_per_adu = 5\n{line}\n")
    with pytest.raises(InputError, match=complaint) as caught:
        load_camera(path)
    assert "camera.toml" in str(caught.value)


def test_a_remembered_camera_is_found_by_its_name():
    camera = CameraSettings(pixel_size_nm=127, optics=Optics(immersion_index="oil", sample_index=1.34, na=1.49))
    remember_camera(camera, "iXon 17 MHz")
    assert preset_names() == ["iXon 17 MHz"]
    assert load_camera("iXon 17 MHz") == camera
    with pytest.raises(InputError, match="remembered cameras are iXon 17 MHz"):
        load_camera("Evolve")
    with pytest.raises(InputError, match="cannot name a camera"):
        remember_camera(camera, "../elsewhere")


def test_a_saved_camera_comes_back(tmp_path):
    save_camera(EMCCD, tmp_path / "a.toml")
    assert dict(load_camera(tmp_path / "a.toml")) == dict(EMCCD)


def test_the_z_factor_is_the_ratio_of_indices_at_low_aperture_and_less_at_high():
    assert Optics(immersion_index=1.0, sample_index=1.333, na=0.3).z_factor == pytest.approx(1.333, rel=0.02)
    assert 0.6 < Optics(immersion_index="oil", sample_index="water").z_factor < 0.8
    assert Optics(immersion_index="water", sample_index="water").z_factor == pytest.approx(1)
