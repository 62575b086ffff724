"""What all settings have in common."""

from pydantic import BaseModel, ConfigDict

DEVICE_HELP = "auto, cpu, cuda, cuda:N or mps. auto takes CUDA if present, else MPS, else the CPU."
UNCHECKED_HELP = "Go on even if the movie contradicts the camera's settings, the model or the table."


class Settings(BaseModel):
    """Frozen values with bounds and help texts, from which the flags and the forms are made."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
