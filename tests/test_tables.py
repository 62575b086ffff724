import h5py
import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from napari_oriencode import api
from napari_oriencode.api import InputError
from napari_oriencode.cli import main

CLEAN = '"frame","x [nm]","y [nm]","z [nm]","intensity [photon]"\n1,1234.5,80.25,-100,2500\n1002,20000,7.125,0.5,900\n'
VALUES = [[1, 1234.5, 80.25, -100, 2500], [1002, 20000, 7.125, 0.5, 900]]
COLUMNS = ["frame", "x [nm]", "y [nm]", "z [nm]", "intensity [photon]"]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def read(tmp_path, text, **options):
    (tmp_path / "a.csv").write_bytes(text.encode())
    return api.read_table(tmp_path / "a.csv", **options)


def requoted(line):
    return '"' + line.replace('"', '""') + '"'


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.upper(),
        CLEAN.replace('"', "").replace("[", "(").replace("]", ")"),
        GERMAN,
        GERMAN.replace("1234", "1.234").replace("20000", "20.000").replace("1002", "1.002"),
        CLEAN.replace("1234.5", '"1,234.5"').replace("-100", "\u2212100"),
        "Cell 3, day 2\n\n" + CLEAN.replace("\n", "\n,,,,\n\n"),
        "sep=;\n" + GERMAN,
        CLEAN.replace(CLEAN.splitlines()[0], requoted(CLEAN.splitlines()[0])),
        "\n".join(map(requoted, CLEAN.splitlines())),
        "frame,x [µm],y [um],z [nm],intensity [photon]\n1,1.2345,0.08025,-100,2500\n1002,20,0.007125,0.5,900",
    ],
)
def test_a_table_that_has_been_through_a_spreadsheet_reads_as_the_clean_one(tmp_path, text):
    table = read(tmp_path, text)
    assert list(table) == ["id", *COLUMNS]
    np.testing.assert_allclose(table[COLUMNS], VALUES)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "no header line"),
        ("frame;x [nm];y [nm]\n1;1.234;2.500\n", "'1.234' could be a fraction or a number of thousands"),
        ("frame,x [nm],y [nm]\n1,12,5,25,5\n", "more cells than its header"),
        ("frame,x [nm],y [nm]\n1,12.5,25\n2,13", "cut short"),
        ("frame,x [nm],y [nm]\n1,1200.5,3400.5\n2,1210.5,34", "cut short"),
        ("frame,x [nm],y [nm]\n1,12.5,\n2,,7\n", "No row of a.csv"),
        ("Channel Name\tX\tY\tXc\tYc\tFrame\n647\t1200.5\t3400.5\t1190.5\t3380.5\t1\n", "N-STORM"),
        ("frame,x [um],y [um],z\n1,1.25,2.5,0.3\n", "unit of 'z'"),
        ("frame,x [nm],y [nm]\n1,12.5,25\n2,#REF!,7\n", "holds '#REF!'"),
        ("frame;x [nm];y [nm]\n1;12.5;25,5\n", "holds '25,5'"),
        ("frame,x,y\n1,12.5,25\n", "unit of 'x'"),
        ("frame,x [px],y [px]\n1,12.5,25\n", "Give the pixel size"),
        ("x [nm],y [nm]\n12.5,25\n", "no values for 'frame'"),
        ("frame,x [nm],X [nm],y [nm]\n1,2,3,4\n", "two columns"),
        ("frame,x [nm],y [nm]\n1.5,2,3\n", "whole numbers"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(tmp_path, text, complaint):
    with pytest.raises(InputError, match=complaint):
        read(tmp_path, text)


@pytest.mark.parametrize(
    "text",
    [
        "frame,x [nm],y [nm],z [nm]\n5,560,1200,100\n",
        "frame,x [px],y [px],z [nm]\n5,3.5,7.5,100\n",
        "frame,x,y,z,lpx,lpy\n4,3,7,100,0.1,0.1\n",
        "frame,xnm,ynm,znm,phot\n5,640,1280,100,900\n",
        '# DECODE\n# {"version": "0.10"}\n# {"xy_unit": "px", "px_size": [160.0, 160.0]}\nx,y,z,frame_ix\n7,3,100,4\n',
        "frame,xnm,ynm,znm,photon,prob\n5,560,1200,100,900,1.1\n",
    ],
    ids=["ThunderSTORM", "in pixels", "Picasso", "SMAP", "DECODE", "LiteLoc"],
)
def test_the_middle_of_column_3_and_row_7_in_the_fifth_frame(tmp_path, text):
    assert read(tmp_path, text, pixel_size_nm=160)[COLUMNS[:4]].to_numpy().tolist() == [[5, 560, 1200, 100]]


def table_of(rows):
    table = pd.DataFrame(rows, columns=COLUMNS[:4], dtype=float).assign(**{"uncertainty_xy [nm]": 16.0})
    table.attrs = {"camera": {"pixel_size_nm": 160}}
    return table


@given(st.lists(st.tuples(st.integers(1, 10**6), *[st.floats(-500, 80_000)] * 2, st.floats(-900, 900)), max_size=5))
def test_positions_survive_every_format(tmp_path_factory, rows):
    table, folder = table_of(rows), tmp_path_factory.mktemp("tables")
    for name, format in ("a.csv", None), ("b.csv", "smap"), ("c.hdf5", None):
        api.export(table, folder / name, format)
        again = api.read_table(folder / name)
        np.testing.assert_allclose(again[COLUMNS[:4]].to_numpy(float), table[COLUMNS[:4]].to_numpy(float), atol=0.02)


def test_picassos_file_is_in_pixels_from_the_first_centre_and_loses_no_row(tmp_path):
    api.export(table_of([(5, 560, 1200, 100), (1, 20, 9000, 0)]), tmp_path / "a.hdf5")
    with h5py.File(tmp_path / "a.hdf5") as file:
        locs = file["locs"][:]
    facts = yaml.safe_load((tmp_path / "a.yaml").read_text())
    assert [locs[0][name] for name in ("frame", "x", "y", "z", "lpx")] == pytest.approx([4, 3, 7, 100, 0.1])
    assert locs["x"].min() == 0
    assert (facts["Pixelsize"], facts["Frames"], facts["Height"] > locs["y"].max()) == (160, 5, True)


def test_rows_that_picasso_would_drop_are_not_written(tmp_path):
    with pytest.raises(InputError, match="silently drop the 1 rows"):
        api.export(table_of([(1, 500, 500, 0)] * 2).assign(chi2=[1, np.nan]), tmp_path / "a.hdf5")
    assert not list(tmp_path.iterdir())


def test_a_python_tag_in_picassos_yaml_builds_nothing(tmp_path):
    api.export(table_of([(1, 500, 500, 0)]), tmp_path / "a.hdf5")
    with (tmp_path / "a.yaml").open("a") as file:
        file.write(f"---\nFolder: !!python/object/apply:os.mkdir ['{tmp_path / 'made'}']\n")
    assert len(api.read_table(tmp_path / "a.hdf5")) == 1
    assert not (tmp_path / "made").exists()


def test_other_columns_are_kept_and_text_stays_text(tmp_path):
    (tmp_path / "a.csv").write_text("frame,x [nm],y [nm],chi2,label\n0,1.5,2,0.000012,=1+1\n1,3,4,7,mito\n")
    api.convert(tmp_path / "a.csv", tmp_path / "b.csv")
    written = pd.read_csv(tmp_path / "b.csv")
    assert written[["frame", "chi2", "label"]].to_numpy().tolist() == [[1, 0.000012, "'=1+1"], [2, 7, "mito"]]
    with pytest.raises(InputError, match="is an input"):
        api.convert(tmp_path / "a.csv", tmp_path / "a.csv")


def test_a_long_table_is_read_in_blocks_and_a_late_word_makes_a_column_text(tmp_path, monkeypatch):
    monkeypatch.setattr("napari_oriencode.io.tables.spreadsheet._BLOCK_BYTES", 1000)
    lines = [f"{index + 1};{index},5;7,25;{index};{index}" for index in range(900)]
    (tmp_path / "a.csv").write_text("\n".join(["frame;x [nm];y [nm];cell;note", *lines, ";;;;", "901;1;2;3;end"]))
    table = api.read_table(tmp_path / "a.csv")
    assert table["x [nm]"].tolist() == [*np.arange(900) + 0.5, 1]
    assert (table["cell"].sum(), table["note"].iloc[[5, -1]].tolist()) == (sum(range(900)) + 3, ["5", "end"])


@pytest.mark.parametrize(
    "others",
    ["phot,bg", "photons,crlb_x", "crlbX,crlbY", "photon,prob", "lpx,photons", "locprec,phot", "locprecnm,bg"],
)
@pytest.mark.parametrize("frame", ["frame", "frame_ix"])
def test_one_column_of_another_programs_does_not_decide_the_unit(tmp_path, others, frame):
    text = f"{frame},x,y,z,{others}\n1,12.5,34.5,40,800,10\n"
    with pytest.raises(InputError, match="Give the unit"):
        read(tmp_path, text, pixel_size_nm=100)
    for unit, row in ("px", [1, 1250, 3450, 40]), ("nm", [1, 12.5, 34.5, 40]), ("um", [1, 12_500, 34_500, 40_000]):
        assert read(tmp_path, text, pixel_size_nm=100, unit=unit).loc[0, COLUMNS[:4]].tolist() == row


@pytest.mark.parametrize(
    "text",
    [
        "frame,x_nm,y_nm,z_nm,photons\n1,1200,3400,50,800\n",
        "frame,xnm,ynm,znm,photons\n1,1200,3400,50,800\n",
        "frame,X nm,Y nm,Z nm,phot\n1,1200,3400,50,800\n",
        "frame,x_um,y_um,z_um,photon\n1,1.2,3.4,0.05,800\n",
        "frame,x_px,y_px,z_nm,phot\n1,12,34,50,800\n",
        "frame,x [nm],y [nm],z,phot,lpx,lpy,crlbX\n1,1200,3400,50,800,1,1,1\n",
        "Frame,X (pix),Y (pix),X (nm),Y (nm),Z (nm),Photons\n1,10,29,1200,3400,50,800\n",
    ],
)
def test_a_unit_in_a_name_is_believed_and_moves_nothing(tmp_path, text):
    assert read(tmp_path, text, pixel_size_nm=100).loc[0, COLUMNS].tolist() == [1, 1200, 3400, 50, 800]


def test_a_further_column_in_pixels_needs_no_pixel_size(tmp_path):
    assert read(tmp_path, "frame,x [nm],y [nm],sigma_px\n1,350,700,1.5\n")["sigma_px"].tolist() == [1.5]


def test_a_unit_that_is_given_yields_to_the_files_own(tmp_path):
    for text in "frame,x [nm],y [nm]\n1,350,700\n", "frame,x,y,lpx,lpy\n0,3,6.5,0.1,0.1\n":
        assert read(tmp_path, text, pixel_size_nm=100, unit="um").loc[0, COLUMNS[:3]].tolist() == [1, 350, 700]


@pytest.mark.parametrize(
    ("header", "cells", "numbers"),
    [
        ("Channel,Frame,X (nm),Y (nm),Z (nm),Photons", ["0", "1"], [1, 2]),
        ("Channel,Frame,X (nm),Y (nm),Z (nm),Photons", ["1", "1"], [2, 2]),
        ("channel,frame,xnm,ynm,znm,phot", ["2", "1"], [2, 1]),
        ("channel,frame,x [nm],y [nm],z [nm],photons", ["1", "2"], [1, 2]),
        ("ch,frame,x [nm],y [nm],z [nm],chi2", ["1", "0"], [2, 1]),
        ("Channel Name,frame,x [nm],y [nm],z [nm],chi2", ["Cy5", "Cy3"], [2, 1]),
    ],
)
def test_channels_count_from_1_in_every_format(tmp_path, header, cells, numbers):
    table = read(tmp_path, header + "\n" + "".join(f"{cell},1,1200,3400,0,800\n" for cell in cells))
    assert table["channel"].tolist() == numbers
    assert table.attrs.get("channels") == (["Cy3", "Cy5"] if "Name" in header else None)
    for name, format in ("b.csv", None), ("c.csv", "smap"), ("d.hdf5", None):
        api.export(table, tmp_path / name, format)
        assert api.read_table(tmp_path / name)["channel"].tolist() == numbers


def field(rows=300):
    rng = np.random.default_rng(0)
    values = [np.arange(rows) + 1, *rng.uniform(0, 20_000, (2, rows)), rng.normal(0, 200, rows)]
    return pd.DataFrame(dict(zip(COLUMNS, [*values, rng.uniform(1000, 5000, rows)], strict=True))).round(3)


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        *((name, "NaN") for name in COLUMNS[:4]),
        ("x [nm]", ""),
        ("x [nm]", "#DIV/0!"),
        ("y [nm]", "-Infinity"),
        ("z [nm]", "-nan(ind)"),
        ("x [nm]", "4.0E9"),
        ("y [nm]", "-3e38"),
        ("z [nm]", "1e6"),
        ("frame", "4294967295"),
    ],
)
def test_a_gap_or_a_stray_costs_its_row_and_is_counted(tmp_path, capsys, column, cell):
    table = field().astype(object)
    table.loc[[7, 200], column] = cell
    table.to_csv(tmp_path / "a.csv", index=False)
    main(["convert", str(tmp_path / "a.csv"), "-o", str(tmp_path / "b.csv")])
    assert "Warning: 2 of the 300 rows of a.csv are left out" in capsys.readouterr().err
    kept = api.read_table(tmp_path / "b.csv")
    np.testing.assert_array_equal(kept[COLUMNS], field().drop([7, 200]))
    assert "row 8" in kept.attrs["warnings"][0]


