"""Which files make up one movie: never two recordings, two channels or two planes, and never with a part missing."""

import itertools
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile

from napari_oriencode.errors import InputError
from napari_oriencode.io.movies.movie import Movie
from napari_oriencode.io.movies.selection import Selection
from napari_oriencode.pipeline.files import distinct_movies, paths
from napari_oriencode.progress import finish


def write(path, labels, **options):
    """Every pixel of a frame holds its label."""
    frames = np.array(labels, np.uint16)[..., None, None] + np.zeros((6, 7), np.uint16)
    tifffile.imwrite(path, frames, photometric="minisblack", **options)


def write_stacks(folder, *names):
    """Five frames each, labelled from 0, 100, 200 and so on."""
    for index, name in enumerate(names):
        write(folder / name, range(100 * index, 100 * index + 5), metadata={"axes": "TYX"})


def labels(path, **selection):
    with Movie(path, Selection(**selection)) as movie:
        return movie[:][:, 0, 0].tolist()


@pytest.mark.parametrize(
    ("name", "values", "axis"),
    [
        ("img_{t:09d}_{v}_000.tif", ["Cy3", "Cy5", "GFP"], "channel"),
        ("img_{t:09d}_{v}_000.tif", [1, 2], "channel"),
        ("img_{t:09d}_Default_{v:03d}.tif", range(6), "plane"),
        ("img_channel000_position000_time{t:09d}_z{v:03d}.tif", range(6), "plane"),
        ("cell_z{v}_t{t}.tif", [1, 2], "plane"),
        ("Alexa{v}_{t:04d}.tif", [488, 647], "channel"),
        ("a_{t:04d}_{v}.tif", [0, 1], "channel"),
        ("a_{n:04d}_{v}.tif", [0, 1], "channel"),
        ("a_{v}nm_{n:04d}.tif", [561, 640], "channel"),
        ("a_cam{v}_{t}.tif", [1, 2], "channel"),
        ("run{v}_{t:04d}.tif", [1, 2], "position"),
        ("a_xy{v}t{t}.tif", [1, 2, 3], "position"),
    ],
)
def test_single_frames_are_never_interleaved(tmp_path, name, values, axis):
    for count, (time, (index, value)) in enumerate(itertools.product(range(4), enumerate(values))):
        write(tmp_path / name.format(t=time, v=value, n=count), 100 * index + time)
    with pytest.raises(InputError, match=f"has {len(values)} {axis}s"):
        labels(tmp_path)
    assert labels(tmp_path, **{axis: 2}) == [100, 101, 102, 103]
    if axis == "plane":
        assert labels(tmp_path, time_point=3) == [100 * index + 2 for index in range(len(values))]


@pytest.mark.parametrize(
    "name",
    [
        lambda n: f"cell1_647_{n + 400}.tif",
        lambda n: f"img_000000000_Cy5_{n:03d}.tif",
        lambda n: f"img_channel000_position000_time000000000_z{n:03d}.tif",
        lambda n: f"bead_{n}.tif",
        lambda n: f"cell_{n:04d}.tif",
        lambda n: f"s{n}.tif",
        lambda n: f"z{50 * n}nm.tif",
        lambda n: f"a_{n}_z{1000 + 49 * n + n % 2}.tif",
        lambda n: f"a_{n}_{33 * n + n % 3}ms.tif",
        lambda n: f"a_{33 * n + n % 3}ms.tif",
        lambda n: f"12-{(n + 230) // 240:02d}-{(n + 230) // 4 % 60:02d}.{(n + 230) % 4 * 250:03d}.tif",
        lambda n: f"a_part{n // 10}_{n % 10}.tif",
    ],
    ids=lambda name: name(11),
)
def test_one_movie_stays_one_whatever_else_its_names_hold(tmp_path, name):
    for index in range(24):
        write(tmp_path / name(index), index)
    assert labels(tmp_path) == list(range(24))


