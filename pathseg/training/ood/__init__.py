"""Fitting the out-of-distribution detector of `inference/ood.py`. It needs no labels, nor torch.

`encoder` cuts the features' graph out of a network, `images` lists and reads the patches,
`estimators` and `colours` fit the tests, and `fitting` joins these steps.
"""
