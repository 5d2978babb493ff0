"""Scores of a prediction against its ground truth, on arrays.

A `count_*` function reduces one image to counts that can be summed over images. A `compute_*`
function turns such counts, with any number of leading axes, into scores. An undefined score is NaN.
"""
