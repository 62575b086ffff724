"""A finished result is never lost, and no job harms another's."""

import errno
import os
import shutil
from pathlib import PureWindowsPath

import pandas as pd
import pytest

from napari_oriencode import api
from napari_oriencode.api import InputError
from napari_oriencode.io import atomic
from napari_oriencode.io.journal import Journal

ROWS = pd.DataFrame({"frame": [1, 2], "x [nm]": [500.0, 600.0], "y [nm]": [700.0, 800.0]})
ROWS.attrs = {"camera": {"pixel_size_nm": 160}}


@pytest.fixture
def hold(monkeypatch):
    """Make renames fail while `held(target)` is true, as when a virus scanner has the file."""
    monkeypatch.setattr(atomic, "_PAUSES_S", (0, 0, 0))
    rename = os.replace

    def hold(held):
        def replace(source, target):
            if held(target):
                raise PermissionError(errno.EACCES, "Access is denied")
            rename(source, target)

        monkeypatch.setattr(os, "replace", replace)

    return hold


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_rename_that_fails_for_a_while_is_tried_again(tmp_path, hold):
    failures = iter([True, True, False] * 3)
    hold(lambda _: next(failures))
    api.export(ROWS, tmp_path / "a.csv")
    assert names(tmp_path) == ["a.csv", "a.csv.json"]
    journal = Journal(tmp_path / "b.csv", "key")
    journal.keep(range(5), ROWS)
    assert journal.recall(0)[0] == range(5)


@pytest.mark.parametrize("name", ["a.csv", "a.hdf5"])
@pytest.mark.parametrize("held", ["the old file", "the new file"])
def test_a_result_that_cannot_take_its_name_is_kept_with_its_record(tmp_path, hold, name, held):
    (tmp_path / name).write_text("earlier")
    hold(lambda target: held == "the new file" or str(target) == str(tmp_path / name))
    with pytest.raises(InputError, match="The result is safe") as caught:
        api.export(ROWS, tmp_path / name)
    (kept,) = tmp_path.glob(f"finished-*-{name}")
    assert kept.name in str(caught.value)
    assert (tmp_path / name).read_text() == "earlier"
    table = api.read_table(kept)
    assert (table["x [nm]"].tolist(), table.attrs["camera"]) == ([500, 600], {"pixel_size_nm": 160})


def test_a_result_that_cannot_even_be_copied_outlives_the_next_job(tmp_path, hold, monkeypatch):
    hold(lambda _: True)
    monkeypatch.setattr(shutil, "copyfile", os.replace)
    with pytest.raises(InputError, match="The result is safe") as caught, atomic.replacing(tmp_path / "a") as first:
        first.write_text("hours of work")
    assert first.name in str(caught.value)
    hold(lambda _: False)
    with atomic.replacing(tmp_path / "a") as second:
        second.write_text("more")
    assert first.read_text() == "hours of work"


def test_a_second_job_leaves_the_firsts_partial_file_alone(tmp_path):
    path = tmp_path / "a.csv"
    with atomic.replacing(path) as first:
        first.write_text("first")
        with pytest.raises(InputError, match="Another job is writing"):
            api.export(ROWS, path)
        api.export(ROWS, tmp_path / "b.csv")
        # One that had passed its checks before the first began to write.
        with atomic.replacing(path) as second:
            second.write_text("second")
    assert (path.read_text(), names(tmp_path)) == ("first", ["a.csv", "b.csv", "b.csv.json"])


def test_a_second_job_leaves_the_firsts_resume_folder_alone(tmp_path):
    path = tmp_path / "a.hdf5"
    first = Journal(path, "first")
    second = Journal(path, "second")
    with atomic.sole_writer(path):
        first.keep(range(5), ROWS)
        with pytest.raises(InputError, match="Another job is writing"), atomic.sole_writer(path):
            pass
        second.clear()
        assert first.recall(0)[0] == range(5)
    second.clear()
    assert not names(tmp_path)


def test_a_name_near_the_longest_that_a_disk_takes(tmp_path):
    api.export(ROWS, path := tmp_path / f"{'a' * 244}.csv")
    assert len(api.read_table(path)) == 2


@pytest.mark.parametrize(
    ("start", "spelt"), [("D:\\", "\\\\?\\D:\\"), ("\\\\server\\share\\", "\\\\?\\UNC\\server\\share\\")]
)
def test_a_path_too_long_for_windows_is_given_its_extended_spelling(start, spelt):
    rest = "day\\" * 60 + "a.csv.unfinished"
    assert atomic.extended(PureWindowsPath(start + rest)) == spelt + rest
    assert atomic.extended(PureWindowsPath(spelt + rest)) == spelt + rest
    assert atomic.extended(PureWindowsPath(start + "a.csv")) == start + "a.csv"
