"""3D single-molecule localization with ORIENCODE. The Python API is `napari_oriencode.api`."""
