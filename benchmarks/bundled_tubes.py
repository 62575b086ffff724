"""The WIF paper's Fig. 2: localize the 2013 challenge's dense Bundled Tubes in 2D, and map the confidence.

python benchmarks/bundled_tubes.py FOLDER_OF_FRAMES PICTURE.png
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy.spatial import KDTree

from napari_oriencode import api
from napari_oriencode.wif.confidence_map import confidence_map

movie, picture = sys.argv[1:]
model = api.train(movie, camera=api.CameraSettings(pixel_size_nm=100))
table = api.localize(movie, model)
print(model, f"{len(table):,} localizations, mean WIF {table['wif'].mean():.2f}")

# Where tubes run together, more localizations lie within a spot's width than along a lone tube.
xy = table[["x [nm]", "y [nm]"]].to_numpy()
crowding = KDTree(xy).query_ball_point(xy, 200, return_length=True)
for name, fifth in table.groupby(np.searchsorted(np.quantile(crowding, [0.2, 0.4, 0.6, 0.8]), crowding)):
    print(
        f"fifth {name + 1} by crowding: mean WIF {fifth['wif'].mean():.2f}, {(fifth['wif'] < 0.5).mean():.0%} under 0.5"
    )

image, pixel_nm, (top, left) = confidence_map(table)
extent = np.array([left, left + image.shape[1] * pixel_nm, top + image.shape[0] * pixel_nm, top]) / 1000
figure = Figure(figsize=(13, 6), layout="constrained")
counts, confidence = figure.subplots(1, 2, subplot_kw={"facecolor": "black", "xlabel": "x (µm)", "ylabel": "y (µm)"})
histogram = np.histogram2d(*(xy[:, ::-1] / 1000).T, image.shape, [extent[[3, 2]], extent[:2]])[0]
figure.colorbar(
    counts.imshow(histogram, "hot", vmax=np.quantile(histogram, 0.998), extent=extent), label="localizations"
)
figure.colorbar(confidence.imshow(image, "plasma", vmin=-1, vmax=1, extent=extent), label="mean WIF")
figure.savefig(picture, dpi=100)
