"""The napari dock and its layers."""
