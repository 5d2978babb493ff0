"""Conditional random fields (CRFs) with Gaussian pairwise kernels, solved by mean field.

`dense_crf` connects all pixels, and filters on the permutohedral lattice. `window_crf` connects
those within a small window, and filters directly.
"""
