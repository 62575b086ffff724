"""What all settings have in common."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

DeviceName = Annotated[
    str,
    Field(
        title="Device", description="auto, cpu, cuda, cuda:N or mps. auto takes CUDA, else MPS, else the CPU."
    ),
]


class Settings(BaseModel):
    """Frozen values with bounds and help texts, from which the flags and the forms are made."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