@pytest.mark.parametrize(
    ("names", "axis"),
    [
        (["cell_ch1.tif", "cell_ch2.tif"], "channel"),
        (["C1-cell.tif", "C2-cell.tif"], "channel"),
        (["cell_561.tif", "cell_647.tif"], "channel"),
        (["a_Cy3.tif", "a_Cy5.tif"], "channel"),
        (["a_Pos0.tif", "a_Pos1.tif"], "position"),
        (["cell1.tif", "cell2.tif"], "position"),
        (["x146_y417.tif", "x364_y152.tif"], "position"),
        (["a_z1.tif", "a_z2.tif"], "plane"),
    ],
)
def test_a_folder_with_a_stack_for_each_channel_position_or_plane(tmp_path, names, axis):
    write_stacks(tmp_path, *names)
    with pytest.raises(InputError, match=f"has 2 {axis}s"):
        labels(tmp_path)
    assert labels(tmp_path, **{axis: 2}) == labels(tmp_path / names[1]) == list(range(100, 105))


@pytest.mark.parametrize("names", [["a_1.tif", "a_2.tif"], ["a_0-4.tif", "a_5-9.tif"], ["a.tif", "a_X2.tif"]])
def test_numbered_stacks_are_joined(tmp_path, names):
    write_stacks(tmp_path, *names)
    assert labels(tmp_path) == [*range(5), *range(100, 105)]


def test_each_channel_may_go_on_over_several_stacks(tmp_path):
    write_stacks(tmp_path, "a_ch1_1.tif", "a_ch1_2.tif", "a_ch2_1.tif", "a_ch2_2.tif")
    assert labels(tmp_path, channel=2) == [*range(200, 205), *range(300, 305)]


def test_a_wavelength_or_a_date_in_a_name_is_not_the_number_of_a_part(tmp_path):
    write_stacks(tmp_path, "a.ome.tif", "a_1.ome.tif", "a_561.ome.tif", "a_647.ome.tif", "a_20240101.ome.tif")
    assert labels(tmp_path / "a_647.ome.tif") == list(range(300, 305))
    assert labels(tmp_path / "a.ome.tif") == [*range(5), *range(100, 105)]
    with pytest.raises(InputError, match="more than one movie"):
        labels(tmp_path)


@pytest.mark.parametrize(
    ("names", "chosen", "complaint"),
    [
        (["a.tif", "a_X2.tif", "a_X4.tif"], "a.tif", "a_X3.tif is missing"),
        (["a.tif", "a_X2.tif", "a_X4.tif"], "", "a_X3.tif is missing"),
        (["a_X2.tif", "a_X3.tif"], "a_X3.tif", "a.tif is missing"),
        (["a.ome.tif", "a_2.ome.tif"], "a_2.ome.tif", "a_1.ome.tif is missing"),
        (["a_1.tif", "a_2.tif", "a_4.tif"], "", "between a_2.tif and a_4.tif is missing"),
        (["a_20ms.tif", "a_50ms.tif"], "", "different recordings"),
    ],
)
def test_a_missing_part_is_named(tmp_path, names, chosen, complaint):
    write_stacks(tmp_path, *names)
    with pytest.raises(InputError, match=complaint):
        labels(tmp_path / chosen)


def test_a_missing_frame_is_named(tmp_path):
    for index in 1, 2, 4, 5:
        write(tmp_path / f"img_{index}.tif", index)
    with pytest.raises(InputError, match=r"between img_2\.tif and img_4\.tif is missing"):
        labels(tmp_path)


def test_snapshots_are_not_taken_for_the_movie_beside_them(tmp_path):
    write_stacks(tmp_path, "movie.tif")
    for index in 1, 2:
        write(tmp_path / f"snap_{index}.tif", index)
    with pytest.raises(InputError, match="more than one movie"):
        labels(tmp_path)


