"""Whatever goes wrong, an earlier file stays whole, no part passes for a whole, and the message is one plain line."""

import os
import shutil
import signal
import struct
import sys
import time

import h5py
import numpy as np
import optics
import pandas as pd
import pytest
import safetensors.torch
import tifffile
import torch
from victim import Victim

from napari_oriencode import api
from napari_oriencode.cli import main
from napari_oriencode.errors import explain
from napari_oriencode.io.movies.movie import Movie
from napari_oriencode.pipeline import localizing
from napari_oriencode.progress import finish

linux = pytest.mark.skipif(sys.platform != "linux", reason="it uses Linux's signals and limits")
pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
EARLIER = b"an earlier result"
JOBS = {
    "train movie.tif --psf scope.psf --camera camera.toml --steps 3 --device cpu": "out.model",
    "localize movie.tif --model scope.model --unchecked --device cpu": "out.csv",
    "convert table.hdf5": "out.csv",
    "convert table.hdf5 --format picasso": "out.hdf5",
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, lab, model):
    folder = tmp_path_factory.mktemp("inputs")
    for path in lab.beads, lab.movie, lab.camera, lab.psf, lab.model:
        shutil.copy(path, folder)
    found = api.localize(lab.movie, model)
    for name in "found.csv", "found.hdf5":
        api.export(found, folder / name)
    api.export(pd.concat([found] * 100, ignore_index=True), folder / "table.hdf5")
    return folder


@pytest.fixture
def folder(tmp_path, inputs, monkeypatch):
    shutil.copytree(inputs, folder := tmp_path / "résultats 結果 [1]")
    monkeypatch.chdir(folder)
    return folder


def plain(message):
    return "\n" not in message and "unexpected" not in message and "Traceback" not in message


def complaint_of(line):
    """None if the command succeeds."""
    try:
        return main(line.split())
    except SystemExit as end:
        assert plain(end.code), end.code
        return end.code


def content(path):
    return api.load_model(path).steps if path.suffix == ".model" else api.read_table(path).to_numpy().round().tolist()


def visible(folder):
    return {path.name for path in folder.iterdir() if not path.name.endswith((".partial", ".unfinished"))}


@linux
@pytest.mark.parametrize("job", JOBS)
def test_killed_at_random_moments(folder, job):
    line, output = f"{job} -o {JOBS[job]}", folder / JOBS[job]
    victim, began = Victim(line, folder), time.monotonic()
    assert victim.end() == (0, [])
    seconds, whole, names, killed = time.monotonic() - began, content(output), visible(folder), 0
    for share, how in zip(
        np.random.default_rng(0).uniform(0.2, 1, 4), [signal.SIGTERM, *[signal.SIGKILL] * 3], strict=True
    ):
        output.write_bytes(EARLIER)
        victim = Victim(line, folder)
        time.sleep(share * seconds)
        if victim.process.is_alive():
            os.kill(victim.process.pid, how)
        status, said = victim.end()
        killed += bool(status)
        assert said in ([], ["Stopped."])
        assert output.read_bytes() == EARLIER or content(output) == whole
        assert visible(folder) - {"out-stopped.model"} == names
    assert killed
    assert Victim(line, folder).end() == (0, [])
    assert content(output) == whole
    assert {path.name for path in folder.iterdir()} - {"out-stopped.model"} == names


@linux
@pytest.mark.parametrize("room_bytes", [1000, 20_000])
@pytest.mark.parametrize("job", JOBS)
def test_a_full_disk(folder, job, room_bytes):
    (folder / JOBS[job]).write_bytes(EARLIER)
    names = visible(folder)
    status, said = Victim(f"{job} -o {JOBS[job]}", folder, file_bytes=room_bytes).end()
    assert (status, len(said)) == (1, 1), said
    assert plain(said[0])
    assert JOBS[job] in said[0]
    assert ((folder / JOBS[job]).read_bytes(), visible(folder)) == (EARLIER, names)


@pytest.mark.parametrize("where", ["nowhere", "camera.toml", "locked"])
@pytest.mark.parametrize("job", [*JOBS, "calibrate beads.tif --z-step 25", "drift found.csv", "report found.csv"])
def test_an_unwritable_output_is_found_before_any_work(folder, job, where, monkeypatch):
    (folder / "locked").mkdir(0o555)
    if where == "locked" and os.access("locked", os.W_OK):
        pytest.skip("this user may write anywhere")
    stages = []
    for module in "movies", "tables":
        monkeypatch.setattr(f"napari_oriencode.cli.{module}.watch", lambda job: finish(job, stages.append))
    assert "cannot be written" in complaint_of(f"{job} -o {where}/{JOBS.get(job, 'out')}")
    assert not stages


