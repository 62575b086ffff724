import numpy as np
import pytest
import tifffile

from napari_oriencode.errors import InputError
from napari_oriencode.io.movie import Movie

FRAMES = np.random.default_rng(0).integers(0, 60000, (12, 17, 23), np.uint16)


def read(path):
    with Movie(path) as movie:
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
    (tmp_path / "notes.txt").write_text("100 mW")
    np.testing.assert_array_equal(read(tmp_path), FRAMES)


def test_frames_are_read_only_when_asked_for(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros_like(FRAMES))
    with Movie(tmp_path / "a.tif") as movie:
        tifffile.memmap(tmp_path / "a.tif")[11] = 7
        assert (movie[11:12] == 7).all()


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
        (lambda path: tifffile.imwrite(path, FRAMES.reshape(6, 2, 17, 23), imagej=True), "several channels"),
    ],
)
def test_what_is_no_movie_is_named_with_the_cause(tmp_path, make, complaint):
    make(tmp_path / "bad.tif")
    with pytest.raises(InputError, match=complaint) as caught:
        read(tmp_path / "bad.tif")
    assert "bad.tif" in str(caught.value)
