"""WIF for any program's table."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from napari_oriencode import table as t
from napari_oriencode.camera import Camera
from napari_oriencode.device import Room, use_device
from napari_oriencode.errors import InputError
from napari_oriencode.io.movies.movie import Movie
from napari_oriencode.io.movies.selection import EVERYTHING, Selection
from napari_oriencode.io.tables.files import files_written
from napari_oriencode.io.tables.units import Unit
from napari_oriencode.optics import Optics
from napari_oriencode.pipeline.files import AnyCamera, File, camera_settings, check_outputs, tell
from napari_oriencode.pipeline.scorers import require_wif
from napari_oriencode.pipeline.tables import AnyTable, export, rows_of, sources_of
from napari_oriencode.pipeline.training import psf_and_camera
from napari_oriencode.progress import Job, Progress, within
from napari_oriencode.psf.render import Spots
from napari_oriencode.psf.round import round_psf
from napari_oriencode.psf.shape import default_z_range_nm, is_planar
from napari_oriencode.psf.spline import PSF
from napari_oriencode.simulation.depth import Depth
from napari_oriencode.survey.clips import Excerpts, read_excerpts
from napari_oriencode.survey.look import look_at
from napari_oriencode.survey.orientation import find_orientation, oriented
from napari_oriencode.survey.shapes import measure_sigma_nm

_CHUNK_PIXELS = 2**22


def wif(
    movie: File,
    table: AnyTable,
    psf: PSF | File | None = None,
    camera: AnyCamera = None,
    *,
    selection: Selection = EVERYTHING,
    unit: Unit | None = None,
    output: File | None = None,
    check: bool = True,
    device: str = "auto",
) -> Job[pd.DataFrame]:
    """The table with `wif` and `log_likelihood_ratio` filled in. Without a `psf` the movie is taken for 2D.

    `unit` is that of the table's lengths, if its header does not say.
    """
    require_wif()
    from napari_oriencode.wif.belonging import check_belonging
    from napari_oriencode.wif.convention import Convention

    check_outputs(files_written(Path(output)) if output else [], [movie, psf, camera, *sources_of(table)])
    on = yield from use_device(device)
    with Movie(movie, selection) as frames:
        given, used, _ = yield from psf_and_camera(frames, psf, camera, check)
        excerpts = yield from read_excerpts(frames, used)
        if given:
            psf = yield from _turned_like(excerpts, given, used)
        else:
            psf = round_psf((yield from measure_sigma_nm(excerpts, used)), used.pixel_size_nm)
        rows = yield from rows_of(table, used.pixel_size_nm, unit)
        order = np.argsort(rows[t.FRAME].to_numpy(), kind="stable")
        scores, convention = np.zeros((2, len(rows)), np.float32), Convention()
        if len(rows):
            spots = _as_spots(rows.iloc[order], frames, psf, _z_factor(rows, camera))
            try:
                _check_frames(rows[t.FRAME].to_numpy(np.int64), frames)
                convention = (yield from check_belonging(frames, spots, psf, used)) if check else convention
            except InputError as error:
                raise InputError(f"The table does not belong to {frames.path.name} as it is: {error}") from error
            convention = convention if t.PHOTONS in rows else convention._replace(photon_scale=1.0)
            yield from tell([str(convention)] * (convention != Convention()))
            scores[:, order] = yield from _score(frames, convention.applied(spots), psf, used, on, t.PHOTONS in rows)
    scored = rows.assign(**{t.WIF: scores[0], t.LOG_LIKELIHOOD_RATIO: scores[1]})
    scored.attrs = rows.attrs | {
        "wif": {"movie": frames.path.name, "camera": used.model_dump(), **convention._asdict()}
    }
    scored.attrs.setdefault("camera", {"pixel_size_nm": used.pixel_size_nm})
    if output:
        yield from export(scored, output)
    return scored


def _turned_like(excerpts: Excerpts, psf: PSF, camera: Camera) -> Job[PSF]:
    """Which way up z then is does not matter here, since the table's own z is matched to the PSF's."""
    look = yield from look_at(excerpts, psf, camera, Depth.of(psf, default_z_range_nm(psf)))
    return oriented(psf, (yield from find_orientation(look.windows, None, psf, camera)).chosen) if look else psf


def _z_factor(rows: pd.DataFrame, camera: AnyCamera) -> float:
    """What the table's z has been multiplied by. Our own record says; the movie's metadata cannot."""
    recorded = rows.attrs.get("camera", {}).get("optics")
    return (camera_settings(camera).optics if recorded is None else Optics(**recorded)).z_factor


def _check_frames(numbers: NDArray[np.int64], movie: Movie) -> None:
    """Every row must lie in a frame that is open. `numbers` are the rows' frames, counted from 1."""
    first = movie.origin[0] + 1
    last = first + (movie.shape[0] - 1) * movie.frame_step
    if numbers.min() < first or numbers.max() > last:
        hint = " Its frames may be off by one." if numbers.max() == last + 1 else ""
        those = f"the movie {last}" if movie.shape[0] == movie.whole_shape[0] else f"those chosen are {first} to {last}"
        raise InputError(f"it has frames {numbers.min()} to {numbers.max()}, and {those}.{hint}")
    if between := np.count_nonzero((numbers - first) % movie.frame_step):
        raise InputError(
            f"{between:,} of its {len(numbers):,} rows lie between the frames chosen, {first} to {last} in steps of "
            f"{movie.frame_step}. Choose the frames that it was made from, numbered as in the whole movie."
        )


