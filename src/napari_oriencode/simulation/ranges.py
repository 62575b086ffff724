"""What a sample looks like, in the few figures that the simulator needs."""

from pydantic import Field

from napari_oriencode.settings import Settings


class Ranges(Settings):
    """Typical values, as surveyed from a movie. The simulator varies each generously around them."""

    photons: float = Field(gt=0, description="Median photons of an emitter that shines for a whole frame.")
    photon_spread: float = Field(ge=0, description="Standard deviation of the logarithm of those photons.")
    dimmest: float = Field(default=1, gt=0, le=1, description="The factor on `photons` in the movie's dimmest part.")
    brightest: float = Field(default=1, ge=1, description="The same in its brightest part.")
    background_low: float = Field(gt=0, description="Photons per pixel in the darkest parts, haze included.")
    background_high: float = Field(gt=0, description="The same in the brightest parts.")
    density_per_um2: float = Field(gt=0, description="In-focus emitters lit in a frame, where emitters are.")
    haze_per_um2: float = Field(ge=0, description="Out-of-focus emitters lit in a frame.")
    on_time_frames: float = Field(gt=0, description="Mean length of a burst.")
    flicker: float = Field(default=0, ge=0, description="Standard deviation of log photons within a burst.")
    blotchiness: float = Field(default=0, ge=0, description="That of the log background, at the size of a spot.")
    crowding: float = Field(default=0, ge=0, le=1, description="0 if emitters lie at random, 1 if on filaments.")
    companions: float = Field(default=0, ge=0, description="Out-of-focus emitters that blink with each one in focus.")
    fiducials_per_um2: float = Field(default=0, ge=0, description="Emitters that never go dark.")

    @property
    def background(self) -> float:
        return (self.background_low * self.background_high) ** 0.5

    def at_least(self, density_per_um2: float) -> "Ranges":
        return self.model_copy(update={"density_per_um2": max(self.density_per_um2, density_per_um2)})

    def __str__(self) -> str:
        photons = f"{self.photons * self.dimmest:.0f}"
        if self.dimmest < self.brightest:
            photons += f" to {self.photons * self.brightest:.0f}"
        return (
            f"{photons} photons a frame, on for {self.on_time_frames:.1f} frames, "
            f"{self.density_per_um2:.2f} per µm² in focus and {self.haze_per_um2:.2f} out of focus, "
            f"on a background of {self.background_low:.0f} to {self.background_high:.0f} photons"
        )