@pytest.mark.parametrize(
    "options",
    [{"imagej": True}, {"imagej": True, "metadata": {"mode": "composite"}}, {"ome": True}],
    ids=["ImageJ", "as newer tifffiles mark it", "OME"],
)
def test_planes_that_were_given_no_name_are_frames(tmp_path, options):
    write(tmp_path / "a.tif", range(5), **options)
    assert labels(tmp_path / "a.tif") == list(range(5))


@pytest.mark.parametrize(("version", "channels"), [("1.54f", 6), ("1.11a", 3)])
def test_a_composites_planes_are_channels(tmp_path, version, channels):
    header = f"ImageJ={version}\nimages={channels}\nchannels={channels}\nmode=composite\n"
    write(tmp_path / "a.tif", range(channels), description=header, metadata=None)
    assert labels(tmp_path / "a.tif", channel=2) == [1]


def test_a_series_that_is_queued_twice_is_read_once(tmp_path):
    (tmp_path / "c").mkdir()
    write_stacks(tmp_path, "a.ome.tif", "a_1.ome.tif", "a_647.ome.tif", "b.tif", "c/c.tif", "c/c_X2.tif")
    queue = ["a_1.ome.tif", "b.tif", "a.ome.tif", "a_647.ome.tif", "c", "c/c_X2.tif", "c/../b.tif"]
    said = []
    kept = finish(distinct_movies([tmp_path / name for name in queue]), said.append)
    assert [path.name for path in kept] == ["a_1.ome.tif", "b.tif", "a_647.ome.tif", "c"]
    assert sum("same recording" in progress.note for progress in said) == 3


def test_wildcards_are_expanded_in_numeric_order(tmp_path, monkeypatch):
    (folder := tmp_path / "day [1]").mkdir()
    for name in "a10.tif", "a9.tif", "._a9.tif", "a9.csv":
        (folder / name).touch()
    assert paths(folder / "*.tif") == [folder / "a9.tif", folder / "a10.tif"]
    monkeypatch.chdir(folder)
    assert paths(["b.tif", "a?.tif"]) == [Path("b.tif"), Path("a9.tif")]
    with pytest.raises(InputError, match="No file matches"):
        paths("*.nd2")


@pytest.mark.skipif(sys.platform != "linux", reason="it uses Linux's list of open files")
def test_long_series_and_many_movies_keep_few_files_open(tmp_path):
    import resource

    write_stacks(tmp_path, "a.tif", *(f"a_X{number}.tif" for number in range(2, 31)), "b.tif")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    highest = max(int(path.name) for path in Path("/proc/self/fd").iterdir())
    resource.setrlimit(resource.RLIMIT_NOFILE, (highest + 8, limits[1]))
    try:
        movies = [Movie(tmp_path / name) for name in ["a.tif", *["b.tif"] * 30]]
        assert [len(movie[:]) for movie in movies] == [150, *[5] * 30]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_files_that_one_header_joins_are_one_recording_whatever_their_names(tmp_path):
    files = [tmp_path / "left.ome.tif", tmp_path / "right.ome.tif"]
    links = "".join(
        f'<TiffData FirstC="{index}" IFD="0" PlaneCount="5"><UUID FileName="{path.name}">urn:uuid:{index}</UUID>'
        "</TiffData>"
        for index, path in enumerate(files)
    )
    for index, path in enumerate(files):
        header = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{index}"><Image ID="Image:0"><Pixels ID="Pixels:0" '
            f'Type="uint16" DimensionOrder="XYTCZ" SizeX="7" SizeY="6" SizeC="2" SizeZ="1" SizeT="5">'
            f"{links}</Pixels></Image></OME>"
        )
        write(path, range(100 * index, 100 * index + 5), description=header, metadata=None)
    assert labels(tmp_path, channel=2) == labels(files[0], channel=2) == list(range(100, 105))
    assert finish(distinct_movies(files)) == files[:1]