def test_a_table_in_memory_loses_its_gaps_too_and_stays_as_it_was():
    table = field()
    table.loc[3, "x [nm]"] = np.nan
    with pytest.warns(UserWarning, match="1 of the 300 rows"):
        assert len(api.merge(table)) == 299
    assert (len(table), table.attrs) == (300, {})


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_far_fiducial_or_a_second_field_of_view_is_no_stray(tmp_path):
    table = field()
    table.loc[0, "x [nm]"] = 400_000
    table.loc[200:, "y [nm]"] += 8e6
    assert len(read(tmp_path, table.to_csv(index=False))) == 300


def test_a_gap_in_another_column_costs_its_row_only_in_picassos_format(tmp_path):
    table = field()
    table.loc[3, "intensity [photon]"] = np.nan
    assert len(read(tmp_path, table.to_csv(index=False))) == 300
    with pytest.warns(UserWarning, match="the 1 rows whose 'intensity"):
        api.convert(tmp_path / "a.csv", tmp_path / "a.hdf5")
    assert len(api.read_table(tmp_path / "a.hdf5")) == 299


@pytest.mark.filterwarnings("ignore:.*cut short")
@pytest.mark.parametrize("style", ["%.3f", "%.7g", "%.0f", "%.5e", None, "ours"])
def test_a_table_cut_at_any_place_in_a_row_never_gives_a_wrong_number(tmp_path, style):
    path = tmp_path / "a.csv"
    if style == "ours":
        api.export(field(), path)
    else:
        field().to_csv(path, index=False, float_format=style, lineterminator="\n")
    text = path.read_text()
    whole = api.read_table(path)
    if style != "ours":
        pd.testing.assert_frame_equal(read(tmp_path, text[:-1]), whole)
    for end in range(text.rindex("\n", 0, -1) + 2, len(text) - 1):
        try:
            cut = read(tmp_path, text[:end])
        except InputError as error:
            assert "cut short" in str(error)
        else:
            pd.testing.assert_frame_equal(cut, whole[:-1])
            assert "cut short" in cut.attrs["warnings"][0]


