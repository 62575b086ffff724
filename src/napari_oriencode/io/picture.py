"""Rendered images as files that know the size of their pixels."""

from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from napari_oriencode.errors import InputError
from napari_oriencode.io.atomic import replacing

_NM_PER_INCH = 25.4e6
_OURS = "napari-oriencode"
_LEAST_FONT_PX = 10
_WIDTH_PER_FONT = 50


def is_png(path: Path) -> bool:
    if path.suffix.lower() not in (".png", ".tif", ".tiff"):
        raise InputError(f"An image cannot be written as {path.name}. Name it .tif or .png.")
    return path.suffix.lower() == ".png"


def is_our_tiff(path: Path) -> bool:
    """Any other might be raw data."""
    try:
        with tifffile.TiffFile(path) as file:
            return bool(file.pages.first.software == _OURS)
    except (OSError, ValueError, IndexError):
        return False


def captioned(image: NDArray[Any], caption: str) -> NDArray[np.uint8]:
    """An RGB image with a line of text below it. Its own pixels stay where they are."""
    height, width, _ = image.shape
    size = max(width // _WIDTH_PER_FONT, _LEAST_FONT_PX)
    font = ImageFont.load_default(size)
    page = Image.new("RGB", (max(width, round(font.getlength(caption)) + size), height + 2 * size))
    page.paste(Image.fromarray(image))
    ImageDraw.Draw(page).text((size // 2, height + size // 3), caption, "white", font)
    return np.asarray(page)


def save_picture(
    image: NDArray[Any], pixel_nm: float, corner_nm: tuple[float, float], path: Path, description: str = ""
) -> None:
    """`image` is RGB or, in a TIFF, counts. ImageJ shows the table's own coordinates for it, in µm."""
    with replacing(path) as temporary:
        if is_png(path):
            texts = PngInfo()
            texts.add_text("Description", description)
            Image.fromarray(image).save(temporary, "png", dpi=(_NM_PER_INCH / pixel_nm,) * 2, pnginfo=texts)
            return
        facts = {"unit": "um", "yorigin": -corner_nm[0] / pixel_nm, "xorigin": -corner_nm[1] / pixel_nm}
        if description:
            facts["Info"] = description
        tifffile.imwrite(
            temporary, image, imagej=True, resolution=(1000 / pixel_nm,) * 2, metadata=facts, software=_OURS
        )
