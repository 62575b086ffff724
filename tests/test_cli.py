import json
import shutil
import subprocess
import sys

import numpy as np
import optics
import pandas as pd
import pytest
import tifffile

from napari_oriencode import api
from napari_oriencode.cli import main


@pytest.fixture
def folder(tmp_path, monkeypatch, lab, model):
    for path in lab.beads, lab.movie, lab.camera, lab.psf, lab.model:
        shutil.copy(path, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def oriencode(line):
    main(line.split())


def test_the_steps_one_by_one(folder, capsys):
    oriencode("info movie.tif")
    assert json.loads(capsys.readouterr().out).items() >= {"frames": 120, "height": 45, "width": 58}.items()
    oriencode("calibrate beads.tif --z-step -25 --camera camera.toml -o new.psf")
    assert "4 of 4 beads" in capsys.readouterr().out
    assert (folder / "new.psf.png").read_bytes().startswith(b"\x89PNG")
    oriencode("train movie.tif --psf new.psf --camera camera.toml --steps 2 --z-range 400 --seed 3 -o new.model")
    assert (api.load_model("new.model").steps, api.load_model("new.model").z_range_nm) == (2, 400)
    shutil.copy("movie.tif", "second.tif")
    oriencode("localize movie.tif second.tif --model scope.model --device cpu -o tables")
    oriencode("localize movie.tif --model scope.model --no-wif -o plain.csv")
    assert "wif" not in pd.read_csv("plain.csv")
    oriencode("wif movie.tif plain.csv --psf scope.psf --camera camera.toml -o scored.csv")
    assert pd.read_csv("scored.csv")["wif"].corr(pd.read_csv("tables/movie.csv")["wif"]) > 0.6
    assert len(pd.read_csv("tables/movie.csv")) == len(pd.read_csv("tables/second.csv")) > 200


def test_run_does_all_three(folder, lab):
    oriencode("run movie.tif --beads beads.tif --z-step 25 --pixel-size 100 --steps 30 --save-model m -o a.csv")
    oriencode("convert a.csv -o a.hdf5")
    assert len(api.read_table("a.hdf5")) == len(pd.read_csv("a.csv"))
    assert len(optics.matched(pd.read_csv("a.csv"), lab.truth)[0]) > 100
    assert api.load_model("m").steps == 30


def test_the_demo_without_a_display_writes_a_table_and_a_picture(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    oriencode("demo --headless --steps 30")
    table = pd.read_csv("oriencode-demo/demo-localizations.csv")
    on_ring = abs(np.hypot(table["x [nm]"] - 3200, table["y [nm]"] - 3200) - 2500) < 80
    assert on_ring.sum() > 1500
    assert (tmp_path / "oriencode-demo/demo-localizations.png").read_bytes().startswith(b"\x89PNG")


RUN = "run {} --beads {} --z-step {} --camera camera.toml -o {}"


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        (RUN.format("lost.tif", "beads.tif", 25, "a.csv"), "no file or folder at lost.tif"),
        (RUN.format("empty.tif", "beads.tif", 25, "a.csv"), "empty.tif is empty"),
        (RUN.format("camera.toml", "beads.tif", 25, "a.csv"), "camera.toml is not a TIFF"),
        (RUN.format("movie.tif", "noise.tif", 25, "a.csv"), "No beads were found"),
        (RUN.format("movie.tif", "beads.tif", 0, "a.csv"), "--z-step cannot be '0'"),
        (RUN.format("movie.tif", "beads.tif", "ten", "a.csv"), "--z-step cannot be 'ten'"),
        (RUN.format("movie.tif", "beads.tif", 25, "a.csv --minutes -1"), "--minutes cannot be '-1'"),
        (RUN.format("movie.tif", "beads.tif", 25, "a.csv --minutes 1 --steps 5"), "not both"),
        (RUN.format("movie.tif", "beads.tif", 25, "a.csv --device tpu"), "no device 'tpu'"),
        (RUN.format("movie.tif", "beads.tif", 25, "a.csv --save-model a.csv"), "both be written"),
        (RUN.format("movie.tif", "beads.tif", 25, "nowhere/a.csv"), "cannot be written"),
        (RUN.format("movie.tif", "beads.tif", 25, "movie.tif"), "is an input"),
        (RUN.format("movie.tif", "beads.tif", 25, "noise.tif"), "would be lost"),
        ("localize movie.tif --model scope.psf -o a.csv", "holds a PSF"),
        ("localize movie.tif --model scope.model -o scope.model", "is an input"),
        ("localize movie.tif lost.tif --model scope.model -o tables", "no file or folder at lost.tif"),
        ("localize movie.tif movie.tiff --model scope.model -o tables", "both be written"),
        (RUN.format("movie.tif", "beads.tif", 25, "camera.toml"), "is an input"),
        (RUN.format("movie.tif", "beads.tif", 25, "a.csv --em-gain 1000"), "contradicts the camera's settings"),
        (RUN.format("movie.tif", "beads.tif", 25, "a.csv --frames 7"), "--frames cannot be '7'"),
        (RUN.format("movie.tif", "beads.tif", 25, "a.csv --pixel-size 0.1"), "--pixel-size cannot be 0.1"),
        ("run movie.tif --beads beads.tif --z-step 25 -o a.csv", "Give the pixel size"),
        ("calibrate beads.tif --pixel-size 100 -o a.psf", "Give the z step"),
        ("run movie.tif --z-step 25 --camera camera.toml -o a.csv", "needs beads"),
        ("convert camera.toml -o a.csv", "no header line"),
        ("localize movie.tif -o a.csv", "--model"),
    ],
)
def test_bad_input_gives_one_line_and_changes_nothing(folder, line, complaint):
    (folder / "empty.tif").touch()
    shutil.copy("movie.tif", "movie.tiff")
    tifffile.imwrite("noise.tif", optics.expose(np.full((40, 32, 32), 20.0)))
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    with pytest.raises(SystemExit) as caught:
        oriencode(line)
    assert complaint in caught.value.code
    assert "\n" not in caught.value.code
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == before


