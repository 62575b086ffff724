"""Frames with known emitters, to train on."""
