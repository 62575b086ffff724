import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from napari_oriencode.api import Selection, info
from napari_oriencode.errors import InputError
from napari_oriencode.io.movies.movie import Movie

FRAMES = np.random.default_rng(0).integers(0, 60000, (12, 17, 23), np.uint16)


def read(path, **selection):
    with Movie(path, Selection(**selection)) as movie:
        return movie[:]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bigtiff": True},
        {"byteorder": ">"},
        {"compression": "zlib"},
        {"compression": "lzw"},
        {"imagej": True},
        {"imagej": True, "truncate": True},
        {"metadata": None},
        {"ome": True, "metadata": {"axes": "TYX"}},
    ],
    ids=str,
)
def test_every_kind_of_tiff_gives_the_same_frames(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.TIFF", FRAMES, **options)
    with Movie(tmp_path / "a.TIFF") as movie:
        assert movie.shape == FRAMES.shape
        np.testing.assert_array_equal(movie[5:99], FRAMES[5:])


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint32", "float32"])
def test_every_depth(tmp_path, dtype):
    tifffile.imwrite(tmp_path / "a.tif", (FRAMES % 250).astype(dtype))
    np.testing.assert_array_equal(read(tmp_path / "a.tif"), FRAMES % 250)


def test_frames_appended_one_by_one(tmp_path):
    for frame in FRAMES:
        tifffile.imwrite(tmp_path / "a.tif", frame, append=True)
    np.testing.assert_array_equal(read(tmp_path / "a.tif"), FRAMES)


def test_a_folder_is_read_in_numeric_order_without_its_clutter(tmp_path):
    for index, frame in enumerate(FRAMES):
        tifffile.imwrite(tmp_path / f"img_{index}.{'TIF' if index % 2 else 'tif'}", frame)
    (tmp_path / "._img_0.tif").write_bytes(b"macOS")
    tifffile.imwrite(tmp_path / "widefield.tif", FRAMES[0])
    (tmp_path / "notes.txt").write_text("100 mW")
    np.testing.assert_array_equal(read(tmp_path), FRAMES)


def test_frames_are_read_only_when_asked_for(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((12, 128, 128), np.uint16))
    with Movie(tmp_path / "a.tif") as movie:
        tifffile.memmap(tmp_path / "a.tif")[5] = 7
        assert (movie[5:6] == 7).all()


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda path: None, "no file or folder"),
        (lambda path: path.touch(), "is empty"),
        (lambda path: path.write_text("frame,x,y\n1,2,3\n"), "not a TIFF"),
        (lambda path: path.write_bytes(b"II*\0"), "not a TIFF"),
        (lambda path: path.write_bytes(b"II*\0\0\0\0\0"), "not a TIFF"),
        (lambda path: path.mkdir(), "no TIFF files"),
        (lambda path: tifffile.imwrite(path, np.zeros((8, 8, 3), np.uint8)), "colour"),
        (lambda path: tifffile.imwrite(path, np.zeros((2, 9000), np.uint8)), "limit is 8192"),
        (lambda path: tifffile.imwrite(path, np.full((5, 8, 8), np.nan, np.float32)), "not numbers"),
        (
            lambda path: tifffile.imwrite(path, FRAMES.reshape(6, 2, 17, 23), imagej=True),
            "2 channels. Choose a channel",
        ),
    ],
)
def test_what_is_no_movie_is_named_with_the_cause(tmp_path, make, complaint):
    make(tmp_path / "bad.tif")
    with pytest.raises(InputError, match=complaint) as caught:
        read(tmp_path / "bad.tif")
    assert "bad.tif" in str(caught.value)


