"""Aperio SVS, OME-TIFF and generic TIFF, through tifffile. `reader` is the entry point.

`images` groups pages into images, with `metadata`. `scenes` drops labels and merges pyramid levels.
`segments` decodes tiles and strips, and `colours` converts their samples to RGB. `vendors` finds
the scanner files that OpenSlide would read incompletely.
"""
