"""Fitting the post-processing and calibration of a model on validation data, without torch."""
