"""What can be said of a movie without being told anything."""

from pathlib import Path

from napari_oriencode.io.movies.movie import Movie, to_choose
from napari_oriencode.io.movies.selection import CHOICES, EVERYTHING, Selection
from napari_oriencode.io.movies.series import axis_sizes
from napari_oriencode.pipeline.files import File
from napari_oriencode.survey.noise import measure_noise


def info(movie: File, selection: Selection = EVERYTHING) -> dict[str, object]:
    """The movie's size, its metadata's camera facts, and its noise. Of several channels, the first is described."""
    sizes = axis_sizes(Path(movie))
    first = selection.model_copy(update={CHOICES[axis]: 1 for axis in to_choose(sizes, selection)})
    with Movie(movie, first) as opened:
        noise = measure_noise(opened)
        return {
            **dict(zip(("frames", "height", "width"), opened.shape, strict=True)),
            **{f"{CHOICES[axis]}s": sizes[axis] for axis in to_choose(sizes, EVERYTHING)},
            "dtype": str(opened.dtype),
            "files": len(opened.files),
            "cut_short": opened.cut,
            **opened.facts,
            "measured": noise and noise.model_dump(include={"variance_per_adu", "baseline_adu", "em_register"}),
        }
