"""Ranges of values that several layers validate. This module imports nothing."""

MIN_MPP = 0.05  # µm per pixel
MAX_MPP = 100
MAX_CLASSES = 64  # of a mixture, or of a map of scores
MAX_CORE_COUNT = 10_000  # positions of a tissue microarray
