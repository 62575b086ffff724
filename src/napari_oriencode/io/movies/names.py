"""What the names of files say of how they belong together."""

import itertools
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from napari_oriencode.errors import InputError

# Micro-Manager's and Andor Solis's names for the further files of a long recording, and the second file's number.
_CONTINUED = (
    (re.compile(r"(.*?)(?:_(\d+))?(\.ome\.tiff?)", re.IGNORECASE), "_", 1),
    (re.compile(r"(.*?)(?:_X(\d+))?(\.tiff?)", re.IGNORECASE), "_X", 2),
)
# A number further than this from the part before is a wavelength, an exposure or a date. It takes less to doubt
# the second part than a later one.
_MOST_MISSING_AT_FIRST = 8
_MOST_MISSING_LATER = 90
_MICROMANAGER_1 = re.compile(r"img_(\d{9})_(.*)_(\d{3})\.tiff?", re.IGNORECASE)
# The words before a number that tell its axis; those with a $ only if nothing stands between.
_MARKS = {
    "C": "c|ch|chan|channel|w|wave|cy|cam|camera|colou?r|laser",
    "R": "p|s|pos|position|xy|site|fov|field|tile|well|beads?|cell$|[xy]$",
    "Z": "z|slice|plane",
    "T": "t|time|frame",
    "part": "part|block|chunk|file|spool",
}
_WAVELENGTHS_NM = range(350, 850)
_CLOSEST_WAVELENGTHS_NM = 10
_MOST_CHANNELS = 8


class Track(NamedTuple):
    """Where a run of files lies on the axes other than time."""

    position: tuple[int, ...] = ()
    channel: tuple[object, ...] = ()
    plane: tuple[int, ...] = ()


def numeric_order(path: Path) -> list[int | str]:
    """Words and numbers by turns, beginning and ending with a word."""
    stem = path.name.lower().removesuffix(path.suffix.lower()).removesuffix(".ome")
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", stem)]


def _numbers(path: Path) -> tuple[int, ...]:
    return tuple(map(int, numeric_order(path)[1::2]))


def parts_of(path: Path, beside: list[Path]) -> list[Path]:
    """The files that are named as one recording with `path`, in order."""
    for pattern, mark, second in _CONTINUED:
        if own := pattern.fullmatch(path.name):
            return _continued(path, beside, own, mark, second)
    return [path]


def _continued(path: Path, beside: list[Path], own: re.Match[str], mark: str, second: int) -> list[Path]:
    first = path.with_name(own[1] + own[3])
    numbered = {}
    for other in beside:
        found = own.re.fullmatch(other.name)
        if found and found[2] and found[1] + found[3] == first.name:
            numbered[int(found[2])] = other
    if not first.is_file():
        # `run_1.ome.tif` and `run_2.ome.tif` are recordings' own names, but no one counts from `_X2`.
        if second == min(numbered, default=0) == 2 and len(numbered) > 1:
            raise _missing(first.name, path)
        return [path]

    reached = [second - 1]
    for number in sorted(numbered):
        most_missing = _MOST_MISSING_LATER if len(reached) > 1 else _MOST_MISSING_AT_FIRST
        if 0 < number - reached[-1] <= most_missing + 1:
            reached.append(number)
    parts = [first, *(numbered[number] for number in reached[1:])]
    if path not in parts:
        return [path]
    for before, number in itertools.pairwise(reached):
        if number > before + 1:
            raise _missing(f"{own[1]}{mark}{before + 1}{own[3]}", path)
    return parts


def _missing(name: str, path: Path) -> InputError:
    return InputError(
        f"{path} is named as a part of a series, but {name} is missing. Put it back, "
        "or move the file that you mean to a folder of its own."
    )


def families(files: list[Path]) -> list[list[Path]]:
    """Files whose names differ only in their numbers; all of Micro-Manager 1.4's are one family."""
    found = defaultdict(list)
    for path in files:
        words = () if _MICROMANAGER_1.fullmatch(path.name) else tuple(numeric_order(path)[::2])
        found[words].append(path)
    return list(found.values())


def tracks(family: list[Path], single_frames: bool) -> dict[Track, list[Path]]:
    """A family's files in the order of time, for each position, channel and plane."""
    found = defaultdict(list)
    if _MICROMANAGER_1.fullmatch(family[0].name):
        named = {path: _MICROMANAGER_1.findall(path.name)[0] for path in family}
        in_time = len({time for time, _, _ in named.values()}) > 1
        for path, (_, channel, plane) in named.items():
            colour = tuple(numeric_order(Path(f"{channel}.tif")))
            found[Track(channel=colour, plane=(int(plane),) if in_time else ())].append(path)
        return found

    numbers = [_numbers(path) for path in family]
    axes = _axes(list(map(str, numeric_order(family[0])[::2])), numbers, single_frames)
    for path, own in zip(family, numbers, strict=True):
        along = (tuple(own[place] for place, axis in axes.items() if axis == wanted) for wanted in "RCZ")
        found[Track(*along)].append(path)
    return found