def test_a_failing_process_prints_only_its_message(tmp_path):
    (tmp_path / "a.tif").write_bytes(b"II*\0\x08\0\0\0rubbish")
    ran = subprocess.run([sys.executable, "-m", "napari_oriencode", "info", tmp_path / "a.tif"], capture_output=True)
    assert (ran.returncode, ran.stdout, ran.stderr.count(b"\n")) == (1, b"", 1)


def test_the_command_line_starts_without_the_heavy_libraries():
    check = "import sys, napari_oriencode.cli; print({'torch', 'napari', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "set()"


def test_calibrate_takes_the_beads_own_figures_over_the_movies(tmp_path, monkeypatch, lab):
    cameras = []

    def calibrate(beads, camera, **_):
        cameras.append(camera)
        yield from ()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("napari_oriencode.pipeline.calibrating.calibrate", calibrate)
    (tmp_path / "beads.toml").write_text("em_gain = 10")
    flags = "--bead-camera beads.toml --immersion oil --sample-medium 1.35 --na 1.49 -o a.psf"
    main(["calibrate", str(lab.beads), "--camera", str(lab.camera), *flags.split()])
    objective = api.Optics(immersion_index=1.518, sample_index=1.35, na=1.49)
    assert dict(cameras[0]) == dict(optics.EMCCD) | {"em_gain": 10, "optics": objective}
    with pytest.raises(SystemExit, match="is an input"):
        main(["calibrate", str(lab.beads), "--bead-camera", "beads.toml", "-o", "beads.toml"])
    with pytest.raises(SystemExit, match="--immersion cannot be 'butter': it should be oil, glycerol"):
        main(["calibrate", str(lab.beads), "--immersion", "butter", "-o", "a.psf"])
