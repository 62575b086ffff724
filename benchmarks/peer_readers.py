"""Open our exports with Picasso's and locan's own readers, which live in an environment of their own.

python -m venv peers && peers/bin/pip install picassosr locan
python benchmarks/peer_readers.py peers/bin/python TABLE.csv
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from napari_oriencode import api

# Each gives frame, x, y and z under the conventions that its format documents.
THEIRS = """
import sys, numpy, locan
from picasso import io
folder, pixel = sys.argv[1], float(sys.argv[2])
def keep(name, rows, columns, scale, shift):
    numpy.save(f"{folder}/{name}.npy", rows[columns].to_numpy(float) * scale + shift)
picasso, positions = ["frame", "x", "y", "z"], ["frame", "position_x", "position_y", "position_z"]
keep("Picasso, HDF5", io.load_locs(folder + "/a.hdf5")[0], picasso, [1, pixel, pixel, 1], [1, pixel / 2, pixel / 2, 0])
imported = io.import_ts(folder + "/a.csv", pixel)[0]
keep("Picasso, CSV", imported, picasso, [1, pixel, pixel, 1], [int(sys.argv[3]), 0, 0, 0])
keep("locan, CSV", locan.load_thunderstorm_file(folder + "/a.csv").data, positions, 1, 0)
"""

python, source = sys.argv[1:]
table = api.read_table(source)
ours = table[["frame", "x [nm]", "y [nm]", "z [nm]"]].to_numpy(float)
with tempfile.TemporaryDirectory() as name:
    for file in "a.csv", "a.hdf5":
        api.export(table, Path(name, file))
    pixel_nm = table.attrs["camera"]["pixel_size_nm"]
    subprocess.run([python, "-c", THEIRS, name, str(pixel_nm), str(table["frame"].min())], check=True)
    for path in sorted(Path(name).glob("*.npy")):
        theirs = np.load(path)
        wrong = (abs(theirs - ours) > 0.1).any(1) if len(theirs) == len(ours) else np.ones(len(ours), bool)
        on_edge = (ours[wrong, 1:3] < pixel_nm / 2).any(1).sum()
        print(
            f"{path.stem}: {len(theirs):,} of {len(ours):,} rows; {wrong.sum()} differ, {on_edge} of them on the edge"
        )
