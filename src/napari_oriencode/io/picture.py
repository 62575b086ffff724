"""A picture of a table, for where there is no napari window."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from napari_oriencode import table
from napari_oriencode.io.atomic import replacing


def save_picture(rows: pd.DataFrame, path: Path) -> None:
    """The localizations from above, coloured by z, as a PNG."""
    figure = Figure(figsize=(8, 7), layout="constrained")
    axes = figure.subplots()
    dots = axes.scatter(rows[table.X], rows[table.Y], c=rows[table.Z], s=1.5, cmap="turbo", linewidths=0)
    axes.set(
        xlabel=table.X,
        ylabel=table.Y,
        aspect="equal",
        facecolor="black",
        title=f"{len(rows):,} localizations",
    )
    axes.invert_yaxis()
    figure.colorbar(dots, label=table.Z)
    with replacing(path) as temporary:
        figure.savefig(temporary, format="png", dpi=130)
