"""The napari dock and its layers.

What is slow to import, such as torch, is imported where it is used, so that the dock opens at once.
It then loads those modules in a thread.
"""