def _as_spots(rows: pd.DataFrame, movie: Movie, psf: PSF, z_factor: float) -> Spots:
    """In the frames and nm of the part of the movie that is open, and in the PSF's own z."""
    has_z = t.Z in rows and rows[t.Z].abs().max() > 0
    if has_z and is_planar(psf):
        raise InputError("The table has z, which a 2D PSF cannot judge. Give the 3D PSF that the movie was taken with.")
    if not has_z and not is_planar(psf):
        raise InputError("The table has no z, but the PSF is a 3D one. For a 2D movie, give no PSF.")
    first, top, left = movie.origin
    z = t.as_seen(rows, t.Z).to_numpy() / z_factor if has_z else np.zeros(len(rows))
    x, y = (t.as_seen(rows, axis) - start * psf.pixel_size_nm for axis, start in ((t.X, left), (t.Y, top)))
    xyz = np.column_stack([x, y, z])
    photons = (
        np.nan_to_num(rows[t.PHOTONS].to_numpy(float), posinf=0).clip(0) if t.PHOTONS in rows else np.ones(len(rows))
    )
    frame = torch.tensor((rows[t.FRAME].to_numpy(np.int64) - 1 - first) // movie.frame_step)
    return Spots(frame, torch.tensor(xyz).float().clamp(-1e8, 1e8), torch.tensor(photons).float())


def _score(
    movie: Movie, spots: Spots, psf: PSF, camera: Camera, device: torch.device, has_photons: bool
) -> Job[torch.Tensor]:
    from napari_oriencode.wif.scorer import STAGE, Scorer

    low, high = np.clip(np.quantile(spots.xyz[:, 2], [0.002, 0.998]), *psf.z_range_nm).tolist()
    scorer, room, parts = Scorer(psf, camera, (low, high), device), Room(device), []
    step = max(max(_CHUNK_PIXELS, room.pixels) // (movie.shape[1] * movie.shape[2]), 1)
    for start in range(0, movie.shape[0], step):
        own = spots.between(start, start + step)
        if len(own.frame):
            job = room.fit(partial(scorer.score, movie[start : start + step], own, measure_photons=not has_photons))
            parts.append(torch.stack((yield from within(job, Progress(STAGE, start / movie.shape[0])))).cpu())
    return torch.cat(parts, 1)