@pytest.mark.parametrize(
    "mishap",
    [
        lambda folder: shutil.rmtree(folder / "frames"),
        lambda folder: [(folder / f"frames/{index}.tif").unlink() for index in range(100, 360)],
        lambda folder: (folder / "frames/350.tif").write_bytes(b"II*\0"),
        lambda folder: shutil.rmtree(folder / "out"),
    ],
    ids=["movie removed", "its end removed", "a frame spoilt", "output folder removed"],
)
@pytest.mark.parametrize("when", ["Surveying the movie", "Localizing"])
def test_files_that_go_while_the_job_runs(folder, model, monkeypatch, mishap, when):
    monkeypatch.setattr("napari_oriencode.localization.cutting._MOST_FRAMES", 40)
    for name in "frames", "out":
        (folder / name).mkdir()
    for index, frame in enumerate(np.tile(tifffile.imread("movie.tif"), (3, 1, 1))):
        tifffile.imwrite(f"frames/{index}.tif", frame)
    job = localizing.localize_to_file("frames", model, "out/a.csv", wif=False)
    while next(job).stage != when:
        pass
    mishap(folder)
    with pytest.raises((api.InputError, OSError)) as caught:
        finish(job)
    assert plain(explain(caught.value))
    assert not (folder / "out/a.csv").exists()


def odd_movies():
    real = optics.expose(optics.blinking(30)[0])
    hole, glare = real.astype("f4"), real.copy()
    hole[17, 3, 4], glare[:, 10:20, 10:20] = np.nan, 65535
    return {
        "blank": 0 * real,
        "constant": 0 * real + 300,
        "saturated": 0 * real + 65535,
        "a saturated patch": glare,
        "one frame": real[15:16],
        "two frames": real[15:17],
        "one pixel": real[:, :1, :1],
        "a strip": real[:, :3],
        "one NaN": hole,
        "all NaN": hole * np.nan,
        "infinite": np.nan_to_num(hole, nan=np.inf),
        "negative": -real.astype("f4"),
        "enormous": real * np.float32(1e30),
    }


ODD = odd_movies()
COMMANDS = [
    "info odd.tif",
    "calibrate odd.tif --z-step 25 --camera camera.toml -o out",
    "train odd.tif --psf scope.psf --camera camera.toml --steps 1 -o out",
    "train odd.tif --pixel-size 100 --steps 1 -o out",
    "localize odd.tif --model scope.model -o out",
    "localize odd.tif --model scope.model --unchecked -o out",
    "wif odd.tif found.csv --psf scope.psf --camera camera.toml -o out",
]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("line", COMMANDS)
@pytest.mark.parametrize("kind", ODD)
def test_odd_movies(folder, kind, line):
    tifffile.imwrite("odd.tif", ODD[kind], photometric="minisblack")
    complaint = complaint_of(line)
    assert (folder / "out").exists() == (not complaint and "-o" in line)
    if line.startswith("localize") and not complaint:
        table = pd.read_csv("out")
        assert np.isfinite(table.to_numpy(float)).all()
        if kind in ("blank", "constant", "saturated", "negative"):
            assert len(table) == 0
        if kind in ("one frame", "two frames", "a saturated patch"):
            assert len(table) >= 3
        if kind == "a saturated patch":
            assert (table[optics.XYZ[:2]] - 1500).abs().max(axis=1).min() > 500
    elif line.startswith("train") and not complaint:
        assert kind in ("a saturated patch", "one frame", "two frames", "a strip")


def spoilt(whole, rng):
    """Cut short, or with a few bytes changed or zeroed, most often near the ends, where the headers are."""
    at = int(len(whole) ** rng.uniform()) * rng.choice([1, 1, -1]) % len(whole)
    return whole[:at] + [b"", rng.bytes(4) + whole[at + 4 :], bytes(64) + whole[at + 64 :]][rng.integers(3)]


@pytest.mark.parametrize(("name", "load"), [("scope.psf", api.load_psf), ("scope.model", api.load_model)])
def test_our_own_files_load_as_they_were_or_not_at_all(folder, name, load):
    def tensors(loaded):
        return [loaded.coefficients] if name == "scope.psf" else [*loaded.network.parameters(), loaded.psf.coefficients]

    whole, expected, rng, refused = (folder / name).read_bytes(), tensors(load(name)), np.random.default_rng(0), 0
    for _ in range(60):
        (folder / name).write_bytes(spoilt(whole, rng))
        try:
            assert all(map(torch.equal, tensors(load(name)), expected))
        except api.InputError:
            refused += 1
    assert refused > 50


def outcome_of(load, name):
    """What is loaded, or None for a refusal, which must be plain and name the file."""
    try:
        return load(name)
    except api.InputError as error:
        assert plain(str(error)) and name in str(error), error
        return None