def _axes(words: list[str], numbers: list[tuple[int, ...]], single_frames: bool) -> dict[int, str]:
    """The axis of each number that changes from name to name, by its place among the numbers of a name."""
    values = {place: sorted(set(column)) for place, column in enumerate(zip(*numbers, strict=True))}
    values = {place: own for place, own in values.items() if len(own) > 1}
    axes = {place: _marked(words[place], own) for place, own in values.items()}

    # A number that is new in every file counts time, unless each file can be a channel, or a movie of its own.
    counters = [place for place, own in values.items() if len(own) == len(numbers)]
    for place in counters:
        few_channels = axes[place] == "C" and len(numbers) <= _MOST_CHANNELS
        whole_movies = axes[place] in ("R", "Z") and not single_frames
        if not few_channels and not whole_movies:
            axes[place] = "T"

    # Failing that, time is the longest run of numbers with no name, or a z-stack's slices are the frames.
    free = [place for place, axis in axes.items() if not axis]
    if single_frames and not free:
        free = [place for place, axis in axes.items() if axis == "Z"]
    if free and "T" not in axes.values():
        axes[max(reversed(free), key=lambda place: len(values[place]))] = "T"

    for place in [place for place, axis in axes.items() if not axis]:
        time = next(other for other, axis in axes.items() if axis == "T")
        if counters and _alternates(numbers, place, counters[0]):
            axes[place] = "C"
        elif _restarts(numbers, place) and place < time:
            axes[place] = "R"
        elif _restarts(numbers, place):
            axes[place] = "C" if len(values[place]) <= _MOST_CHANNELS else "Z"
    return axes


def _marked(word: str, values: list[int]) -> str:
    """The axis that a number's values, or the word before it, tell; empty if they tell none."""
    steps = {after - before for before, after in itertools.pairwise(values)}
    wavelengths = len(values) <= _MOST_CHANNELS and all(value in _WAVELENGTHS_NM for value in values)
    marked = next((axis for axis, mark in _MARKS.items() if re.search(rf"(?<![a-z])({mark})[_ -]?$", word)), "")
    if wavelengths and min(steps) >= _CLOSEST_WAVELENGTHS_NM and marked not in ("T", "Z", "part"):
        return "C"
    return marked


def _restarts(numbers: list[tuple[int, ...]], place: int) -> bool:
    """Whether the other numbers begin anew for each value of this one. Those of a date and time do not."""
    firsts: dict[int, tuple[int, ...]] = {}
    for own in numbers:
        firsts.setdefault(own[place], own[:place] + own[place + 1 :])
    return len(set(firsts.values())) == 1


def _alternates(numbers: list[tuple[int, ...]], place: int, counter: int) -> bool:
    """Whether a few values take turns as the files are counted."""
    in_turn = [own[place] for own in sorted(numbers, key=lambda own: own[counter])]
    period = len(set(in_turn))
    return period <= _MOST_CHANNELS and in_turn[period:] == in_turn[:-period]


def _counts(files: list[Path]) -> list[list[int]]:
    """The numbers that change along a track."""
    return [list(column) for column in zip(*map(_numbers, files), strict=True) if len(set(column)) > 1]


def _gap(before: Path, after: Path) -> InputError:
    return InputError(
        f"In {before.parent}, what lies between {before.name} and {after.name} is missing. Put it back; "
        "or, if they are of different recordings, give each a folder of its own."
    )


def check_no_frame_is_missing(files: list[Path]) -> None:
    """Single frames that are counted in even steps. Names that hold the time alone cannot be checked."""
    for counts in _counts(files)[:1]:
        steps = [after - before for before, after in itertools.pairwise(counts)]
        usual = Counter(sorted(steps)).most_common(1)[0][0]
        if usual > 0 and all(step > 0 and step % usual == 0 for step in steps) and max(steps) > usual:
            at = next(index for index, step in enumerate(steps) if step > usual)
            raise _gap(files[at], files[at + 1])


def check_no_stack_is_missing(files: list[Path], lengths: list[int]) -> None:
    """Stacks are counted one by one, or named after their first frame."""
    counts = _counts(files)
    for at, length in enumerate(lengths[:-1]):
        if not any(column[at + 1] - column[at] in (1, length) for column in counts):
            raise _gap(files[at], files[at + 1])