@pytest.mark.parametrize("opened", ["a.ome.tif", "a_2.ome.tif"])
def test_a_recording_over_several_files_is_read_once_in_numeric_order(tmp_path, opened):
    frames = np.concatenate([FRAMES, FRAMES[::-1] // 2])
    for index in range(12):
        name = f"a_{index}.ome.tif" if index else "a.ome.tif"
        tifffile.imwrite(tmp_path / name, frames[2 * index : 2 * index + 2], metadata={"axes": "TYX"})
    np.testing.assert_array_equal(read(tmp_path), frames)
    tifffile.imwrite(tmp_path / "a_beads.ome.tif", FRAMES, metadata={"axes": "TYX"})
    np.testing.assert_array_equal(read(tmp_path / opened), frames)
    with pytest.raises(InputError, match="more than one movie"):
        read(tmp_path)


def test_files_that_their_ome_header_joins_are_not_joined_twice(tmp_path):
    names = ["a.ome.tif", "a_1.ome.tif"]
    links = "".join(
        f'<TiffData FirstT="{6 * i}" IFD="0" PlaneCount="6"><UUID FileName="{name}">urn:uuid:{i}</UUID></TiffData>'
        for i, name in enumerate(names)
    )
    for index, name in enumerate(names):
        header = (
            f'<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{index}">'
            '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint16" SizeX="23" SizeY="17" '
            f'SizeC="1" SizeZ="1" SizeT="12"><Channel ID="Channel:0:0" SamplesPerPixel="1"/>{links}'
            "</Pixels></Image></OME>"
        )
        tifffile.imwrite(tmp_path / name, FRAMES[6 * index : 6 * index + 6], description=header, metadata=None)
    np.testing.assert_array_equal(read(tmp_path / "a.ome.tif"), FRAMES)
    (tmp_path / "a_1.ome.tif").unlink()
    with Movie(tmp_path / "a.ome.tif") as movie:
        assert (movie.shape[0], movie.cut) == (6, True)


def test_numbered_experiments_beside_each_other_stay_apart(tmp_path):
    for name in "cell.tif", "cell_1.tif", "run_1.ome.tif", "run_2.ome.tif":
        tifffile.imwrite(tmp_path / name, FRAMES, metadata={"axes": "TYX"})
    assert len(read(tmp_path / "cell.tif")) == len(read(tmp_path / "run_1.ome.tif")) == len(FRAMES)


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_channels_and_planes_are_chosen_and_never_interleaved(tmp_path, kind):
    data = FRAMES.reshape(3, 2, 2, 17, 23)
    tifffile.imwrite(tmp_path / "a.tif", data, metadata={"axes": "TZCYX"}, **{kind: True})
    np.testing.assert_array_equal(read(tmp_path / "a.tif", channel=2, plane=1), data[:, 0, 1])
    np.testing.assert_array_equal(read(tmp_path / "a.tif", channel=1, time_point=3), data[2, :, 0])
    assert info(tmp_path / "a.tif").items() >= {"frames": 3, "channels": 2, "planes": 2}.items()
    for selection, complaint in ({"channel": 1}, "Choose a plane"), ({"channel": 3, "plane": 1}, "no channel 3"):
        with pytest.raises(InputError, match=complaint):
            read(tmp_path / "a.tif", **selection)


def test_an_ome_files_images_are_positions(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        for half in FRAMES[:6], FRAMES[6:]:
            file.write(half, metadata={"axes": "TYX"})
    np.testing.assert_array_equal(read(tmp_path / "a.ome.tif", position=2), FRAMES[6:])


@pytest.mark.parametrize(
    "name", ["img_channel00{c}_position000_time{t:09d}_z000.tif", "img_{t:09d}_{colour}_000.tif", "cellt{t}c{c}.tif"]
)
def test_a_folders_channels_are_told_by_their_names(tmp_path, name):
    for index, frame in enumerate(FRAMES):
        tifffile.imwrite(tmp_path / name.format(t=index // 2, c=index % 2, colour=["Cy3", "GFP"][index % 2]), frame)
    np.testing.assert_array_equal(read(tmp_path, channel=2), FRAMES[1::2])


def write_page_by_page(path, **options):
    with tifffile.TiffWriter(path) as file:
        for frame in FRAMES:
            file.write(frame, metadata=None, **options)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: tifffile.imwrite(path, FRAMES),
        lambda path: tifffile.imwrite(path, FRAMES, imagej=True),
        lambda path: tifffile.imwrite(path, FRAMES, imagej=True, truncate=True),
        lambda path: tifffile.imwrite(path, FRAMES, compression="zlib"),
        lambda path: tifffile.imwrite(path, FRAMES, ome=True, metadata={"axes": "TYX"}),
        lambda path: tifffile.imwrite(path, FRAMES, metadata=None, bigtiff=True),
        write_page_by_page,
    ],
    ids=["plain", "ImageJ", "one directory", "compressed", "OME", "bare", "page by page"],
)
def test_a_movie_cut_short_gives_its_whole_frames_and_says_so(tmp_path, write):
    write(path := tmp_path / "a.tif")
    assert not info(path)["cut_short"]
    with tifffile.TiffFile(path) as tiff:
        end = tiff.series[0].dataoffset and tiff.series[0].dataoffset + 7 * FRAMES[0].nbytes
        end = end or tiff.pages[7].dataoffsets[0]
    path.write_bytes(path.read_bytes()[: end + 100])
    with Movie(path) as movie:
        np.testing.assert_array_equal(movie[:], FRAMES[:7])
        assert "cut short" in movie.notes[0]


def test_a_range_of_frames_and_a_region(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", FRAMES)
    np.testing.assert_array_equal(read(tmp_path / "a.tif", frames="3-5", region="4, 2, 10, 8"), FRAMES[2:5, 2:10, 4:14])
    for selection in {"frames": "5-13"}, {"frames": "5-4"}, {"region": "20,0,4,4"}:
        with pytest.raises(InputError, match="has 12 frames of 23 x 17"):
            read(tmp_path / "a.tif", **selection)


@pytest.mark.parametrize(
    ("frames", "chosen"),
    [
        ("1-12:2", np.s_[0:12:2]),
        ("2-:2", np.s_[1::2]),
        (" 3 - 10 : 3", np.s_[2:10:3]),
        ("5-", np.s_[4:]),
        *((f"2{between}4", np.s_[1:4]) for between in "-,;: "),
    ],
)
def test_frames_with_a_step_or_an_open_end(tmp_path, frames, chosen):
    tifffile.imwrite(tmp_path / "a.tif", FRAMES)
    stored = Selection(**Selection(frames=frames).model_dump())
    with Movie(tmp_path / "a.tif", stored) as movie:
        np.testing.assert_array_equal(movie[:], FRAMES[chosen])
        np.testing.assert_array_equal(movie[1:2][0], FRAMES[movie.origin[0] + movie.frame_step])


@pytest.mark.parametrize("frames", ["1:2:12", "1-12:0", "1-12:-1", "-5", "7", "1-12:"])
def test_frames_that_could_mean_anything_are_refused(frames):
    with pytest.raises(ValueError, match="should look like"):
        Selection(frames=frames)


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "resolution": (1 / 0.127,) * 2, "metadata": {"unit": "um", "zunit": "nm", "spacing": 20}},
        {
            "imagej": True,
            "resolution": (1 / 0.127, 1 / 127),
            "metadata": {"unit": "um", "yunit": "nm", "spacing": 0.02},
        },
        {"imagej": True, "resolution": (1 / 0.127,) * 2, "metadata": {"unit": "um", "spacing": 0.02, "axes": "ZYX"}},
        {
            "ome": True,
            "metadata": {"PhysicalSizeX": 127, "PhysicalSizeXUnit": "nm", "PhysicalSizeZ": 0.02, "axes": "ZYX"},
        },
    ],
    ids=["ImageJ with a z unit", "ImageJ with a y unit", "ImageJ", "OME"],
)
def test_pixel_size_and_z_step_are_read(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", FRAMES, **options)
    assert info(tmp_path / "a.tif").items() >= {"pixel_size_nm": 127, "z_step_nm": 20}.items()


@given(
    st.tuples(st.integers(1, 12), st.integers(5, 40), st.integers(5, 40)),
    st.sampled_from(["u1", "i2", "u2", "u4", "f4"]),
    st.fixed_dictionaries(
        {"bigtiff": st.booleans(), "byteorder": st.sampled_from("<>"), "compression": st.sampled_from([None, "zlib"])}
    ),
    st.data(),
)
def test_any_part_of_any_stack_is_read_as_it_was_written(tmp_path_factory, shape, dtype, options, data):
    path, frames = (
        tmp_path_factory.mktemp("any") / "a.tif",
        np.random.default_rng(0).uniform(0, 250, shape).astype(dtype),
    )
    tifffile.imwrite(path, frames, photometric="minisblack", **options)
    first, top, left = (data.draw(st.integers(0, size - 1)) for size in shape)
    part = Selection(frames=f"{first + 1}-{shape[0]}", region=f"{left},{top},{shape[2] - left},{shape[1] - top}")
    with Movie(path, part) as movie:
        np.testing.assert_array_equal(movie[:], frames[first:, top:, left:])