def frames_of(name):
    with Movie(name) as movie:
        return movie[:].tolist()


def rows_in(name):
    return api.read_table(name).to_numpy().tolist()


@pytest.mark.filterwarnings("ignore::napari_oriencode.errors.ResultWarning")
@pytest.mark.parametrize(
    ("damaged", "name", "load"),
    [
        ("movie.tif", "movie.tif", api.info),
        ("camera.toml", "camera.toml", api.load_camera),
        *((damaged, "found.csv", api.read_table) for damaged in ("found.csv", "found.csv.json")),
        *((damaged, "found.hdf5", api.read_table) for damaged in ("found.hdf5", "found.yaml")),
    ],
)
def test_damaged_inputs_give_a_result_or_a_plain_message(folder, damaged, name, load):
    assert outcome_of(load, name) is not None
    whole = (folder / damaged).read_bytes()
    rng = np.random.default_rng(0)
    refused = 0
    for _ in range(60):
        (folder / damaged).write_bytes(spoilt(whole, rng))
        refused += outcome_of(load, name) is None
    assert refused >= 10


@pytest.mark.parametrize(("name", "load"), [("movie.tif", frames_of), ("found.csv", rows_in), ("found.hdf5", rows_in)])
def test_an_input_cut_anywhere_is_refused_or_gives_its_beginning_unchanged(folder, name, load):
    whole = (folder / name).read_bytes()
    expected = load(name)
    for end in np.random.default_rng(0).integers(len(whole), size=20):
        (folder / name).write_bytes(whole[:end])
        found = outcome_of(load, name) or []
        assert found == expected[: len(found)]


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: torch.save(Trap(), path),
        lambda path: safetensors.torch.save_file({"psf": torch.ones(9, 9, 9)}, path),
        lambda path: safetensors.torch.save_file({"psf": torch.ones(2)}, path, {"napari-oriencode": "[" * 10**5}),
        lambda path: shutil.copy("found.hdf5", path),
        lambda path: shutil.copy("movie.tif", path),
        os.mkdir,
    ],
    ids=["pickle", "safetensors", "nested", "hdf5", "tiff", "folder"],
)
@pytest.mark.parametrize("line", ["localize movie.tif --model foreign -o out", "train movie.tif --psf foreign -o out"])
def test_foreign_files_are_refused_and_run_no_code(folder, write, line):
    write("foreign")
    assert "foreign" in complaint_of(line)
    assert not (folder / "sprung").exists()


def hollow(path, size, start=b""):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)


def claim_rows(path, name="locs", rows=10**11):
    with h5py.File(path, "w") as file:
        file.create_dataset(name, (rows,), [("frame", "u4"), ("x", "f4"), ("y", "f4")], chunks=True)


def claim_pixels(path):
    tifffile.imwrite(path, np.zeros((8, 8), "u2"), compression="zlib", metadata=None)
    with tifffile.TiffFile(path, mode="r+b") as file:
        for tag in "ImageWidth", "ImageLength":
            file.pages.first.tags[tag].overwrite(60_000)


def claim_frames(path):
    tifffile.imwrite(path, np.zeros((8, 8), "u2"), description="ImageJ=1.5\nimages=2000000000", metadata=None)


@linux
@pytest.mark.parametrize(
    ("make", "line"),
    [
        (claim_pixels, "info big"),
        (claim_frames, "info big"),
        (claim_rows, "convert big -o out"),
        (lambda path: claim_rows(path, rows=3 * 10**8), "convert big -o out"),
        (lambda path: claim_rows(path, "data/phot"), "convert big -o out"),
        (lambda path: hollow(path, 10**11, b"frame,x [nm],y [nm]\n1,2,3\n"), "convert big -o out"),
        (lambda path: path.write_text("frame,x [nm],y [nm]" + ",a" * 10**4 + "\n1,2,3\n"), "convert big -o out"),
        (lambda path: hollow(path.with_name("found.csv.json"), 10**10), "convert found.csv -o out"),
        (lambda path: hollow(path.with_name("found.yaml"), 10**10), "convert found.hdf5 -o out"),
        (lambda path: hollow(path, 10**10, struct.pack("<Q", 10**9)), "localize movie.tif --model big -o out"),
        (lambda path: hollow(path, 10**10), "train movie.tif --camera big -o out"),
        (lambda path: hollow(path, 10**10), "train movie.tif --settings big -o out"),
        (lambda path: hollow(path.with_suffix(".mat"), 10**10), "calibrate big.mat --pixel-size 100 -o out"),
    ],
)
def test_past_a_limit_a_file_is_refused_within_a_memory_cap(folder, make, line):
    make(folder / "big")
    status, said = Victim(line, folder, more_memory=500 * 10**6).end()
    assert (status, len(said)) == (1, 1), said
    assert "limit" in said[0]
