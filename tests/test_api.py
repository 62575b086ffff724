"""What the Python functions pass on to their caller."""

import inspect
import logging
import warnings

import pytest

from napari_oriencode import api
from napari_oriencode.progress import Progress, warn


def chatty_job(ended, word="late"):
    try:
        for done in 0, 0.5:
            yield Progress("Working", done, "A note, 100 % of it.")
            yield from warn([f"It is {word}."], "Working", done)
        return word
    finally:
        ended.append(True)


def test_each_warning_note_and_step_reaches_the_caller(caplog):
    steps = []
    with caplog.at_level(logging.INFO, "napari_oriencode"), pytest.warns(api.ResultWarning) as caught:
        assert api._blocking(chatty_job)([], word="dark", progress=steps.append) == "dark"
    assert [(str(warning.message), warning.filename) for warning in caught] == [("It is dark.", __file__)]
    assert caplog.messages == ["A note, 100 % of it."]
    assert [step.done for step in steps] == [0, 0, 0.5, 0.5]
    assert [(step.note[:2], step.warning) for step in steps if step.note] == [("A ", False), ("It", True)]


def test_a_warning_that_is_made_an_error_ends_the_job():
    ended = []
    with warnings.catch_warnings(action="error"), pytest.raises(api.ResultWarning):
        api._blocking(chatty_job)(ended)
    assert ended


@pytest.mark.parametrize("name", ["calibrate", "train", "localize", "run", "wif", "merge", "convert", "read_table"])
def test_the_jobs_show_their_progress_keyword(name):
    assert "progress" in inspect.signature(getattr(api, name)).parameters


def test_real_jobs_warn_and_name_their_device(tmp_path, lab):
    table = lab.truth[:10].assign(**{"x [nm]": lambda rows: rows["x [nm]"].mask(rows.index == 3)})
    table.to_csv(tmp_path / "a.csv", index=False)
    steps = []
    with pytest.warns(api.ResultWarning, match="1 of"):
        assert len(api.read_table(tmp_path / "a.csv")) == 9
    with pytest.warns(api.ResultWarning, match="1 of"):
        api.wif(lab.movie, table, lab.psf, lab.camera, device="cpu", progress=steps.append)
    assert "Running on the CPU." in [step.note for step in steps]
