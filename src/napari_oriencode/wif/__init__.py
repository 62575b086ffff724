"""Wasserstein-induced flux: how well the raw frames support each localization."""
