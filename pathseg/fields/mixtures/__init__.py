"""Unsupervised segmentation: Gaussian mixtures and fuzzy clusters with a spatial prior."""
