"""The experiments of ORIENCODE's supplement, drawn from our tables beside a Gaussian fitter's."""

import sys

import gaussian_fitter
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from harness import BENCH

sys.path.insert(0, str(BENCH))
from score import AXIAL_NM, XYZ, match, score

GAPS_NM, HAZES, FLUXES = (100, 80, 60, 40), (0.5, 1.5, 2.5, 3.5), (5000, 10_000, 20_000)
FOCUS = {flux: "focus" if flux == 5000 else f"focus-{flux}" for flux in FLUXES}
METHODS = {"ORIENCODE": "tab:blue", "Gaussian fit": "tab:orange"}
# Where the bench puts its lines and its rod.
AXIS_Y_NM, ROD_RADIUS_NM = 3217, 60


def results(folder, scene):
    """For each method: its scores, its positions less their constant shift, and the errors of those that match."""
    truth = pd.read_csv(folder / f"{scene}.truth.csv").query("scored")
    tables = pd.read_csv(folder / f"{scene}.csv"), gaussian_fitter.localize(folder, scene)
    for method, table in zip(METHODS, tables, strict=True):
        scores = score(table, folder / f"{scene}.truth.csv")
        xyz = table[XYZ].to_numpy() - [scores[f"shift_{axis}"] for axis in "xyz"]
        partner = match(table["frame"].to_numpy(), xyz, truth, np.full(len(truth), AXIAL_NM))
        yield method, scores, xyz, xyz[partner >= 0] - truth[["x", "y", "z"]].to_numpy()[partner[partner >= 0]]


def dip(distance, far):
    """How many rows lie within 5 nm of the middle, for each that lies as near to a line."""
    return (distance < 5).sum() / ((abs(distance - far) < 5).sum() / 2)


def lines(folder):
    figure, axes = plt.subplots(1, len(GAPS_NM), figsize=(10, 2.6), layout="constrained")
    for gap, axis in zip(GAPS_NM, axes, strict=True):
        for method, _, xyz, _ in results(folder, f"lines-{gap}"):
            across = xyz[:, 1] - AXIS_Y_NM
            axis.hist(across, np.arange(-120, 121, 5), histtype="step", color=METHODS[method], label=method)
            print(f"lines {gap} nm apart, {method}: the middle is {dip(abs(across), gap / 2):.2f} of the peaks")
        for line in -gap / 2, gap / 2:
            axis.axvline(line, color="grey", linestyle=":", linewidth=1)
        axis.set(title=f"{gap} nm apart", xlabel="across the lines (nm)")
    axes[0].set_ylabel("localizations")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def rod(folder):
    figure, axes = plt.subplots(1, 2, figsize=(6.4, 3.3), layout="constrained", sharey=True)
    for (method, _, xyz, _), axis in zip(results(folder, "rod"), axes, strict=True):
        y, z = xyz[:, 1] - AXIS_Y_NM, xyz[:, 2]
        axis.hist2d(y, z, np.arange(-200, 201, 8), cmap="magma")
        axis.add_patch(plt.Circle((0, 0), ROD_RADIUS_NM, fill=False, color="cyan", linestyle=":"))
        axis.set(title=method, xlabel="y (nm)", aspect="equal")
        core, wall = ((abs(np.hypot(y, z) - r) < 10).sum() / r for r in (10, ROD_RADIUS_NM))
        print(f"rod, {method}: the core is {core / wall:.2f} as dense as the wall")
    axes[0].set_ylabel("z (nm)")
    return figure


def haze(folder):
    figure, axes = plt.subplots(1, 3, figsize=(9, 2.7), layout="constrained")
    rows = [{"method": m, "haze": h, **s} for h in HAZES for m, s, _, _ in results(folder, f"haze-{h}")]
    labels = {"jaccard": "Jaccard index (%)", "rmse_lateral": "lateral RMSE (nm)", "rmse_axial": "axial RMSE (nm)"}
    print(pd.DataFrame(rows)[["method", "haze", "error", *labels]].round(1).to_string(index=False))
    for (name, label), axis in zip(labels.items(), axes, strict=True):
        for method, colour in METHODS.items():
            axis.plot(HAZES, [row[name] for row in rows if row["method"] == method], "o-", color=colour, label=method)
        axis.set(xlabel="out-of-focus emitters per µm²", ylabel=label, ylim=0, xticks=HAZES)
    axes[0].legend(frameon=False)
    return figure


def focus(folder):
    figure, axes = plt.subplots(1, 4, figsize=(11, 2.7), layout="constrained")
    misses = {flux: {m: miss for m, _, _, miss in results(folder, scene)} for flux, scene in FOCUS.items()}
    for method, colour in METHODS.items():
        for axis, name, miss, reach in zip(axes, "xyz", misses[FLUXES[0]][method].T, (50, 50, 150), strict=False):
            axis.hist(miss, np.linspace(-reach, reach, 41), histtype="step", color=colour, label=method)
            axis.set_xlabel(f"{name} error (nm)")
        for flux, miss in misses.items():
            rms, typical = np.sqrt((miss[method] ** 2).mean(0)), np.quantile(abs(miss[method]), 0.683, axis=0)
            print(f"focus, {flux} photons, {method}: RMS {rms.round(1)}, 68 % within {typical.round(1)} nm")
        axes[3].plot(FLUXES, [miss[method][:, 2].std() for miss in misses.values()], "o-", color=colour)
    axes[3].axhline(18, color="grey", linestyle=":", label="the paper's 18 nm")
    axes[3].set(xlabel="photons a frame", ylabel="axial RMSE (nm)", ylim=0, xticks=FLUXES)
    axes[3].legend(frameon=False, loc="lower left")
    axes[0].set_ylabel("localizations")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def draw(folder, pictures):
    for experiment in lines, rod, haze, focus:
        experiment(folder).savefig(pictures / f"{experiment.__name__}.png", dpi=90)
