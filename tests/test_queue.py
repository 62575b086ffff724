"""Jobs that meet one movie, or one output, twice."""

from pathlib import Path

import optics
import pytest
import tifffile

from napari_oriencode import api
from napari_oriencode.pipeline import localizing
from napari_oriencode.progress import finish

MODEL = Path(__file__).parent / "stored" / "format-2.model"
QUICK = {"check": False, "wif": False, "device": "cpu"}


@pytest.fixture(autouse=True)
def _series(tmp_path, monkeypatch):
    """Two files of six frames, localized in segments of four."""
    monkeypatch.chdir(tmp_path)
    for limit in "_FEWEST_FRAMES", "_MOST_FRAMES":
        monkeypatch.setattr(f"napari_oriencode.localization.cutting.{limit}", 4)
    frames = optics.expose(optics.blinking(12)[0])
    tifffile.imwrite("a.ome.tif", frames[:6], metadata={"axes": "TYX"})
    tifffile.imwrite("a_1.ome.tif", frames[6:], metadata={"axes": "TYX"})


def test_a_wildcard_over_the_files_of_one_series_gives_one_table():
    api.localize_to_file("*.tif", MODEL, "out", **QUICK)
    (table,) = Path("out").glob("*.csv")
    assert api.read_table(table).attrs["movie"]["frames"] == 12


@pytest.mark.parametrize("name", ["a.csv", "a.hdf5"])
def test_a_second_job_to_one_output_stops_and_the_first_ends_well(name):
    first = localizing.localize_to_file("a.ome.tif", MODEL, name, **QUICK)
    next(progress for progress in first if progress.sight)
    kept = set(Path(f"{name}.unfinished").iterdir())
    with pytest.raises(api.InputError, match="Another job is writing"):
        api.localize_to_file("a.ome.tif", MODEL, name, selection=api.Selection(frames="1-4"), **QUICK)
    assert kept and all(part.exists() for part in kept)
    finish(first)
    assert api.read_table(name)["frame"].max() > 4
    assert not Path(f"{name}.unfinished").exists()
