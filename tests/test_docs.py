"""The manual's commands and examples are run, and its links and options looked up."""

import re
import shlex
import shutil
from pathlib import Path

import optics
import pytest
import tifffile

from napari_oriencode import api
from napari_oriencode.cli import main

ROOT = Path(__file__).parent.parent
PAGES = {path: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
TEXT = "\n".join(PAGES.values())
# Lines of code blocks, and commands in the text that are complete: they name a file and have no placeholder.
COMMANDS = {
    *re.findall(r"^    oriencode (\w[^#\n]*)", TEXT, re.M),
    *re.findall(r"`oriencode (\w+ [^`A-Z]*\.\w[^`A-Z]*)`", TEXT),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory, lab, model):
    folder, flat = tmp_path_factory.mktemp("manual"), optics.blinking(spot=optics.round_spot)
    for path in lab.movie, lab.camera, lab.psf, lab.model:
        shutil.copy(path, folder)
    shutil.copy(lab.movie, folder / "second.tif")
    for name in "beads.tif", "more-beads.tif":
        light = optics.bead_light(optics.BEADS, heights=range(900, -901, -10))
        tifffile.imwrite(folder / name, optics.expose(light))
    tifffile.imwrite(folder / "flat.tif", optics.expose(flat[0]))
    flat[1].drop(columns="z [nm]").to_csv(folder / "theirs-2d.csv", index=False)
    lab.truth.to_csv(folder / "theirs.csv", index=False)
    (folder / "mine.csv").write_text("frame,x,y\n1,12.5,20.25\n2,13.5,20.75\n")
    table = optics.with_fiducial(optics.localized(800), [9000.0, 500, 0], drift=lambda t: 0 * t)
    for name in "locs.csv", "truth.csv", "theirs.hdf5":
        api.export(table, folder / name)
    return folder


@pytest.fixture(autouse=True)
def folder(tmp_path, files, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "copy"))
    monkeypatch.setattr("napari_oriencode.training.schedule.DEFAULT_STEPS", 2)


@pytest.mark.parametrize("line", sorted(line for line in COMMANDS if "--scheduler" not in line))
def test_a_command(line, capsys):
    words = shlex.split(line)
    output = Path(words[words.index("-o") + 1]) if "-o" in words else None
    if output:
        output.unlink(missing_ok=True)
    main(words)
    assert output.exists() if output else capsys.readouterr().out


def test_the_python_example():
    (example,) = re.findall(r"```python\n(from napari_oriencode.*?)```", TEXT, re.S)
    Path("locs.csv").unlink()
    exec(example, {})
    assert api.read_table("locs.csv")["wif"].min() > 0.5


def test_the_camera_file():
    (example,) = re.findall(r"```toml\n(.*?)```", TEXT, re.S)
    Path("example.toml").write_text(example, encoding="utf-8")
    assert api.load_camera("example.toml").optics.sample_index == 1.333


def test_every_command_and_option_that_is_named_exists(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    for_users = "\n".join(text for path, text in PAGES.items() if path.stem != "performance").replace("--gres", "")
    for command in {*re.findall(r"(?:`|^    )oriencode ([a-z]+)", for_users, re.M)}:
        main([command, "--help"])
        said = capsys.readouterr().out
        assert f"Usage: oriencode {command}" in said
        for_users += "\0" + said
    named, offered = ({*re.findall(r"(?<![\w-])--[a-z][\w-]+", part)} for part in for_users.split("\0", 1))
    assert named - offered <= {"--help"}


def test_every_link_leads_somewhere():
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            path = (page.parent / target).resolve() if target else page
            titles = re.findall(r"^#+ (.*)", PAGES.get(path, ""), re.M)
            assert path.exists(), f"{page.name}: {target}"
            assert anchor in {"", *(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)}
