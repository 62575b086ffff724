"""The ORIENCODE network, and the reading of its output."""