@pytest.mark.parametrize(
    "line",
    [
        "convert TABLE -o out.csv",
        "drift TABLE -o out.csv --fiducials",
        "merge TABLE -o out.csv",
        "quality TABLE",
        "compare TABLE TABLE",
        "render TABLE -o out.png --colour z --colour-range -300 300",
        "report TABLE -o out.html",
    ],
    ids=lambda line: line.split()[0],
)
def test_every_command_takes_a_unit_and_a_pixel_size(tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    bead = field().assign(**{"x [nm]": 900.0, "y [nm]": 700.0, "z [nm]": 0.0})
    table = pd.concat([field(), bead]).set_axis(["frame", "x", "y", "z", "phot"], axis="columns")
    table.assign(x=table["x"] / 100, y=table["y"] / 100).to_csv("a.csv", index=False)
    words = line.replace("TABLE", "a.csv").split()
    with pytest.raises(SystemExit, match="Give the unit"):
        main(words)
    with pytest.raises(SystemExit, match="Give the pixel size"):
        main([*words, "--unit", "px"])
    main([*words, "--unit", "px", "--pixel-size", "100"])
    if "out.csv" in words:
        assert api.read_table("out.csv")["x [nm]"].max() == pytest.approx(field()["x [nm]"].max(), abs=0.01)
