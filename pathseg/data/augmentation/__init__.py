"""Random changes to the geometry, colour and sharpness of training crops.

A seed reproduces a training only while the order of the draws from the generator stays the same.
"""
