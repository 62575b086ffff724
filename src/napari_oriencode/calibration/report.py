"""A calibration in pictures."""

import textwrap

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from numpy.typing import NDArray
from scipy.optimize import least_squares

from napari_oriencode.calibration.result import Calibration
from napari_oriencode.psf import shape
from napari_oriencode.psf.spline import PSF

_USED, _REJECTED = "#3ddc84", "#ff6b5e"
_MOST_STACKS = 12


def draw_report(calibration: Calibration) -> Figure:
    psf, views = calibration.psf, calibration.views[:_MOST_STACKS]
    bead_rows = -(-len(views) // 3)
    figure = Figure(figsize=(13, 9.5 + 4 * bead_rows), layout="constrained")
    figure.suptitle(textwrap.fill(str(calibration), 150), fontsize=10)
    beads, sections, curves = figure.subfigures(3, 1, height_ratios=[4 * bead_rows + 0.01, 3.4, 6], squeeze=False)[:, 0]
    for index, view in enumerate(views):
        _draw_beads(beads.add_subplot(bead_rows, min(len(views), 3), index + 1), view.numpy(), calibration, index)
    _draw_sections(sections, psf)
    (widths, ellipticity, angle), (recovered, lateral, axial) = curves.subplots(2, 3)
    z_nm = torch.linspace(*shape.usable_range_nm(psf), 25)
    _draw_shape(widths, ellipticity, angle, psf, z_nm)
    _draw_precision(lateral, axial, psf)
    if calibration.recovery:
        recovered.plot(*calibration.recovery, ".", markersize=3)
        recovered.axline((0, 0), slope=1, color="grey", linewidth=0.7)
        recovered.set(title="Beads, fitted slice by slice", xlabel="stage z (nm)", ylabel="recovered z (nm)")
    else:
        recovered.set_axis_off()
    return figure


def _draw_beads(axes: Axes, view: NDArray[np.float32], calibration: Calibration, index: int) -> None:
    axes.imshow(np.sqrt(view.clip(min=0)), cmap="gray")
    axes.set(title=f"Stack {index + 1}: beads used (green) and left out", xlabel="column", ylabel="row")
    for bead in [bead for bead in calibration.beads if bead.stack == index][:300]:
        colour = _REJECTED if bead.rejected else _USED
        axes.plot(bead.column, bead.row, "o", markersize=14, markerfacecolor="none", color=colour, scalex=False)
        side = "left" if bead.column < view.shape[1] / 2 else "right"
        place = {"xytext": (0, 9), "textcoords": "offset points", "ha": side}
        axes.annotate(bead.rejected or "", (bead.column, bead.row), color=colour, fontsize=8, **place)  # type: ignore[arg-type]


def _draw_sections(figure: SubFigure, psf: PSF) -> None:
    low, high = psf.z_range_nm
    stack = shape.images(psf, torch.linspace(low, high, 201)).clamp(min=0).sqrt().numpy()
    edge, grid = (psf.radius_px + 0.5) * psf.pixel_size_nm, figure.add_gridspec(2, 6, width_ratios=[2, 2, 1, 1, 1, 1])
    for column, (name, section) in enumerate({"x": stack[:, psf.radius_px], "y": stack[:, :, psf.radius_px]}.items()):
        axes = figure.add_subplot(grid[:, column])
        axes.imshow(section, cmap="magma", origin="lower", extent=(-edge, edge, low, high), aspect="auto")
        axes.set(title=f"{name}-z section (dashed: measured)", xlabel=f"{name} (nm)", ylabel="z (nm)")
        axes.hlines(psf.measured_nm, -edge, edge, "white", "dashed", linewidth=0.7)
    for place, index in enumerate(np.linspace(0, 200, 8).astype(int)):
        axes = figure.add_subplot(grid[place // 4, 2 + place % 4])
        axes.imshow(stack[index], cmap="magma")
        axes.set_title(f"z = {low + (high - low) * index / 200:.0f} nm", fontsize=9)
        axes.set_axis_off()


def gaussian_spread_nm2(
    image: NDArray[np.float32], start_nm2: NDArray[np.float32], pixel_size_nm: float
) -> NDArray[np.float64]:
    """The covariance of the tilted elliptical Gaussian that fits `image` best."""
    at = np.arange(len(image)) - len(image) // 2

    def misfit(p: NDArray[np.float64]) -> NDArray[np.float64]:
        x, y = at - p[0], at[:, None] - p[1]
        return (p[5] * np.exp(-0.5 * ((p[2] * x + p[3] * y) ** 2 + (p[4] * y) ** 2)) - image / image.max()).ravel()

    steepness = pixel_size_nm / np.sqrt(start_nm2.diagonal())
    _, _, a, b, c, _ = least_squares(misfit, [0, 0, steepness[0], 0, steepness[1], 1], method="lm", max_nfev=200).x
    root = np.array([[a, b], [0, c]])
    return np.linalg.pinv(root.T @ root) * pixel_size_nm**2


def _draw_shape(widths: Axes, ellipticity: Axes, angle: Axes, psf: PSF, z_nm: torch.Tensor) -> None:
    spline = shape.spread_nm2(psf, z_nm).numpy()
    planes = zip(shape.images(psf, z_nm).numpy(), spline, strict=True)
    gaussian = np.stack([gaussian_spread_nm2(image, start, psf.pixel_size_nm) for image, start in planes])
    for name, spread, style in ("spline", spline, "-"), ("Gaussian fit", gaussian, "."):
        xx, xy, yy = spread[:, 0, 0], spread[:, 0, 1], spread[:, 1, 1]
        widths.plot(z_nm, np.sqrt(xx), f"C0{style}", label=f"x, {name}")
        widths.plot(z_nm, np.sqrt(yy), f"C1{style}", label=f"y, {name}")
        ellipticity.plot(z_nm, np.sqrt(xx / yy), f"C2{style}", label=name)
        angle.plot(z_nm, (np.degrees(np.arctan2(2 * xy, xx - yy) / 2) + 45) % 180 - 45, f"C4{style}", label=name)
    widths.set(title="Width of the spot (not the precision)", ylabel="σ (nm)", ylim=(0, 1.5 * spline.max() ** 0.5))
    ellipticity.set(title="Ellipticity", ylabel="σx / σy")
    angle.set(title="Orientation of the long axis", ylabel="degrees from x", ylim=(-45, 135))
    for axes in widths, ellipticity, angle:
        axes.set_xlabel("z (nm)")
        axes.legend(fontsize=8)


def _draw_precision(lateral: Axes, axial: Axes, psf: PSF) -> None:
    z_nm, usable_nm = torch.linspace(*psf.measured_nm, 101), shape.usable_range_nm(psf)
    bound = shape.typical_crlb_nm(psf, z_nm)
    for axes, names in (lateral, "xy"), (axial, "z"):
        curves = bound[:, ["xyz".index(name) for name in names]]
        axes.plot(z_nm, curves, label=list(names))
        axes.axvspan(*usable_nm, color=_USED, alpha=0.15, label="usable")
        title = f"CRLB for {shape.TYPICAL_PHOTONS:.0f} photons"
        axes.set(title=title, xlabel="z (nm)", ylabel="precision (nm)", ylim=(0, 8 * float(curves.min())))
        axes.legend(fontsize=8)
