"""What the user may choose of an analysis."""

from pydantic import Field

from napari_oriencode.settings import Settings


class DriftSettings(Settings):
    fiducials: bool = Field(
        default=False,
        title="From fiducials",
        description="Follow the spots that are there in most frames, and not the sample's own structure.",
    )
    remove_fiducials: bool = Field(
        default=False, title="Remove fiducials", description="Leave those spots' rows out of the corrected table."
    )


class MergeSettings(Settings):
    gap_frames: int = Field(
        default=1, ge=0, le=20, title="Gap (frames)", description="A burst goes on across this many dark frames."
    )


class ImageSettings(Settings):
    image_pixel_nm: float = Field(
        default=10.0, ge=1, le=10_000, title="Image pixel (nm)", description="The side of the saved image's pixels."
    )
