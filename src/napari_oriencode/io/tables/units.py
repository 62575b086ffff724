"""What the user can say of a table whose file does not say it."""

from typing import Literal

from napari_oriencode.errors import InputError

Unit = Literal["nm", "um", "px"]
UNIT_HELP = "The unit of a table's lengths, if its header does not tell. With px, give the pixel size; z is then in nm."
PIXEL_SIZE_HELP = "The camera's pixel size in nm, for a table that does not give it."


class UnknownUnitError(InputError):
    """The table can be read once its unit is given."""
